"""A dataset's episodes laid side by side, as the rollouts of a replay's environments."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dopa.datasets.dataset import Dataset
from dopa.datasets.fitting import Timesteps
from dopa.envs.observations import map_arrays, stack
from dopa.errors import DopaError
from dopa.trainers.protocols import Progress
from dopa.types import Array, Trajectory

_TIMESTEPS_IN_A_BLOCK = 1024


class DatasetBlocks:
    """`Blocks`. Each environment takes the dataset's next episode when its own is used up."""

    def __init__(self, dataset: Dataset, seed: int, replay: Any) -> None:
        self._dataset, self._seed, count = dataset, seed, dataset.spec.num_envs
        room = getattr(replay, "max_capacity", 2**62) // count
        self.length = max(min(_TIMESTEPS_IN_A_BLOCK // count, room // 32), 1)
        lengths = [length for part in dataset.lengths for length in part]
        uneven = (max(lengths) + self.length) * (count > 1)
        rows = math.ceil(sum(lengths) / count) + uneven + self.length + getattr(replay, "behind", 0)
        self.streams, self.capacity_needed = rows >= room, (rows + 1) * count
        self._to_fill, self.taken, self._dealt = room // self.length, 0, 0
        self._places = [(-1, 0)] * count  # each one's episode, and its next timestep there
        self._held: dict[int, Timesteps] = {}
        self._episodes: Iterator[Timesteps] = dataset.episodes(seed, 0)
        self._blank: Timesteps | None = None

    @property
    def has_filled(self) -> bool:
        if self.streams:
            return self.taken >= self._to_fill
        return self._is_exhausted and all(number < 0 for number, _ in self._places)

    def take(self) -> tuple[Trajectory, Array]:
        self.taken += 1
        return _side_by_side([*map(self._column, range(len(self._places)))])

    def closing(self) -> tuple[Trajectory, Array]:
        shared = [self._rest(index) for index in range(len(self._places))]
        trajectory, previous = _side_by_side([map_arrays(lambda x: x[[0, 0]], x) for x in shared])
        steps = trajectory.steps._replace(is_last=np.ones_like(trajectory.steps.is_last))
        return trajectory._replace(steps=steps), previous

    def get_state(self) -> Progress:
        return {
            "checksum": self._dataset.checksum,
            "taken": self.taken,
            "dealt": self._dealt,
            "places": self._places,
        }

    def set_state(self, state: Progress) -> None:
        if state["checksum"] != self._dataset.checksum:
            raise DopaError("the dataset has changed since")
        self.taken, self._dealt = state["taken"], state["dealt"]
        self._places = [(number, time) for number, time in state["places"]]
        needed = {number for number, _ in self._places if number >= 0}
        first = min(needed, default=self._dealt)
        self._episodes = self._dataset.episodes(self._seed, first)
        pairs = zip(range(first, self._dealt), self._episodes, strict=False)
        self._held = {number: episode for number, episode in pairs if number in needed}

    @property
    def _is_exhausted(self) -> bool:
        return not self.streams and self._dealt == self._dataset.num_episodes

    def _rest(self, index: int) -> Timesteps:
        """Of that environment's episode. After the data's end, last timesteps that are no steps."""
        if self._places[index][0] < 0 and not self._is_exhausted:
            self._held[self._dealt], self._places[index] = next(self._episodes), (self._dealt, 0)
            self._dealt += 1
        number, time = self._places[index]
        if number >= 0:
            return map_arrays(lambda x: x[time:], self._held[number])
        if self._blank is None:
            example = next(self._dataset.episodes(self._seed, 0))
            self._blank = map_arrays(lambda x: x[-1:].repeat(self.length, 0), example)
        return self._blank

    def _column(self, index: int) -> Timesteps:
        """The last of its T + 1 timesteps is also the next block's first."""
        pieces, wanted = [], self.length
        while wanted:
            rest = self._rest(index)
            (number, time), count = self._places[index], min(wanted, len(rest.actions))
            pieces.append(map_arrays(lambda x, count=count: x[:count], rest))
            self._places[index], wanted = (number, time + count), wanted - count
            if count == len(rest.actions):
                self._held.pop(number, None)
                self._places[index] = -1, 0
        pieces.append(map_arrays(lambda x: x[:1], self._rest(index)))
        return map_arrays(lambda *x: np.concatenate(x), *pieces)


def _side_by_side(columns: list[Timesteps]) -> tuple[Trajectory, Array]:
    steps, actions, previous = map_arrays(lambda x: x.swapaxes(0, 1), stack(columns))
    return Trajectory(steps, actions[:-1], (), None), previous[:-1]
