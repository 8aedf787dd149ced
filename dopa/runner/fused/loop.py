"""The loop for a JAX environment."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from dopa.runner.experiment import Experiment
from dopa.runner.fused.training import FusedTraining
from dopa.runtime.compiler import Compiler
from dopa.runtime.memory import check_state_fits
from dopa.runtime.profiler import Profiler
from dopa.trainers.fused import Cohort
from dopa.trainers.fused_evaluation import FusedEvaluation, Playing
from dopa.trainers.initial_policy import read_initial_policy
from dopa.trainers.jax_environments import JaxEnvironments
from dopa.trainers.program import Program
from dopa.trainers.settings import RunnerSettings
from dopa.types import Agent


class FusedLoop:
    notices: Sequence[str] = ()

    def __init__(
        self,
        settings: RunnerSettings,
        compiler: Compiler,
        agent: Agent,
        lanes: JaxEnvironments,
        eval_lanes: JaxEnvironments | None,
    ) -> None:
        on_host = ["replay_memory"] if settings.replay_memory == "host" else []
        for name in "reset_ahead", "overlap_updates", "curriculum", *on_host:
            settings.refuse(name, unless="the environment steps in Python")
        self._settings, self._name = settings, lanes.name
        example = jax.eval_shape(lambda: lanes.start(jax.random.key(0)).row)
        self.program = Program(settings, compiler, agent, lanes.spec, example)
        self.cohort = Cohort(self.program, lanes, settings.num_seeds, settings.training_steps)
        self._playing = eval_lanes and Playing(compiler, agent, eval_lanes)
        if self._playing:  # mistakes in evaluation's environment show now
            seed = jax.ShapeDtypeStruct((), "uint32")
            position = self._playing.start.eval_shape(seed, seed)
            self._playing.play.eval_shape(self.program.policy_shapes, seed, position)

    def create_experiments(
        self, is_resuming: bool, notice: Callable[[str], None], profiler: Profiler
    ) -> list[Experiment]:
        """Allocates every seed's state."""
        settings, program = self._settings, self.program
        check_state_fits(program.state_shapes, program.compiler.devices, settings.num_seeds)
        program.check_work_fits()
        start_from = None if is_resuming else read_initial_policy(settings, program, self._name)
        self.cohort.begin(settings.seeds, start_from)
        members: list[FusedTraining] = []
        experiments = []
        for seed in settings.seeds:
            training: Any = FusedTraining(program, self.cohort, members, profiler)
            evaluation: Any = self._playing and FusedEvaluation(self._playing, seed)
            experiments.append(Experiment(settings, training, evaluation, profiler))
        return experiments
