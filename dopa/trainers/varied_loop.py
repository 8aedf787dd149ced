"""The fused loop for a sweep's runs, each of which has some settings of its own."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from dopa.envs.seeds import seed_global_generators
from dopa.runtime.compiler import Threads
from dopa.trainers.creation import create_agent
from dopa.trainers.diagnostics import Diagnostics
from dopa.trainers.fused import FusedLoop
from dopa.trainers.jax_collector import JaxRollouts
from dopa.trainers.jax_environments import JaxEnvironments
from dopa.trainers.jax_evaluation import EvaluationProgram, JaxEvaluator
from dopa.trainers.program import Program
from dopa.trainers.settings import RunnerSettings
from dopa.trainers.variants import Variants
from dopa.types import Agent, Array, Policy, Tree


class VariedLoop(FusedLoop):
    """Creating it traces the loop, which fails if the agent needs a varied setting's very value."""

    def __init__(
        self, settings: RunnerSettings, program: Program, envs: JaxEnvironments, variants: Variants
    ) -> None:
        super().__init__(settings, program, JaxRollouts(program.acting, envs))
        self._envs, self._variants, self.values = envs, variants, variants.values
        self._agents: list[Agent] = []  # kept, as one may hold a compressed replay's frames
        self._diagnostics: dict[int, Diagnostics] = {}
        self._policy = program.compiler.jit(self._for_each(self._trace_policy))
        carry = self.start.eval_shape(*self.beginnings[0], None)
        self.run.eval_shape(carry, np.int32(1))

    def add_evaluation(self, envs: JaxEnvironments) -> None:
        compiler = self._program.compiler

        def play(values: Array, *arguments: Any) -> Any:
            with self._variants.bound_to(values):
                return EvaluationProgram(compiler, self._create_agent(), envs).trace_play(
                    *arguments
                )

        shared = EvaluationProgram(compiler, self._program.agent, envs)
        compiled = compiler.jit(play, Threads.WITHIN_OPERATIONS)
        zero = np.uint32(0)
        state = shared.start.eval_shape(zero, zero)
        compiled.eval_shape(self.values[0], self._program.policy_shapes, zero, state)
        self._evaluations = [copy.copy(shared) for _ in self.values]
        for each, values in zip(self._evaluations, self.values, strict=True):
            each.play = functools.partial(compiled, values)

    def create_evaluators(self) -> list[JaxEvaluator]:
        return list(map(JaxEvaluator, self._evaluations, self.seeds))

    def policy(self, index: int) -> Policy:
        return self.take(index, lambda x: self._policy(x.state.agent, x.values))

    def diagnose(self, index: int, steps: int) -> dict[str, Any]:
        state = self.take(index, lambda x: x.state.agent)
        with self._variants.members[index].active():
            if index not in self._diagnostics:
                compiler = self._program.compiler
                self._diagnostics[index] = Diagnostics(self._create_agent(), compiler, state)
            return self._diagnostics[index].compute(state, self.seeds[index], steps)

    @contextlib.contextmanager
    def _parts_for(self, values: Array) -> Iterator[tuple[Program, JaxRollouts]]:
        with self._variants.bound_to(values):
            program = self._program.for_agent(self._create_agent())
            yield program, JaxRollouts(program.acting, self._envs)

    def _trace_policy(self, state: Tree, values: Array) -> Policy:
        with self._variants.bound_to(values):
            return self._create_agent().policy(state)

    def _create_agent(self) -> Agent:
        seed_global_generators(self._settings.seed, 0)
        self._agents.append(create_agent(self._settings.create_agent_fn, self._program.spec))
        return self._agents[-1]
