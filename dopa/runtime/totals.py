"""Metrics, summed on the device so that an update needs no read-back."""

import enum
import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dopa.errors import DopaError
from dopa.runtime.reductions import (
    Histogram,
    Last,
    Max,
    Sum,
    blank_metrics,
    is_reduction,
    to_logged,
)
from dopa.types import Array, Metrics, Trajectory, Tree

HUGE = 1e18  # a sum of such squares overflows float32
_NEVER = np.iinfo(np.int32).max
_RUNNERS_OWN = (
    "iteration",
    "env_steps",
    "train_average_return",
    "eval_average_return",
    "train_steps_per_second",
)


class Window(enum.IntEnum):
    """A stretch of the run that one line of a log is about."""

    ITERATION = 0
    LOG_PERIOD = 1


class Totals(NamedTuple):
    """A metric has one slot, or one for each bin of its histogram. `updates` has none."""

    updates: Array  # [windows]
    counts: Array  # [windows, slots]: the updates behind an agent's metric; for others, the steps
    sums: Array  # [windows, slots]; or the largest value, or the last
    # These two are modulo _NEVER.
    first_bad_step: Array  # [slots]: when the metric was first NaN or infinite
    first_huge_step: Array  # one number: when the environment first gave one too large to normalise


def _first(earlier: Array, happens: Array, step: Array) -> Array:
    return jnp.where(happens & (earlier == _NEVER), step % _NEVER, earlier)


def huge_value_error(when: str) -> DopaError:
    return DopaError(
        f"{when}, the environment gave an observation or reward beyond {HUGE:g}, which would ruin "
        "the running statistics that normalise it. Nothing since the last checkpoint was saved. "
        "Correct the environment, or clip that value in a wrapper."
    )


def check_metrics(*examples: Metrics) -> None:
    taken = set(_RUNNERS_OWN)
    for name, metric in (item for example in examples for item in example.items()):
        shape = np.shape(metric.value if is_reduction(metric) else metric)
        if len(shape) != isinstance(metric, Histogram):
            raise DopaError(
                f"The metric {name!r} has shape {shape}. A metric must be one number, or a "
                "dopa.Histogram."
            )
        if name in taken:
            raise DopaError(f"The run already has a metric named {name!r}. Rename this one.")
        taken.add(name)


