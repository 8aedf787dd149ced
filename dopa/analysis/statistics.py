"""Confidence intervals, and the aggregates across games of Agarwal et al. (2021).

`Scores` has an array for each game, with its runs on the last axis. Every game weighs the same,
however many runs it has; with equal numbers, the results are rliable's.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

Scores = Sequence[np.ndarray]
CONFIDENCE = 0.95
RESAMPLES = 2_000


def mean_and_margin(values: ArrayLike) -> tuple[float, float]:
    """The margin is half of Student's interval for the mean; NaN for a single value."""
    array = np.asarray(values, np.float64)
    if len(array) < 2:
        return float(array.mean()), math.nan
    quantile = special.stdtrit(len(array) - 1, (1 + CONFIDENCE) / 2)
    return float(array.mean()), float(quantile * array.std(ddof=1) / math.sqrt(len(array)))


def mean_within(values: ArrayLike, limits: tuple[float, float]) -> tuple[float, float, float]:
    """The mean and the ends of Student's interval, which stop at the limits."""
    mean, margin = mean_and_margin(values)
    low, high = np.clip([mean - margin, mean + margin], *limits).tolist()
    return mean, low, high


def improvement(scores: Scores) -> np.ndarray:
    """The chance that a run of one agent beats one of another. A tie counts as half.

    `scores` has the first agent's games, and then the second's.
    """
    pairs = zip(scores[: len(scores) // 2], scores[len(scores) // 2 :], strict=True)
    signs = [np.sign(x[..., None] - y[..., None, :]).mean((-2, -1)) for x, y in pairs]
    return (np.mean(signs, axis=0) + 1) / 2


def interquartile_mean(scores: Scores) -> np.ndarray:
    """The mean of all runs but the lowest and highest quarters, rounded down to whole runs."""
    pooled = np.concatenate(scores, axis=-1)
    counts = [game.shape[-1] for game in scores]
    weights = np.repeat([1 / (count * len(scores)) for count in counts], counts)
    order, cut = pooled.argsort(axis=-1), (len(weights) // 4) / len(weights)
    kept = np.diff(weights[order].cumsum(axis=-1).clip(cut, 1 - cut), axis=-1, prepend=cut)
    return (kept * np.take_along_axis(pooled, order, axis=-1)).sum(axis=-1) / (1 - 2 * cut)


def median(scores: Scores) -> np.ndarray:
    """The median of the games' means."""
    return np.median([game.mean(axis=-1) for game in scores], axis=0)


def optimality_gap(scores: Scores) -> np.ndarray:
    """How far runs fall short of 1, on average."""
    return 1 - np.mean([np.minimum(game, 1).mean(axis=-1) for game in scores], axis=0)


def performance_profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs above each threshold."""
    return np.mean([(game[..., None] > thresholds).mean(axis=-2) for game in scores], axis=0)


def bootstrap_interval(statistic: Callable[[Scores], np.ndarray], scores: Scores) -> np.ndarray:
    """The lower and upper ends, from resampling each game's runs separately."""
    random = np.random.default_rng(0)
    resampled = [random.choice(game, (RESAMPLES, len(game))) for game in scores]
    return np.quantile(statistic(resampled), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
