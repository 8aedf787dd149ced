"""The weights that both sides start from. They follow from dopa's names, so none are stored."""

import math
import zlib
from collections.abc import Callable

import numpy as np

Arrays = dict[str, np.ndarray]


def initial(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Random even for biases and target networks, since zeros and copies would hide mistakes."""
    noise = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    kind = name.rpartition("/")[2]
    if kind in ("kernel", "kernel_mu"):
        values = noise * math.sqrt(3 / math.prod(shape[:-1]))
    elif kind == "router":
        values = 3 * noise  # so that the tokens' routes differ
    elif kind == "kernel_sigma":
        values = noise / math.sqrt(shape[0])
    elif kind in ("scale", "variance"):
        values = 1 + 0.3 * noise
    elif kind in ("updates", "log_temperature_gain"):
        values = np.zeros(shape)
    else:
        values = 0.2 * noise
    return np.asarray(values, np.float32)


def initial_for_peer(weights: Arrays, to_dopa: Callable[[Arrays], Arrays]) -> Arrays:
    """A peer's weights, changed so that `to_dopa` makes the initial ones of them.

    `to_dopa` only renames and rearranges, so applying it to positions shows where each belongs.
    """
    flat = np.concatenate([np.ravel(x) for x in weights.values()])
    ends = np.cumsum([np.size(x) for x in weights.values()])
    positions = {
        name: np.arange(end - np.size(x), end).reshape(np.shape(x))
        for (name, x), end in zip(weights.items(), ends, strict=True)
    }
    for name, where in to_dopa(positions).items():
        flat[where] = initial(name, where.shape)
    return {name: flat[positions[name]].astype(np.asarray(x).dtype) for name, x in weights.items()}
