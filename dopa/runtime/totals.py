"""Metrics, summed on the device so that an update needs no read-back."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dopa.errors import DopaError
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


class Totals(NamedTuple):
    """The arrays have an entry for each metric but `updates`, in the order of the names."""

    updates: Array
    counts: Array  # of the updates that an agent's metric is summed over; for others, of steps
    sums: Array
    first_bad_step: Array  # when the metric was first NaN or infinite
    first_huge_step: Array  # one number: when the environment first gave one too large to normalise


def huge_value_error(when: str) -> DopaError:
    return DopaError(
        f"{when}, the environment gave an observation or reward beyond {HUGE:g}, which would ruin "
        "the running statistics that normalise it. Nothing since the last checkpoint was saved. "
        "Correct the environment, or clip that value in a wrapper."
    )


class MetricTotals:
    def __init__(self, *examples: Metrics) -> None:
        taken = set(_RUNNERS_OWN)
        for name, value in (item for example in examples for item in example.items()):
            if np.shape(value) != ():
                raise DopaError(
                    f"The metric {name!r} has shape {np.shape(value)}. A metric must be one number."
                )
            if name in taken:
                raise DopaError(f"The run already has a metric named {name!r}. Rename this one.")
            taken.add(name)
        self._names = sorted(taken - {*_RUNNERS_OWN, "updates"})

    def empty(self) -> Totals:
        return self.from_plain({"updates": 0, "counts": {}, "sums": {}})

    def add_updates(self, totals: Totals, metrics: Metrics, step: Array) -> Totals:
        updates = jnp.int32(metrics.get("updates", 1))
        return self.add(totals._replace(updates=totals.updates + updates), metrics, updates, step)

    def add(self, totals: Totals, means: Metrics, count: Array, step: Array) -> Totals:
        if not means:
            return totals
        values = jnp.array([means.get(name, 0) for name in self._names], jnp.float32)
        bad_step = jnp.where(jnp.isfinite(values), _NEVER, step)
        return Totals(
            totals.updates,
            totals.counts + count * np.array([name in means for name in self._names], np.int32),
            totals.sums + count * values,
            jnp.minimum(totals.first_bad_step, bad_step),
            totals.first_huge_step,
        )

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
            first = jnp.where(is_huge, step - taken[-1] + taken, _NEVER).min()
            totals = totals._replace(first_huge_step=jnp.minimum(totals.first_huge_step, first))
        means = {name: value for metrics in reports for name, value in metrics.items()}
        return self.add(totals, means, trajectory.is_transition.sum(), step)

    def check_finite(self, totals: Totals) -> None:
        if (step := int(totals.first_huge_step)) < _NEVER:
            raise huge_value_error(f"At step {step}")
        steps = np.array(totals.first_bad_step)
        if (step := steps.min(initial=_NEVER)) < _NEVER:
            culprits = [name for name, at in zip(self._names, steps, strict=True) if at == step]
            raise DopaError(
                f"The agent's {', '.join(culprits)} became NaN or infinite at step {step}; nothing "
                "since the last checkpoint was saved. Lower the learning rate, or normalise or "
                "clip observations, rewards or gradients."
            )

    def means(self, totals: Totals) -> dict[str, Any]:
        self.check_finite(totals)
        plain = self.to_plain(totals)
        counts = plain["counts"]
        return {"updates": plain["updates"]} | {
            name: total / counts[name] if counts[name] and np.isfinite(total) else None
            for name, total in plain["sums"].items()
        }

    def to_plain(self, totals: Totals) -> dict[str, Any]:
        return {
            "updates": int(totals.updates),
            "counts": dict(zip(self._names, totals.counts.tolist(), strict=True)),
            "sums": dict(zip(self._names, totals.sums.tolist(), strict=True)),
        }

    def from_plain(self, plain: dict[str, Any]) -> Totals:
        counts = np.array([plain["counts"].get(name, 0) for name in self._names], np.int32)
        sums = np.array([plain["sums"].get(name, 0) for name in self._names], np.float32)
        never = np.full_like(counts, _NEVER), np.int32(_NEVER)
        return Totals(np.int32(plain["updates"]), counts, sums, *never)
