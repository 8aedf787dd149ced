"""What all actors do: build the run's environments and agent, and play rollouts."""

import contextlib
import dataclasses
import faulthandler
import time
from typing import Any, NamedTuple

import jax
import numpy as np

from dopa.distributed.starts import Played, StartSlots
from dopa.envs.episode_runner import Episode
from dopa.envs.seeds import seed_from
from dopa.envs.worker import Recipe
from dopa.runtime.compiler import Compiler, Threads, tune_process
from dopa.runtime.keys import Stream, key_index
from dopa.runtime.totals import HUGE, huge_value_error
from dopa.trainers.acting import Acting
from dopa.trainers.collector import RolloutCollector
from dopa.trainers.creation import EnvironmentCreator, create_agent, example_timestep
from dopa.trainers.jax_collector import JaxCollector, JaxRollouts
from dopa.trainers.jax_environments import JaxEnvironments
from dopa.trainers.program import with_counts_for
from dopa.trainers.protocols import Collector
from dopa.trainers.rewards import RewardTransforms
from dopa.trainers.settings import RunnerSettings
from dopa.types import Array, EnvSpec, Policy, Start, Trajectory, Tree

_STDERR = 2


@dataclasses.dataclass(frozen=True)
class ActorSetup:
    recipe: Recipe
    action_centre: tuple[float, ...] | None
    seed: int
    serial: int = 0  # counts the actors that the seed has started, so none repeats another's play


class Published(NamedTuple):
    """A tree in the object store, from which each node fetches it once."""

    version: int
    reference: Any


class Report(NamedTuple):
    steps: int
    episodes: list[Episode]
    content: Any
    played: Played | None  # for the curriculum
    seconds: float  # of playing


class Actor:
    """A subclass writes `collect`, which plays and returns `report(...)`.

    Args:
        length: Of a rollout, where that is not the agent's own.
    """

    def __init__(self, setup: ActorSetup, length: int | None = None) -> None:
        tune_process()
        cleanup, self._setup = contextlib.ExitStack(), setup
        self.close = cleanup.close
        setup.recipe.unpack(cleanup)
        self.settings = settings = RunnerSettings()
        creator = EnvironmentCreator(settings, setup.recipe.bindings, cleanup, lambda notice: None)
        rules = settings.env_rules("train", setup.seed, setup.serial * settings.num_envs)
        envs = creator.create(rules)
        if settings.curriculum and isinstance(envs, JaxEnvironments):
            envs = creator.create_in_python(rules)
        self.spec = dataclasses.replace(
            envs.spec, create_environment=creator.create_one, action_centre=setup.action_centre
        )
        self.agent = agent = self._create_agent(self.spec)
        self._transforms = RewardTransforms(settings, self.spec)
        self.compiler = Compiler(jax.devices()[:1], settings.compute_dtype)
        state = jax.eval_shape(
            lambda: with_counts_for(settings, agent, agent.init(jax.random.key(0)))
        )
        length = length or agent.rollout_length
        acting = Acting(
            agent, self.compiler, self.spec, state, example_timestep(envs), length, Threads.NEVER
        )
        self._collector: Collector
        self._slots: StartSlots | None = None
        if isinstance(envs, JaxEnvironments):
            seed = seed_from(setup.seed, setup.serial)
            self._collector = JaxCollector(JaxRollouts(acting, envs), seed)
        else:
            self._collector = RolloutCollector(acting, envs, setup.seed, setup.serial << 32)
            if settings.curriculum:
                self._slots = StartSlots(envs)
                self._collector.on_episodes = self._slots.move_on
        self._normalizes = bool(jax.tree.leaves(agent.inputs.initial_normalizer()))
        self._episodes: list[Episode] = []
        self._seconds = 0.0
        self._fetched: tuple[int, Tree] | None = None

    def jit(self, function: Any) -> Any:
        return self.compiler.jit(function, Threads.NEVER)  # the node's other cores have actors too

    def set_starts(self, starts: dict[int, Start]) -> None:
        assert self._slots
        self._slots.fill(starts)

    def fetch(self, published: Published) -> Tree:
        import ray

        if self._fetched is None or self._fetched[0] != published.version:
            self._fetched = published.version, self.compiler.put(ray.get(published.reference))
        return self._fetched[1]

    def play(self, policy: Policy) -> Trajectory:
        collector, watched_since, started = self._collector, -np.inf, time.monotonic()
        collector.policy = jax.tree.leaves(policy)
        try:
            while not collector.is_full:
                collector.act()
                if (now := time.monotonic()) > watched_since + 1:
                    watched_since, limit = now, self.settings.worker_timeout_seconds + 1
                    faulthandler.dump_traceback_later(limit, file=_STDERR, exit=True)
                self._episodes += [episode for _, episode in collector.step()]
        finally:
            faulthandler.cancel_dump_traceback_later()
        rollout = collector.take_rollout()
        self._seconds += time.monotonic() - started
        observations = jax.tree.leaves(rollout.steps.observation) if self._normalizes else []
        if any(abs(x).max() > HUGE for x in observations):
            raise huge_value_error(f"By an actor's step {collector.steps}")
        return rollout._replace(extras=jax.tree.map(np.array, rollout.extras))

    def learning_key_index(self) -> Array:
        count = (self._setup.serial << 32) + self._collector.rollouts
        return key_index(self._setup.seed, Stream.LEARN, count)

    def transform(self, rollout: Trajectory, key_index: Array) -> Trajectory:
        """Passes the rewards through the run's transforms, which have no state."""
        return self._transforms.apply(self._transforms.init(key_index), rollout, key_index)[1]

    def report(self, steps: Array, content: Any) -> Report:
        episodes, seconds, self._episodes, self._seconds = self._episodes, self._seconds, [], 0.0
        played = self._slots.take_played() if self._slots else None
        return Report(int(steps), episodes, content, played, seconds)

    def _create_agent(self, spec: EnvSpec) -> Any:
        return create_agent(self.settings.create_agent_fn, spec)
