"""When a replay agent's updates fall due."""

import jax
import jax.numpy as jnp
import numpy as np

from dopa.runtime import counts
from dopa.types import Array


class UpdateSchedule:
    """A base of `ReplayAgent`. All else here follows from `updates_due`."""

    min_replay_history: int
    update_period: int
    updates_per_period: int
    updates_evenly = True  # `updates_per_period` of them in each `update_period`

    def updates_due(self, steps: Array) -> Array:
        return self._since_warmup(steps) // self.update_period * self.updates_per_period

    def is_due(self, period: int, update: Array) -> Array:
        """Whether that update is the first since the steps crossed a multiple of `period`."""
        before = counts.where(update > 0, self.steps_at(update - 1), self.min_replay_history)
        return self.steps_at(update) // period > before // period

    def steps_at(self, update: Array) -> Array:
        """The agent's step count at which the update of that number falls due."""
        if self.updates_evenly:
            periods = update // self.updates_per_period + 1
            return self.min_replay_history + periods * self.update_period
        is_long = counts.is_long(update)
        unsigned = counts.LongCount.of if is_long else jnp.uint32
        steps = 0 * update  # becomes the last count at which it is not due, one bit at a time
        for bit in reversed(range(counts.LONG_BITS if is_long else 31)):
            is_early = unsigned(self.updates_due(counts.as_count(steps) + 2**bit)) <= unsigned(
                update
            )
            steps = counts.where(is_early, steps + 2**bit, steps)
        return steps + 1

    def _most_updates(self, steps: int) -> int:
        """That this many steps can make due, wherever in a period they begin."""
        before = self.min_replay_history + np.arange(self.update_period)
        with jax.ensure_compile_time_eval():
            return int((self.updates_due(before + steps) - self.updates_due(before)).max())

    def _since_warmup(self, steps: Array) -> Array:
        return (steps - self.min_replay_history).clip(0)  # a NumPy count stays on the host
