"""Pseudo-counts from context tree switching, as in DQN-CTS (Bellemare et al., 2016)."""

import math
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dopa.config.parameters import Count, NonNegative, Range, configurable
from dopa.exploration.pseudo_counts import (
    FEWEST_VISITS,
    PseudoCountBonus,
    inverse_count,
    neighbours,
)
from dopa.runtime.counts import MOST_SHORT
from dopa.types import Array, EnvSpec

CONTEXT = (0, -1), (-1, 0), (-1, -1), (-1, 1)  # left, up and the upper corners; nearest first


class Trees(NamedTuple):
    """A tree for each pixel. A node at depth d stands for the values of the first d neighbours."""

    counts: Array  # [pixels, nodes, levels]
    preferences: Array  # [pixels, inner nodes]: log-odds of a node's own estimate to its child's
    frames: Array


@configurable
class CTSBonus(PseudoCountBonus):
    """Adds scale / sqrt(N + 0.01) to the reward, for a frame with the pseudo-count N.

    Args:
        size: Frames are shrunk to at most this many pixels a side.
        levels: Shades of grey. The trees take 4 x size^2 x levels^5 bytes: 0.26 GB by default.
    """

    label = "cts"

    def __init__(
        self,
        spec: EnvSpec,
        *,
        scale: NonNegative = 0.05,
        size: Count = 42,
        levels: Annotated[int, Range("from 2 to 12", lambda value: 2 <= value <= 12)] = 8,
    ) -> None:
        super().__init__(spec, scale, size, levels)

    def init(self, key: Array) -> Trees:
        pixels, widths = math.prod(self.shape), self.levels ** np.arange(len(CONTEXT) + 1)
        return Trees(
            jnp.zeros((pixels, widths.sum(), self.levels), jnp.int32),
            jnp.zeros((pixels, widths[:-1].sum())),
            jnp.int32(0),
        )

    def observe(self, model: Trees, frame: Array, counts: Array) -> tuple[Trees, Array]:
        """Veness et al. (2012), with their switching rate and Perks's prior."""
        counts &= model.frames < MOST_SHORT  # its tallies are int32
        pixel, value = np.arange(frame.size)[:, None], frame.reshape(-1, 1)
        path = [jnp.zeros(frame.size, jnp.int32)]
        for neighbour in neighbours(frame, CONTEXT).T:
            path.append(path[-1] * self.levels + 1 + neighbour)
        nodes = jnp.stack(path, 1)

        # Reading after the write lets XLA update the tables in place.
        tallies = model.counts.at[pixel, nodes, value].add(
            counts.astype(jnp.int32), unique_indices=True
        )
        seen = tallies[pixel, nodes]
        hits, visits = (
            (seen * jax.nn.one_hot(value, self.levels, dtype=jnp.int32)).sum(-1),
            seen.sum(-1),
        )
        hits, visits = jnp.maximum(hits, 1), jnp.maximum(visits, 1)  # where it does not count
        own_before = (hits - 1 + 1 / self.levels) / visits
        own_after = (hits + 1 / self.levels) / (visits + 1)

        preferences, rate = model.preferences[pixel, nodes[:, :-1]], 1 / (model.frames + 2)
        before, after = own_before[:, -1], own_after[:, -1]
        learned: list[Array] = []
        for depth in reversed(range(len(CONTEXT))):
            stay = jax.nn.sigmoid(preferences[:, depth]) * own_before[:, depth]
            split = jax.nn.sigmoid(-preferences[:, depth]) * before
            odds = ((1 - rate) * stay + rate * split) / ((1 - rate) * split + rate * stay)
            before, after = stay + split, (odds * own_after[:, depth] + after) / (odds + 1)
            learned.insert(0, jnp.log(odds))

        preferences = jnp.where(counts, jnp.stack(learned, 1), preferences)
        preferences = model.preferences.at[pixel, nodes[:, :-1]].set(
            preferences, unique_indices=True
        )
        inverse = inverse_count(jnp.log(after / before).sum())
        bonus = jnp.sqrt(inverse / (1 + FEWEST_VISITS * inverse))
        return Trees(tallies, preferences, model.frames + counts), bonus
