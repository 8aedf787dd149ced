"""Several environments stepped together, in this process."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import psutil

from dopa.envs import running_statistics
from dopa.envs.actions import NonFiniteActionError
from dopa.envs.episode_runner import Episode, EpisodeRunner, ResetAheadRunner
from dopa.envs.interface import check_environment, name_of
from dopa.envs.observations import stack
from dopa.envs.seeds import seed_global_generators
from dopa.envs.text import MAX_WORDS
from dopa.errors import DopaError
from dopa.types import Array, EnvSpec, Start, Step

_STREAMS = {"train": 0, "eval": 1}
_ENOUGH_TO_JUDGE = 16


@dataclasses.dataclass(frozen=True)
class EnvRules:
    seed: int
    phase: str
    max_steps_per_episode: int | None = None
    use_action_mask: bool = True
    max_words: int = MAX_WORDS
    reset_ahead: bool = False
    seeds_globals: bool = False  # before each environment is created

    def seed_words(self, index: int) -> tuple[int, ...]:
        return self.seed, _STREAMS[self.phase], index

    def create(self, create_environment: Callable[[], Any], index: int) -> Any:
        if self.seeds_globals:  # so that what it draws does not depend on its process
            seed_global_generators(*self.seed_words(index))
        return create_environment()


class Environments(Protocol):
    """Lanes of rows, each at the first row of its first episode to begin with."""

    name: str
    protocol: dict[str, Any]  # what makes its scores comparable
    statistics_problems: list[str]  # of wrappers that learn; see `running_statistics`
    spec: EnvSpec
    steps: int  # transitions so far, summed over the lanes

    def timesteps(self) -> Step:
        """The lanes' current rows, in arrays that are never written again."""

    def advance(self, actions: Array, indices: Sequence[int] | None = None) -> dict[int, Episode]:
        """Moves each lane, or those in `indices`, one row on. Returns the episodes that ended."""

    def episodes(self) -> list[Episode]:
        """Each lane's episode so far."""

    def set_starts(self, starts: dict[int, Start]) -> None:
        """How those lanes' episodes begin from now on, one that is at its first row included."""

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: dict[str, Any], restore_environments: bool) -> int:
        """Returns how many episodes had to be cut short."""

    def close(self) -> None: ...


class EnvBatch:
    """`Environments` that are the run's lanes `offset` to `offset + num_envs - 1`.

    Args:
        first: The first lane's environment, if it is already created.
    """

    def __init__(
        self,
        create_environment: Callable[[], Any],
        num_envs: int,
        rules: EnvRules,
        *,
        offset: int = 0,
        first: Any = None,
    ) -> None:
        self._rules, self._offset = rules, offset
        self.steps = 0
        self.lanes: list[EpisodeRunner] = []
        self.instances: list[Any] = []
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            for index in _while_they_fit(num_envs):
                self._add_lane(create_environment, index, None if index else first)
            check_separate(self.instances)
            check_same_spaces(self.instances)
            on_failure.pop_all()
        env = self.lanes[0].env
        self.name = name_of(env)
        self.protocol = env.metadata.get("protocol", {})
        self.statistics_problems = running_statistics.find_problems(env)
        self.spec = EnvSpec(
            self.lanes[0].observation_space,
            env.action_space,
            num_envs,
            stack_size=env.metadata.get("stack_size", 1),
            has_action_mask=self.lanes[0].row.action_mask is not None,
        )

    def timesteps(self) -> Step:
        return stack([lane.row for lane in self.lanes])

    def advance(self, actions: Array, indices: Sequence[int] | None = None) -> dict[int, Episode]:
        ended = {}
        for index in range(len(self.lanes)) if indices is None else indices:
            lane = self.lanes[index]
            self.steps += not lane.row.is_last
            try:
                lane.advance(actions[index])
            except DopaError as error:
                raise self._locate(error, index) from None
            if lane.is_over:
                ended[index] = lane.episode
        return ended

    def episodes(self) -> list[Episode]:
        return [lane.episode for lane in self.lanes]

    def set_starts(self, starts: dict[int, Start]) -> None:
        for index, start in starts.items():
            self.lanes[index].set_start(start)

    def get_state(self) -> dict[str, Any]:
        return {"steps": self.steps, "lanes": [lane.get_state() for lane in self.lanes]}

    def set_state(self, state: dict[str, Any], restore_environments: bool) -> int:
        self.steps = state["steps"]
        return sum(
            not lane.set_state(lane_state, restore_environments)
            for lane, lane_state in zip(self.lanes, state["lanes"], strict=True)
        )

    def close(self) -> None:
        for lane in self.lanes:
            lane.close()

    def _add_lane(self, create_environment: Callable[[], Any], index: int, env: Any) -> None:
        rules, number = self._rules, self._offset + index
        envs = [rules.create(create_environment, number) if env is None else env]
        envs += [rules.create(create_environment, number)] if rules.reset_ahead else []
        self.instances += map(check_environment, envs)
        arguments = rules.seed_words(number), rules.max_steps_per_episode, rules.use_action_mask
        create_lane: Any = ResetAheadRunner if rules.reset_ahead else EpisodeRunner
        try:
            self.lanes.append(create_lane(*envs, *arguments, rules.max_words))
        except DopaError as error:
            raise self._locate(error, index) from None

    def _locate(self, error: DopaError, index: int) -> DopaError:
        kind = NonFiniteActionError if isinstance(error, NonFiniteActionError) else DopaError
        where = f"In {self._rules.phase} environment {self._offset + index}, at step {self.steps}"
        return kind(f"{where}: {error.message}")


def _while_they_fit(count: int) -> Iterator[int]:
    """Counts the environments being created, and stops once their memory shows that not all can."""
    process, before = psutil.Process(), 0
    for index in range(count):
        if index == 1:  # the first also loads its libraries
            before = process.memory_info().rss
        elif index >= _ENOUGH_TO_JUDGE and index % _ENOUGH_TO_JUDGE == 0:
            each = (process.memory_info().rss - before) / (index - 1)
            if each * (count - index) > (free := psutil.virtual_memory().available):
                raise DopaError(
                    f"An environment takes {each / 1e6:,.1f} MB, so {count:,} do not fit in the "
                    f"{free / 1e9:,.1f} GB of memory that is free. Lower Runner.num_envs."
                )
        yield index


def check_separate(envs: Sequence[Any]) -> None:
    """Lanes that shared an environment would mix up episodes."""
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise DopaError(
            "Runner.create_environment_fn returned the same environment twice. Make it create a "
            "new one at every call."
        )


def check_same_spaces(envs_or_specs: Sequence[Any]) -> None:
    first, *others = envs_or_specs
    for other in others:
        for name in ("observation_space", "action_space"):
            if getattr(other, name) != getattr(first, name):
                raise DopaError(
                    f"The environments differ in their {name}: {getattr(first, name)} and "
                    f"{getattr(other, name)}. Give them all the same one."
                )
