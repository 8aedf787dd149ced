"""How an agent's metric is combined over updates. A plain number is averaged."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from dopa.errors import DopaError
from dopa.types import Array, Metrics


class Reduction:
    """A pytree whose one leaf is `value`."""

    value: Array
    bounds: tuple[float, float] | None = None
    start = 0.0  # before any update

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, lambda x: ((x.value,), x.bounds), cls._rebuild)

    @classmethod
    def _rebuild(cls, bounds: Any, leaves: Any) -> Self:
        rebuilt = object.__new__(cls)
        rebuilt.bounds, (rebuilt.value,) = bounds, leaves
        return rebuilt

    @staticmethod
    def over(values: Array) -> Array:
        """Combines updates, which lie along the first axis."""
        return values.sum(0)

    @staticmethod
    def join(earlier: Array, later: Array) -> Array:
        return earlier + later


class Sum(Reduction):
    """A metric that is logged as the sum of all these values, over all updates."""

    def __init__(self, values: Array) -> None:
        self.value = jnp.float32(values).sum()


class Max(Reduction):
    """A metric that is logged as the largest of all these values, over all updates."""

    start = float(np.finfo(np.float32).min)  # an infinity would count as a fault

    def __init__(self, values: Array) -> None:
        self.value = jnp.float32(values).max()

    @staticmethod
    def over(values: Array) -> Array:
        return values.max(0)

    @staticmethod
    def join(earlier: Array, later: Array) -> Array:
        return jnp.maximum(earlier, later)


class Last(Reduction):
    """A metric that is logged as the latest update gave it."""

    def __init__(self, value: Array) -> None:
        self.value = jnp.float32(value)

    @staticmethod
    def over(values: Array) -> Array:
        return values[-1]

    @staticmethod
    def join(earlier: Array, later: Array) -> Array:
        return later


class Histogram(Reduction):
    """A metric that is logged as counts in equal bins. The end bins take what lies beyond them."""

    def __init__(self, values: Array, low: float, high: float, bins: int = 32) -> None:
        if isinstance(low + high, jax.core.Tracer) or not (low < high and bins >= 1):
            raise DopaError("A Histogram needs fixed numbers, with low < high and bins >= 1.")
        values, self.bounds = jnp.float32(values).ravel(), (float(low), float(high))
        index = jnp.floor((values - low) * (bins / (high - low))).clip(0, bins - 1)
        counts = (index[:, None] == jnp.arange(bins)).sum(0, dtype=jnp.float32)
        self.value = jnp.where(jnp.isfinite(values).all(), counts, jnp.nan)


def is_reduction(metric: Any) -> bool:
    return isinstance(metric, Reduction)


def reduce_metrics(stacked: Metrics) -> Metrics:
    """Combines the metrics of several updates, as `jax.lax.scan` has stacked them."""
    return {
        name: jax.tree.map(x.over if is_reduction(x) else jnp.mean, x)
        for name, x in stacked.items()
    }


def blank_metrics(example: Metrics) -> Metrics:
    """What `add_metrics` starts from."""

    def blank(metric: Any) -> Any:
        start = metric.start if is_reduction(metric) else 0
        return jax.tree.map(lambda x: jnp.full(np.shape(x), start, jnp.float32), metric)

    return {name: blank(metric) for name, metric in example.items()}


def add_metrics(sums: Metrics, new: Metrics) -> Metrics:
    return {
        name: jax.tree.map(x.join if is_reduction(x) else jnp.add, x, new[name])
        for name, x in sums.items()
    }


def average_metrics(sums: Metrics, count: Array) -> Metrics:
    return {name: x if is_reduction(x) else x / jnp.maximum(count, 1) for name, x in sums.items()}


def to_logged(metric: Any, values: Any) -> Any:
    """The numbers of a metric like that one, as JSON. None if any is not finite."""
    values = np.array(values, float).ravel()
    if not np.isfinite(values).all():
        return None
    if isinstance(metric, Histogram) and metric.bounds:
        low, high = metric.bounds
        return {"low": low, "high": high, "counts": [int(count) for count in values]}
    return values.item()
