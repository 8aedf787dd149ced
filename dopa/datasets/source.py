"""What each format's reader gives: spaces, and episodes that are read only when asked for."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dopa.types import EnvSpec, Tree

ROOM_FOR_WORDS = 1024  # more than a run gives; the zeros compress to nothing


class LoggedEpisode(NamedTuple):
    """T steps of one environment, whose start or end may be cut off."""

    observations: Tree  # [T + 1, ...]
    actions: np.ndarray  # [T, ...], the environment's own
    rewards: np.ndarray  # [T]
    discounts: np.ndarray  # [T]: 0 where the step led to a terminal or a lost life, otherwise 1
    action_masks: np.ndarray | None = None  # [T + 1, actions]
    lead_in: int = 0  # this many of the first steps only fill frame stacks
    seed: int | None = None


# Reads some episodes from their file. Asked to skim, it may leave the observations blank.
Part = Callable[[bool], Iterator[LoggedEpisode]]


@dataclasses.dataclass(frozen=True)
class Source:
    name: str  # as the user gave it
    environment: str | None
    spec: EnvSpec
    parts: list[Part]
    declares_spaces: bool = True  # or else they are guessed from the arrays


def discounts_for(length: int, terminated: bool) -> np.ndarray:
    discounts = np.ones(length, np.float32)
    discounts[-1:] = not terminated
    return discounts
