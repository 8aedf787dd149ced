"""The curves of dopa's own configs, which ship with it: one file for each config."""

import contextlib
import functools
import re
from pathlib import Path
from typing import Any

from dopa import files
from dopa.envs.atari_names import display_name, find_rom
from dopa.errors import DopaError

SOURCE, FORMAT = "dopa", ("dopa-curves", 1)
FOLDER = files.shipped("baselines_data") / "curves"


def games() -> list[str]:
    return sorted({record["game"] for record in _records().values()})


def read(game: str) -> list[dict[str, Any]]:
    """Rows of the table, labelled with their configs. A name may leave out its version."""
    with contextlib.suppress(DopaError):
        game = display_name(find_rom(game))
    rows = []
    for path, record in _records().items():
        name = record["game"].lower()
        if game.lower() not in (name, re.sub(r"-v\d+$", "", name)):
            continue
        shared = {"agent": path.stem, "game": record["game"], "source": SOURCE, "path": str(path)}
        for run in record["runs"]:
            for metric, protocol in record["protocols"].items():
                curve = shared | {"run": run["seed"], "metric": metric, "protocol": protocol}
                points = enumerate(zip(run["env_steps"], run[metric], strict=True))
                rows += [
                    curve | {"iteration": iteration, "env_steps": steps, "value": value}
                    for iteration, (steps, value) in points
                    if value is not None
                ]
    return rows


@functools.cache
def _records() -> dict[Path, dict[str, Any]]:
    return {path: files.read_versioned(path, *FORMAT) for path in sorted(FOLDER.glob("*.json"))}
