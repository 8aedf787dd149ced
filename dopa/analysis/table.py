"""The table that runs and baselines share: a row for each run, iteration and metric."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

TRAINING, EVALUATION = "train_average_return", "eval_average_return"
RETURNS = TRAINING, EVALUATION
UNKNOWN_PROTOCOL = "not recorded"
_COLUMNS = {
    "agent": "str",
    "game": "str",
    "run": "int64",
    "iteration": "int64",
    "env_steps": "float64",  # NaN where a log does not say
    "metric": "str",
    "value": "float64",
    "source": "str",
    "protocol": "str",
    "path": "str",
}


def environment_of(game: str) -> str:
    """Without the settings that tell its variants apart."""
    return game.partition(" (")[0]


def to_table(rows: list[dict[str, Any]] | pd.DataFrame, more: Sequence[str] = ()) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=[*_COLUMNS, *more]).astype(_COLUMNS)
    if table.env_steps.notna().all():
        table = table.astype({"env_steps": "int64"})
    order = ["source", "game", "agent", "run", "path", "metric", "iteration"]
    return table.sort_values(order, ignore_index=True)


def describe_protocol(protocol: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in sorted(protocol.items()))
