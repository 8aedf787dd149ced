"""The notebooks in a real kernel, offline, with their STEPS turned down."""

import re

import nbclient
import nbformat
import pytest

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
    "published_checkpoint": (0, r"Return: \[\d"),
}


NAMES = sorted(path.stem for path in (ROOT / "colab").glob("*.ipynb"))


# The one that is left out films a whole game of Pong.
@pytest.mark.parametrize("name", tiered(NAMES, quick=set(NAMES) - {"published_checkpoint"}))
def test_it_runs_to_the_end(name, tmp_path):
    notebook, (steps, said) = nbformat.read(ROOT / "colab" / f"{name}.ipynb", 4), NOTEBOOKS[name]
    for cell in notebook.cells:
        assert not cell.get("outputs")
        cell.source = re.sub(r"(?m)^STEPS = \d+", f"STEPS = {steps}", cell.source)
        # A class that a cell defines reaches a worker process.
        cell.source = cell.source.replace(
            '"runs/corridor", num', '"runs/corridor", num_workers=1, num'
        )
    # People also run a cell that defines a configurable again.
    twice = [cell for cell in notebook.cells if "@gin.configurable" in cell.source][:1]
    notebook.cells += [nbformat.v4.new_code_cell(cell.source) for cell in twice]
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "".join(output.get("text", "") for output in outputs)
    assert re.search(said, text)
    assert not re.search("Note:|error:", text), text
