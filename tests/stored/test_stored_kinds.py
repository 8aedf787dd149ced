"""A run of each kind that release 0.1.0 left unfinished still loads, acts and resumes."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import dopa
from tests.stored import observe, own_code  # noqa: F401  (the runs name what own_code registers)
from tests.support.dopamine import extract
from tests.support.runs import ROOT, python_path
from tests.support.tiers import tiered

KINDS = ["dqn_in_a_rollout", "dqn_in_an_evaluation", "sac", "ppo", "recurrent_ppo", "es"]
KINDS += ["fused_pqn", "fused_dqn", "overlap", "host_replay", "workers", "reset_ahead", "vector"]
KINDS += ["backward", "self_play", "python_agent", "rnd"]
ALL = [*KINDS, *observe.WITH_ACTORS]


@pytest.fixture(autouse=True)
def in_the_archive(tmp_path, monkeypatch):
    monkeypatch.chdir(extract(Path(__file__).with_name("kinds_0.1.0.tar.xz"), tmp_path))
    monkeypatch.setenv("PYTHONPATH", python_path(ROOT))  # for workers and actors


def seeds(kind):
    """Each seed's folder, and what the release recorded of it."""
    expected = json.loads(Path(f"{kind}.json").read_text())
    return list(zip(observe.seed_folders(Path(kind)), expected, strict=True))


def resume(kind, capsys):
    """Returns the notices, once each seed has gone on from its checkpoint to the end."""
    observe.resume(Path(kind))
    said = capsys.readouterr().out
    assert said.count("Resuming from checkpoint 0") == len(seeds(kind)), said
    assert "Finished" in said
    return re.findall(r"Note: (.*)", said)


def test_the_archive_holds_these_kinds():
    assert sorted(path.stem for path in Path().glob("*.json")) == sorted(ALL)
    assert len(seeds("fused_pqn")) == 2


@pytest.mark.parametrize("kind", [kind for kind in ALL if kind != "python_agent"])
def test_its_policy_acts_as_in_the_release(kind):
    for folder, expected in seeds(kind):
        found = observe.advice(folder)
        for name in "actions", "q_values":
            np.testing.assert_allclose(found[name], expected["advice"][name], atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_it_goes_on_as_in_the_release(kind, capsys):
    notices = resume(kind, capsys)
    assert len(notices) == (2 if kind == "vector" else 0), notices  # that its episodes start anew
    for folder, expected in seeds(kind):
        for name, lines in observe.logs(folder).items():
            for line, released in zip(lines, expected["logs"][name], strict=True):
                for key, value in released.items():  # a later version may log more
                    is_rounded = isinstance(value, float)
                    assert line[key] == (pytest.approx(value, 1e-3, 1e-4) if is_rounded else value)
        weights = observe.weights(folder)
        assert weights.keys() == expected["weights"].keys()
        for name, values in weights.items():
            np.testing.assert_allclose(values, expected["weights"][name], rtol=1e-4, atol=2e-5)
    assert set(dopa.read_experiment(kind).iteration) == {0, 1}


@pytest.mark.parametrize("kind", tiered(observe.WITH_ACTORS, quick=["apex"]))
def test_with_actors_it_learns_on_from_where_it_was(kind, capsys):
    """Actors never repeat themselves, so the results cannot be compared."""
    [(folder, expected)] = seeds(kind)
    logs, before = observe.logs(folder), observe.parameters(folder / "policy")
    notices = resume(kind, capsys)
    assert all(re.search("with epsilon|All that was learned is", each) for each in notices), notices
    found, released = observe.logs(folder), expected["logs"]["metrics"][-1]
    assert all(found[name][: len(lines)] == lines for name, lines in logs.items())
    last = found["metrics"][-1]
    assert last["iteration"] == 1 and last["env_steps"] >= 600 and last["updates"] > 0
    assert np.isfinite([last[name] for name in released]).all()

    after = observe.parameters(folder / "policy")
    assert 0 < np.linalg.norm(after - before) < 0.2 * np.linalg.norm(before)
