"""Bringing an earlier policy of the run back to life, in this process or in another."""

import functools
import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dopa.checkpoint import trees
from dopa.envs.spec_json import spec_from_json, spec_to_json
from dopa.runtime.compiler import Compiler, Threads, tune_process
from dopa.trainers.creation import create_agent
from dopa.trainers.evaluation import evaluation_act
from dopa.trainers.settings import RunnerSettings
from dopa.trainers.standalone import StandalonePolicy
from dopa.types import Agent, EnvSpec, Policy

Snapshot = dict[str, np.ndarray]


class Reviver:
    """Pickled, it creates the agent again from the bindings of the worker or actor that gets it."""

    def __init__(self, agent: Agent, compiler: Compiler, spec: EnvSpec) -> None:
        self.spec, self._compiler = spec, compiler
        self.act = compiler.jit(evaluation_act(agent), Threads.WITHIN_OPERATIONS)
        self.blank_memory = compiler.put(agent.initial_memory(1))
        self._shapes = jax.eval_shape(lambda: agent.policy(agent.init(jax.random.key(0))))

    def revive(self, snapshot: Snapshot) -> Callable[[], StandalonePolicy]:
        policy = self._compiler.put(trees.from_numpy(self._shapes, snapshot))
        return functools.partial(_Revived, self, snapshot, policy)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reviver_here, (json.dumps(spec_to_json(self.spec)),)


class _Revived(StandalonePolicy):
    def __init__(self, reviver: Reviver, snapshot: Snapshot, policy: Policy) -> None:
        super().__init__(reviver.spec, reviver.act, policy, reviver.blank_memory)
        self._origin = reviver, snapshot

    def __reduce__(self) -> tuple[Any, ...]:
        return _revive_one, self._origin


def _revive_one(reviver: Reviver, snapshot: Snapshot) -> StandalonePolicy:
    return reviver.revive(snapshot)()


@functools.cache  # a worker or an actor serves one run
def _reviver_here(spec_json: str) -> Reviver:
    tune_process()
    settings, spec = RunnerSettings(), spec_from_json(json.loads(spec_json))
    agent = create_agent(settings.create_agent_fn, spec)
    return Reviver(agent, Compiler(jax.devices()[:1], settings.compute_dtype), spec)
