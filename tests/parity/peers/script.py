"""What the peers' scripts share. Each runs in its peer's interpreter, and writes records."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tests.parity.cases import CASES, Case
from tests.parity.records import Record
from tests.parity.weights import Arrays


def main(run: Callable[[Case], Record]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="+", choices=CASES)
    flags = parser.parse_args()
    for name in flags.cases:
        run(CASES[name]).save(flags.folder / f"{name}.npz")


def stacked(history: list[Arrays]) -> Arrays:
    """Each name's values, over the updates that have it."""
    names = dict.fromkeys(name for each in history for name in each)
    return {name: np.stack([each[name] for each in history if name in each]) for name in names}


def as_results(weights: Arrays) -> Arrays:
    return {f"weights/{name}": np.asarray(x) for name, x in weights.items()}