class MetricTotals:
    def __init__(self, *examples: Metrics) -> None:
        check_metrics(*examples)
        found = {name: metric for example in examples for name, metric in example.items()}
        self._metrics = {name: found[name] for name in sorted(found.keys() - {"updates"})}
        self._owners: list[str] = []  # each slot's metric
        self._slots: list[str] = []  # and its name in a checkpoint
        for name, metric in self._metrics.items():
            bins = metric.value.shape[0] if isinstance(metric, Histogram) else 0
            self._slots += [f"{name}[{index}]" for index in range(bins)] or [name]
            self._owners += [name] * max(bins, 1)

    def empty(self) -> Totals:
        return self.from_plain({})

    def add_updates(self, totals: Totals, metrics: Metrics, step: Array) -> Totals:
        updates = jnp.int32(metrics.get("updates", 1))
        return self.add(totals._replace(updates=totals.updates + updates), metrics, updates, step)

    def add(self, totals: Totals, metrics: Metrics, count: Array, step: Array) -> Totals:
        """`metrics` are already combined over that many updates or steps."""
        if not (metrics and self._metrics):
            return totals
        given = blank_metrics(self._metrics) | metrics
        values = jnp.hstack(jax.tree.leaves([given[x] for x in self._metrics]), dtype=jnp.float32)
        counts = count * np.array([name in metrics for name in self._owners], np.int32)
        sums = totals.sums + count * values
        for kind in Sum, Histogram, Max, Last:
            if (chosen := self._slots_of(kind)).any():
                joined = jnp.where(counts > 0, kind.join(totals.sums, values), totals.sums)
                sums = jnp.where(chosen, joined, sums)
        bad_step = _first(totals.first_bad_step, ~jnp.isfinite(values), step)
        return totals._replace(counts=totals.counts + counts, sums=sums, first_bad_step=bad_step)

    def add_rollout(
        self,
        totals: Totals,
        reports: list[Metrics],
        trajectory: Trajectory,
        normalized: Tree,
        step: Array,
    ) -> Totals:
        """Adds the reward transforms' means over a rollout that ends at `step`.

        Args:
            normalized: Those of its arrays, [T + 1, B, ...], that go into a running variance.
        """
        watched = [x for x in jax.tree.leaves(normalized) if x.dtype == jnp.float32]
        if huge := [(jnp.abs(x) > HUGE).any(tuple(range(1, x.ndim))) for x in watched]:
            is_huge = functools.reduce(jnp.logical_or, huge)
            taken = jnp.pad(trajectory.is_transition.sum(1).cumsum(), (1, 0))
            when = step - (taken[-1] - taken[is_huge.argmax()])
            first = _first(totals.first_huge_step, is_huge.any(), when)
            totals = totals._replace(first_huge_step=first)
        means = {name: value for metrics in reports for name, value in metrics.items()}
        return self.add(totals, means, trajectory.is_transition.sum(), step)

    def check_finite(self, totals: Totals, now: int) -> None:
        def unwrapped(stored: Array) -> np.ndarray:
            steps = np.array(stored, float)
            return np.where(
                steps < _NEVER, steps + (now - steps).clip(0) // _NEVER * _NEVER, np.inf
            )

        if (step := unwrapped(totals.first_huge_step)) < np.inf:
            raise huge_value_error(f"At step {step:.0f}")
        steps = unwrapped(totals.first_bad_step)
        if (step := steps.min(initial=np.inf)) < np.inf:
            culprits = dict.fromkeys(itertools.compress(self._owners, steps == step))
            raise DopaError(
                f"The agent's {', '.join(culprits)} became NaN or infinite at step {step:.0f}; "
                "nothing since the last checkpoint was saved. Lower the learning rate, or "
                "normalise or clip observations, rewards or gradients."
            )

    def read(self, totals: Totals, window: Window) -> dict[str, Any]:
        """For a line of a log. A metric that no update has given is None, unless it is a sum."""
        counts, sums = (np.array(x)[window] for x in (totals.counts, totals.sums))
        line: dict[str, Any] = {"updates": int(np.array(totals.updates)[window])}
        for name, metric in self._metrics.items():
            own = np.array(self._owners) == name
            count, values = int(counts[own][0]), sums[own].astype(float)
            values = values if is_reduction(metric) else values / max(count, 1)
            line[name] = to_logged(metric, values) if count or isinstance(metric, Sum) else None
        return line

    def to_plain(self, totals: Totals) -> dict[Window, dict[str, Any]]:
        return {
            window: {
                "updates": updates,
                "counts": dict(zip(self._slots, counts, strict=True)),
                "sums": dict(zip(self._slots, sums, strict=True)),
            }
            for window, updates, counts, sums in zip(
                Window, *(np.array(x).tolist() for x in totals[:3]), strict=True
            )
        }

    def from_plain(self, plain: dict[Window, Any]) -> Totals:
        """A window or a metric that is missing starts afresh."""
        windows = [plain.get(each) or {"updates": 0, "counts": {}, "sums": {}} for each in Window]
        starts = dict(zip(self._slots, self._slots_of(Max) * Max.start, strict=True))
        return Totals(
            np.array([x["updates"] for x in windows], np.int32),
            np.array([[x["counts"].get(name, 0) for name in starts] for x in windows], np.int32),
            np.array([[x["sums"].get(*each) for each in starts.items()] for x in windows], "f4"),
            np.full(len(starts), _NEVER, np.int32),
            np.int32(_NEVER),
        )

    def _slots_of(self, kind: type) -> np.ndarray:
        return np.array([isinstance(self._metrics[name], kind) for name in self._owners], bool)
