"""What users stored with an earlier dopa still opens whole. The archives must never change."""

import json
from pathlib import Path

import numpy as np
import pytest

import dopa
from dopa import files
from dopa.checkpoint import policy_folder, store
from tests.stored.observe import actions, outcome
from tests.support.dopamine import extract
from tests.support.tiers import tiered

ARCHIVES = sorted(path.name for path in Path(__file__).parent.glob("version_*.tar.xz"))


def test_the_current_versions_have_an_archive():
    assert (
        f"version_{max(files.RUN_FORMAT[1], policy_folder.VERSION, store.VERSION)}.tar.xz"
        in ARCHIVES
    )


@pytest.mark.parametrize("archive", ARCHIVES)
@pytest.mark.parametrize("name", tiered(["rainbow", "ppo"], quick=["rainbow"]))
def test_a_stored_run_loads_and_goes_on_as_it_would_have(tmp_path, capsys, archive, name):
    extract(Path(__file__).with_name(archive), tmp_path)
    run = tmp_path / name
    expected = json.loads((run / "expected.json").read_text())
    np.testing.assert_allclose(actions(run / "policy"), expected["actions"], atol=1e-4)
    assert set(dopa.read_experiment(run).iteration) == {0}

    dopa.configure(run / "config.gin")
    dopa.Runner(run).run_experiment()
    said, found = capsys.readouterr().out, outcome(run)
    assert "Resuming from checkpoint 0" in said and "Note" not in said
    assert found["returns"] == pytest.approx(expected["returns"], abs=1e-2)
    assert found["weights"].keys() == expected["weights"].keys()
    for key, weights in found["weights"].items():
        np.testing.assert_allclose(weights, expected["weights"][key], rtol=1e-4, atol=2e-5)
