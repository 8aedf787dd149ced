"""A record is what a peer drew and what it computed in one case. A fixture is a thinned record."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.parity.weights import Arrays

FIXTURES = Path(__file__).with_name("fixtures")
TOLERANCE = 1e-5  # of an array's largest entry; one float32 operation rounds by up to 6e-8
KINDS = "loss", "priorities", "weights", "outputs"
_KEPT = 128  # entries of each array of weights, in a fixture


class Record(NamedTuple):
    draws: Arrays  # each has the update as its first axis
    results: Arrays  # each name starts with one of KINDS
    version: str  # the peer's

    def save(self, path: Path) -> None:
        draws = {f"draws/{name}": x for name, x in self.draws.items()}
        np.savez_compressed(path, version=self.version, **draws, **self.results)

    @classmethod
    def load(cls, path: Path) -> "Record":
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        version = str(arrays.pop("version"))
        drawn = [name for name in arrays if name.startswith("draws/")]
        draws = {name.removeprefix("draws/"): arrays.pop(name) for name in drawn}
        return cls(draws, arrays, version)


def fixture(case_name: str) -> Record:
    return Record.load(FIXTURES / f"{case_name}.npz")


def thinned(results: Arrays) -> Arrays:
    """Keeps a fixed random sample of each large array of weights."""

    def sample(x: np.ndarray) -> np.ndarray:
        return x.ravel()[np.random.RandomState(0).permutation(x.size)[:_KEPT]]

    return {
        name: sample(x) if name.startswith("weights/") and x.size > _KEPT else x
        for name, x in results.items()
    }


def differences(ours: Arrays, theirs: Arrays) -> dict[str, float]:
    """For each array, the largest difference over the peer's largest entry."""
    if unmatched := sorted(ours.keys() ^ theirs.keys()):
        raise ValueError(f"Only one side has {unmatched}.")
    found = {}
    for name, expected in theirs.items():
        if ours[name].shape != expected.shape:
            raise ValueError(f"{name} has shape {ours[name].shape}, not {expected.shape}.")
        # A loss may be near 0 because terms of size 1 cancel, and is then rounded as they are.
        size = max(np.abs(expected).max(), 1 if name.startswith("loss/") else 1e-30)
        gap = np.abs(ours[name].astype(np.float64) - expected).max()
        found[name] = float(np.nan_to_num(gap / size, nan=np.inf))
    return found


def beyond_rounding(found: dict[str, float]) -> dict[str, float]:
    return {name: gap for name, gap in found.items() if gap > TOLERANCE}
