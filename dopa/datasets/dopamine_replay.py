"""The gzipped arrays of Dopamine's circular replay: the format of the DQN Replay Dataset.

A row holds an observation, the action taken there, its reward, and whether that ended the episode.
A terminal's own observation is not stored. Each episode is led by a frame stack's worth of zeros.
"""

import contextlib
import functools
import gzip
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from dopa.compat.pickles import read_pickle
from dopa.datasets.source import LoggedEpisode, Source, discounts_for
from dopa.types import EnvSpec

PATTERN = "*_ckpt.*.gz"


class _Buffer(NamedTuple):
    folder: Path
    number: int

    def path(self, name: str) -> Path:
        return self.folder / f"{name}_ckpt.{self.number}.gz"

    def load(self, name: str) -> np.ndarray:
        with self.opened(name) as (file, _, _):
            file.rewind()
            return np.load(file, allow_pickle=False)

    @contextlib.contextmanager
    def opened(self, name: str) -> Iterator[tuple[Any, tuple[int, ...], np.dtype]]:
        """The file at its first row. Its last four bytes tell if it is whole, without a pass."""
        with gzip.open(path := self.path(name)) as file, path.open("rb") as packed:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            if dtype.kind not in "biuf":
                raise ValueError(f"{path.name} holds other things than numbers")
            size = file.tell() + math.prod(shape) * dtype.itemsize
            packed.seek(-4, 2)
            if int.from_bytes(packed.read(4), "little") != size % 2**32:
                raise EOFError(f"{path.name} ends early")
            yield file, shape, dtype


def open_dopamine_replay(name: str, folder: Path) -> Source:
    found = (re.fullmatch(r".*_ckpt\.(\d+)\.gz", path.name) for path in folder.glob(PATTERN))
    buffers = [_Buffer(folder, number) for number in sorted({int(x[1]) for x in found if x})]
    counts = [int(each.load("add_count")) for each in buffers]
    # A run's checkpoints are of one ring, so each counts only with what is new in it.
    new = [
        now - before if now >= before else now for before, now in itertools.pairwise([0, *counts])
    ]
    first = buffers[0]
    with first.opened("$store$_observation") as (_, (capacity, *shape), dtype):
        stack_size = int(first.load("invalid_range")[-1] - counts[0]) % capacity + 1
    shape = shape[:-1] if shape[1:] == [1] else shape  # how it keeps a vector
    low, high = (0, 255) if dtype == np.uint8 else (-np.inf, np.inf)
    actions = np.concatenate([each.load("$store$_action") for each in buffers])
    action_space: Any = spaces.Discrete(int(actions.max()) + 1)
    if actions.dtype.kind == "f":
        action_space = spaces.Box(actions.min(0), actions.max(0))
    observation_space = spaces.Box(low, high, shape, np.uint8 if high == 255 else np.float32)
    spec = EnvSpec(observation_space, action_space, stack_size=stack_size)
    parts: Any = [
        functools.partial(_episodes, *each, stack_size - 1)
        for each in zip(buffers, counts, new, strict=True)
    ]
    return Source(name, None, spec, parts, declares_spaces=False)


def _episodes(
    buffer: _Buffer, count: int, new: int, padding: int, skims: bool
) -> Iterator[LoggedEpisode]:
    actions, rewards, terminals = (
        buffer.load(f"$store$_{name}") for name in ("action", "reward", "terminal")
    )
    is_end = terminals.astype(bool)
    if (path := buffer.path("episode_end_indices")).exists():  # time limits, since Dopamine 3
        is_end[list(read_pickle(path, gzip.decompress))] = True
    with buffer.opened("$store$_observation") as (file, (capacity, *shape), dtype):
        if {len(actions), len(rewards), len(terminals)} != {capacity}:
            raise ValueError(f"the arrays of buffer {buffer.number} differ in length")
        first_byte, row_bytes = file.tell(), math.prod(shape) * dtype.itemsize
        for start, end in _pieces(is_end, count, min(new, capacity)):
            is_terminal = bool(terminals[end - 1])
            steps = slice(start, end - (not is_terminal))  # the last row's outcome is unknown
            if (length := steps.stop - start) <= padding:
                continue
            frames = np.broadcast_to(np.zeros((), dtype), (length + 1, *shape))
            if not skims:
                file.seek(first_byte + start * row_bytes)
                frames = np.frombuffer(file.read((end - start) * row_bytes), dtype)
                frames = frames.reshape(end - start, *shape)
                frames = np.concatenate([frames, frames[-1:]]) if is_terminal else frames
            discounts = discounts_for(length, is_terminal)
            yield LoggedEpisode(frames, actions[steps], rewards[steps], discounts, lead_in=padding)
        if not skims:
            file.seek(0, 2)  # gzip checks its sum at the end


def _pieces(is_end: np.ndarray, count: int, new: int) -> Iterator[tuple[int, int]]:
    """The episodes among the last `new` rows written, in the file's order."""
    capacity = len(is_end)
    cursor = count % capacity
    spans = (max(cursor - new, 0), cursor), (capacity - max(new - cursor, 0), capacity)
    for first, last in spans:
        ends = first + is_end[first:last].nonzero()[0] + 1
        yield from itertools.pairwise(sorted({first, *ends.tolist(), last}))
