"""Each environment's timestep, in memory that the Runner and its workers share."""

import contextlib
import math
from multiprocessing.shared_memory import SharedMemory

import numpy as np

from dopa.envs.observations import map_arrays
from dopa.types import Step

_ALIGNMENT = 64


class SharedTimesteps:
    """Creates the memory, or with `name` opens it. `example` may have any batch size."""

    def __init__(self, example: Step, num_envs: int, name: str | None = None) -> None:
        size = 0

        def reserve(x: np.ndarray) -> int:
            nonlocal size
            start = size
            size += math.ceil(num_envs * x[:1].nbytes / _ALIGNMENT) * _ALIGNMENT
            return start

        starts = map_arrays(reserve, example)
        self._memory = SharedMemory(name, create=name is None, size=size)
        self.name = self._memory.name
        self._arrays = map_arrays(
            lambda x, start: np.ndarray((num_envs, *x.shape[1:]), x.dtype, self._memory.buf, start),
            example,
            starts,
        )

    def read(self) -> Step:
        return map_arrays(np.array, self._arrays)

    def write(self, first_index: int, timesteps: Step) -> None:
        def put(shared: np.ndarray, new: np.ndarray) -> None:
            shared[first_index : first_index + len(new)] = new

        map_arrays(put, self._arrays, timesteps)

    def forget_name(self) -> None:
        """Once all have opened it. The system then frees it with them, however they end."""
        with contextlib.suppress(FileNotFoundError):
            self._memory.unlink()

    def close(self) -> None:
        self._arrays = None
        self._memory.close()
