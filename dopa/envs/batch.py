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
from dopa.envs.observations import sees_the_same, stack
from dopa.envs.seeds import seed_global_generators
from dopa.envs.text import MAX_WORDS
from dopa.errors import DopaError
from dopa.types import Array, EnvSpec, Start, Step

_STREAMS = {"train": 0, "eval": 1}
_ENOUGH_TO_JUDGE = 16


@dataclasses.dataclass(frozen=True)
class EnvRules:
    """How the environments of one seed and phase are seeded and played."""

    seed: int
    phase: str
    max_steps_per_episode: int | None = None
    use_action_mask: bool = True
    max_words: int = MAX_WORDS
    reset_ahead: bool = False
    seeds_globals: bool = False  # before each environment is created
    first_index: int = 0  # an actor's environments are numbered after those of earlier actors
    info_keys: tuple[str, ...] = ()  # to log
    blank_info: dict[str, Any] | None = None  # zeros, for the entries that each timestep carries

    def seed_words(self, index: int) -> tuple[int, ...]:
        return self.seed, _STREAMS[self.phase], self.first_index + index

    def create(self, create_environment: Callable[[], Any], index: int) -> Any:
        if self.seeds_globals:  # so that what it draws does not depend on its process
            seed_global_generators(*self.seed_words(index))
        return create_environment()


class Environments(Protocol):
    """Environments that step in Python. Each begins at the first timestep of an episode."""

    name: str
    protocol: dict[str, Any]  # what makes its scores comparable
    statistics_problems: list[str]  # of wrappers that learn; see `running_statistics`
    spec: EnvSpec
    steps: int  # transitions so far, summed over the environments
    num_workers: int

    def timesteps(self) -> Step:
        """The current timestep of each, in arrays that are never written again."""

    def advance(self, actions: Array, indices: Sequence[int] | None = None) -> dict[int, Episode]:
        """Moves all, or those in `indices`, one timestep on. Returns the episodes that ended."""

    def episodes(self) -> list[Episode]:
        """Each one's episode so far."""

    def set_starts(self, starts: dict[int, Start]) -> None:
        """How their episodes begin from now on, one that is at its first timestep included."""

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: dict[str, Any], restore_environments: bool) -> int:
        """Returns how many episodes had to be cut short."""

    def close(self) -> None: ...


class EnvBatch:
    """`Environments` in this process, with the indices `offset` to `offset + num_envs - 1`.

    Args:
        first: The first environment, if it is already created.
    """

    num_workers = 0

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
        self._timesteps: Step | None = None  # stacked when first asked for
        self.runners: list[EpisodeRunner] = []
        self.instances: list[Any] = []
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            for index in _while_they_fit(num_envs):
                self._add_runner(create_environment, index, None if index else first)
            check_separate(self.instances)
            check_same_spaces(self.instances)
            on_failure.pop_all()
        env = self.runners[0].env
        self.name = name_of(env)
        self.protocol = env.metadata.get("protocol", {})
        self.statistics_problems = running_statistics.find_problems(env)
        self.spec = EnvSpec(
            self.runners[0].observation_space,
            env.action_space,
            num_envs,
            stack_size=env.metadata.get("stack_size", 1),
            has_action_mask=self.runners[0].timestep.action_mask is not None,
        )

    def timesteps(self) -> Step:
        self._timesteps = self._timesteps or stack([each.timestep for each in self.runners])
        return self._timesteps

    def advance(self, actions: Array, indices: Sequence[int] | None = None) -> dict[int, Episode]:
        ended, self._timesteps = {}, None
        for index in range(len(self.runners)) if indices is None else indices:
            runner = self.runners[index]
            self.steps += not runner.timestep.is_last
            try:
                runner.advance(actions[index])
            except DopaError as error:
                raise self._locate(error, index) from None
            if runner.is_over:
                ended[index] = runner.episode
        return ended

    def episodes(self) -> list[Episode]:
        return [runner.episode for runner in self.runners]

    def set_starts(self, starts: dict[int, Start]) -> None:
        self._timesteps = None
        for index, start in starts.items():
            self.runners[index].set_start(start)

    def get_state(self) -> dict[str, Any]:
        return {"steps": self.steps, "lanes": [runner.get_state() for runner in self.runners]}

    def set_state(self, state: dict[str, Any], restore_environments: bool) -> int:
        self.steps, self._timesteps = state["steps"], None
        return sum(
            not runner.set_state(runner_state, restore_environments)
            for runner, runner_state in zip(self.runners, state["lanes"], strict=True)
        )

    def close(self) -> None:
        for runner in self.runners:
            runner.close()

    def _add_runner(self, create_environment: Callable[[], Any], index: int, env: Any) -> None:
        rules, number = self._rules, self._offset + index
        envs = [rules.create(create_environment, number) if env is None else env]
        envs += [rules.create(create_environment, number)] if rules.reset_ahead else []
        self.instances += map(check_environment, envs)
        arguments = rules.seed_words(number), rules.max_steps_per_episode, rules.use_action_mask
        more = rules.max_words, rules.info_keys, rules.blank_info
        create_runner: Any = ResetAheadRunner if rules.reset_ahead else EpisodeRunner
        try:
            self.runners.append(create_runner(*envs, *arguments, *more))
        except DopaError as error:
            raise self._locate(error, index) from None

    def _locate(self, error: DopaError, index: int) -> DopaError:
        kind = NonFiniteActionError if isinstance(error, NonFiniteActionError) else DopaError
        number = self._rules.first_index + self._offset + index
        where = f"In {self._rules.phase} environment {number}, at step {self.steps}"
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
    """Two runners of one environment would mix up their episodes."""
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


def check_alike(training: EnvSpec, other: EnvSpec) -> None:
    is_alike = sees_the_same(training.observation_space, other.observation_space)
    seen = training.observation_space if is_alike else other.observation_space
    check_same_spaces([training, dataclasses.replace(other, observation_space=seen)])
