"""One curriculum for all actors. It runs beside the learner, and chooses ahead of need.

Each of an actor's environments has two slots for starts. It plays from one while the other is
filled again, so an episode's result always reaches the curriculum before that choice is replaced.
"""

from typing import NamedTuple

from dopa.envs.batch import Environments
from dopa.envs.episode_runner import Episode
from dopa.types import Start


class Played(NamedTuple):
    episodes: list[tuple[int, Episode]]  # each with its slot
    spent: list[int]  # the slots to fill again


def count_slots(num_envs: int) -> int:
    return 2 * num_envs


class StartSlots:
    """An actor's side. Environment i has the slots 2i and 2i + 1, and takes them in turn."""

    def __init__(self, envs: Environments) -> None:
        self._envs = envs
        self._starts: dict[int, Start] = {}
        self._playing = [2 * index for index in range(envs.spec.num_envs)]
        self._episodes: list[tuple[int, Episode]] = []

    def fill(self, starts: dict[int, Start]) -> None:
        is_first = not self._starts
        self._starts |= starts
        if is_first:
            self._envs.set_starts({slot // 2: starts[slot] for slot in self._playing})

    def move_on(self, ended: dict[int, Episode]) -> None:
        for index, episode in ended.items():
            self._episodes.append((self._playing[index], episode))
            self._playing[index] ^= 1
        self._envs.set_starts({index: self._starts[self._playing[index]] for index in ended})

    def take_played(self) -> Played:
        episodes, self._episodes = self._episodes, []
        spent = {self._playing[slot // 2] ^ 1 for slot, _ in episodes}
        return Played(episodes, sorted(spent))
