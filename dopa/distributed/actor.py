"""What all actors do: build the run's environments and agent, and play rollouts."""

import contextlib
import dataclasses
import faulthandler
import time
from typing import Any, NamedTuple

import jax
import numpy as np

from dopa.envs.batch import EnvBatch
from dopa.envs.episode_runner import Episode
from dopa.envs.observations import stack
from dopa.envs.worker import Recipe
from dopa.runner.assembly import create_agent
from dopa.runtime.compiler import Compiler, Threads, tune_process
from dopa.runtime.keys import Stream, key_for, key_index
from dopa.runtime.totals import HUGE, huge_value_error
from dopa.trainers.program import moving_envs
from dopa.trainers.rewards import apply_transforms, create_transforms
from dopa.trainers.settings import RunnerSettings
from dopa.types import Array, HasPopulation, Policy, Step, Trajectory, Tree

_STDERR = 2


class Published(NamedTuple):
    """A tree in the object store, from which each node fetches it once."""

    version: int
    reference: Any


class Report(NamedTuple):
    steps: int
    episodes: list[Episode]
    content: Any


class Collector:
    """`serial` counts the actors that the run has ever started, so none repeats another's play."""

    def __init__(self, recipe: Recipe, serial: int) -> None:
        tune_process()
        cleanup = contextlib.ExitStack()
        self.close = cleanup.close
        create_environment = recipe.unpack(cleanup)
        self.settings = settings = RunnerSettings()
        self._envs = EnvBatch(
            create_environment,
            settings.num_envs,
            settings.env_rules("train"),
            offset=serial * settings.num_envs,
        )
        cleanup.callback(self._envs.close)
        spec = dataclasses.replace(
            self._envs.spec,
            create_environment=create_environment,
            action_centre=recipe.action_centre,
        )
        self.agent = create_agent(settings.create_agent_fn, spec)
        self._transforms = create_transforms(settings, spec)
        self.compiler = Compiler(jax.devices()[:1], settings.compute_dtype)
        self._act = self.jit(self._trace_act)
        self._memory = self.compiler.put(self.agent.initial_memory(settings.num_envs))
        self._row, self._row_number = self._envs.timesteps(), serial << 32
        self._normalizes = bool(jax.tree.leaves(self.agent.inputs.initial_normalizer()))
        self._has_population = isinstance(self.agent, HasPopulation)
        self._episodes: list[Episode] = []
        self._fetched: tuple[int, Tree] | None = None

    def jit(self, function: Any) -> Any:
        return self.compiler.jit(function, Threads.NEVER)  # the node's other cores have actors too

    def fetch(self, published: Published) -> Tree:
        import ray

        if self._fetched is None or self._fetched[0] != published.version:
            self._fetched = published.version, self.compiler.put(ray.get(published.reference))
        return self._fetched[1]

    def play(self, policy: Policy, length: int) -> Trajectory:
        rows, actions, extras, first_memory = [self._row], [], [], self._memory
        watched_since = -np.inf
        try:
            for index in range(length):
                row_key_index = key_index(self.settings.seed, Stream.ACT, self._row_number + index)
                action, self._memory, extra = self._act(
                    policy, self._memory, rows[-1], row_key_index
                )
                actions.append(np.array(action))
                extras.append(extra)
                if (now := time.monotonic()) > watched_since + 1:
                    watched_since, limit = now, self.settings.worker_timeout_seconds + 1
                    faulthandler.dump_traceback_later(limit, file=_STDERR, exit=True)
                moving = None
                if self._has_population:
                    moving = moving_envs(rows[-1].is_last, index).nonzero()[0].tolist()
                self._episodes += self._envs.advance(actions[-1], moving).values()
                rows.append(self._envs.timesteps())
        finally:
            faulthandler.cancel_dump_traceback_later()
        self._row, self._row_number = rows[-1], self._row_number + length
        extras = jax.tree.map(lambda *column: np.stack(column), *extras)
        steps = stack(rows)
        if self._normalizes and any(
            abs(x).max() > HUGE for x in jax.tree.leaves(steps.observation)
        ):
            raise huge_value_error(f"By an actor's step {self._envs.steps}")
        return Trajectory(steps, np.array(actions), extras, first_memory)

    def learning_key_index(self) -> Array:
        return key_index(self.settings.seed, Stream.LEARN, self._row_number)

    def transform(self, trajectory: Trajectory, key: Array) -> Trajectory:
        """Passes the rewards through the run's transforms, which have no state."""
        keys = jax.random.split(key, len(self._transforms))
        states = tuple(each.init(own) for each, own in zip(self._transforms, keys, strict=True))
        return apply_transforms(self._transforms, states, trajectory, keys)[1]

    def report(self, steps: Array, content: Any) -> Report:
        episodes, self._episodes = self._episodes, []
        return Report(int(steps), episodes, content)

    def _trace_act(self, policy: Policy, memory: Tree, step: Step, key_index: Array) -> Any:
        return self.agent.act(policy, memory, step, key_for(key_index), training=True)
