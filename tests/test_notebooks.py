"""The notebooks in a real kernel, offline, with their STEPS turned down."""

import json
import os
import re
import subprocess
import sys
import types

import nbclient
import nbformat
import pytest

from tests.support.cards import pretend_cards, pretend_installed
from tests.support.runs import ROOT
from tests.support.tiers import tiered

# Steps, and what the notebook must have said.
NOTEBOOKS = {
    "quick_start": (200, r"(?s)Returns: \[[\d., ]+\].*shipped policy: \[500"),
    "statistics_and_baselines": (
        256,
        r"(?s)Could not download.*qbert\.json.*seed 1.*Configs: .*dqn_cartpole",
    ),
    "new_agent": (250, r"(?s)ExpectedDQN on CartPole.*FollowThePole.*eval return [45]\d\d"),
    "own_environment_and_network": (800, r"(?s)step right.*Mean return: -[23]\."),
    "atari_on_a_gpu": (32, r"(?s)Workers: .*Finished.*Return: \[-"),
    "published_checkpoint": (0, r"Return: \[\d"),
}


NAMES = sorted(path.stem for path in (ROOT / "colab").glob("*.ipynb"))
FILM_PONG = {"published_checkpoint", "atari_on_a_gpu"}


@pytest.mark.parametrize("name", tiered(NAMES, quick=set(NAMES) - FILM_PONG))
def test_it_runs_to_the_end(name, tmp_path):
    notebook, (steps, said) = nbformat.read(ROOT / "colab" / f"{name}.ipynb", 4), NOTEBOOKS[name]
    for cell in notebook.cells:
        assert not cell.get("outputs")
        cell.source = re.sub(r"(?m)^STEPS = \d+", f"STEPS = {steps}", cell.source)
        # A class that a cell defines reaches a worker process.
        cell.source = cell.source.replace('/corridor", num', '/corridor", num_workers=1, num')
    # People also run a cell that defines a configurable again.
    twice = [cell for cell in notebook.cells if "@gin.configurable" in cell.source][:1]
    notebook.cells += [nbformat.v4.new_code_cell(cell.source) for cell in twice]
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "".join(output.get("text", "") for output in outputs)
    assert re.search(said, text)
    assert not re.search("Note:|error:", text), text


def first_cell(name="quick_start"):
    return "".join(json.loads((ROOT / "colab" / f"{name}.ipynb").read_text())["cells"][1]["source"])


def test_all_install_alike():
    assert len(set(map(first_cell, NAMES))) == 1


@pytest.fixture
def commands(monkeypatch, tmp_path):
    """Takes down what the cell would run. `benchmarks.colab` lets it run them."""
    asked = []

    def run(command, **_):
        asked.append(command[2:])
        return subprocess.CompletedProcess(command, 0, "", "")

    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setenv("PATH", str(tmp_path))
    return asked


@pytest.mark.parametrize(
    ("source", "plugin", "requirement"),
    [
        ("https://host/dopa", "jax-cuda12-plugin", "dopa[cuda12] @ git+https://host/dopa"),
        ("git+ssh://host/dopa@v1", "jax-cuda13-plugin", "dopa[cuda13] @ git+ssh://host/dopa@v1"),
        ("https://host/dopa.whl", "libtpu", "dopa[tpu] @ https://host/dopa.whl"),
        (str(ROOT), None, f"dopa[] @ {ROOT.as_uri()}"),
        (str(ROOT), "only a card", f"dopa[cuda12] @ {ROOT.as_uri()}"),
    ],
)
def test_the_extra_follows_the_runtime(
    commands, tmp_path, monkeypatch, source, plugin, requirement
):
    if plugin == "only a card":
        pretend_cards(tmp_path)
    elif plugin:
        pretend_installed(tmp_path, plugin, "0.7.2")
        monkeypatch.syspath_prepend(tmp_path)
    exec(first_cell().replace('SOURCE = ""', f"SOURCE = {source!r}"), {})
    assert commands == [
        ["pip", "install", "--quiet", requirement],
        ["dopa.doctor", "--skip_training"],
    ]


def test_a_source_that_is_not_there_is_refused(commands):
    with pytest.raises(RuntimeError, match="Set SOURCE"):
        exec(first_cell().replace('SOURCE = ""', 'SOURCE = "/content/dopa"'), {})
    assert not commands


def test_runs_can_be_kept_on_drive(commands, monkeypatch):
    mounted, names = [], {}
    drive = types.SimpleNamespace(mount=mounted.append)
    monkeypatch.setitem(sys.modules, "google.colab", types.SimpleNamespace(drive=drive))
    exec(first_cell().replace("USE_DRIVE = False", "USE_DRIVE = True"), names)
    assert names["RUNS"].startswith(f"{mounted[0]}/MyDrive/")
    assert not any('"runs/' in (ROOT / "colab" / f"{name}.ipynb").read_text() for name in NAMES)


def test_it_stops_where_jax_does_not_use_the_card(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(pretend_cards(tmp_path)), prepend=os.pathsep)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    with pytest.raises(RuntimeError, match=r"cannot see this machine's GPU.*JAX_PLATFORMS=cpu"):
        exec(first_cell(), {})
