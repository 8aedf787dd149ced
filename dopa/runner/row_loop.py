"""The usual loop: a compiled agent, driven one row at a time."""

from collections.abc import Callable, Sequence
from typing import Any

from dopa.envs.batch import Environments
from dopa.envs.vector import VectorBatch
from dopa.errors import DopaError
from dopa.runner.experiment import Experiment
from dopa.runtime.compiler import Compiler, Threads
from dopa.runtime.devices import hidden_cpu, require_cpu
from dopa.runtime.memory import ReplayTooLargeError, check_state_fits
from dopa.runtime.platforms import cpu_devices
from dopa.runtime.profiler import Profiler
from dopa.trainers.curriculum import CurriculumState
from dopa.trainers.evaluation import Evaluation, evaluation_act
from dopa.trainers.host_replay import HostReplay
from dopa.trainers.idle_device import IdleWatch, advice_for
from dopa.trainers.initial_policy import read_initial_policy
from dopa.trainers.overlap import OverlappedTraining
from dopa.trainers.program import Program
from dopa.trainers.settings import RunnerSettings
from dopa.trainers.stepped import Training
from dopa.types import Agent, LearnsFromReplay, Policy


class RowLoop:
    notices: Sequence[str] = ()

    def __init__(
        self,
        settings: RunnerSettings,
        compiler: Compiler,
        agent: Agent,
        envs: Environments,
        eval_envs: Environments | None,
    ) -> None:
        settings.refuse("num_seeds", unless="the environment is a gymnasium FuncEnv")
        self._settings, self._agent, self._envs, self._eval_envs = settings, agent, envs, eval_envs
        self.program = Program(settings, compiler, agent, envs.spec, envs.timesteps())
        self._can_move_replay = isinstance(agent, LearnsFromReplay) and agent.learns_in_parts
        if settings.replay_memory == "host" and not self._can_move_replay:
            settings.refuse("replay_memory", unless="the agent has a replay and dopa's own `learn`")
        if settings.replay_memory == "host":
            require_cpu("Runner.replay_memory = 'host'")
        self._evaluation_act = compiler.jit(evaluation_act(agent), Threads.WITHIN_OPERATIONS)
        self._course = settings.curriculum and CurriculumState(
            settings, self.program, self._evaluation_act, envs
        )

    def create_experiments(
        self, is_resuming: bool, notice: Callable[[str], None], profiler: Profiler
    ) -> list[Experiment]:
        """Allocates the agent's state."""
        settings, program, evaluation = self._settings, self.program, None
        start_from = (
            None if is_resuming else read_initial_policy(settings, program, self._envs.name)
        )
        if self._eval_envs:
            memory, _ = program.blank_memory_and_extras()
            evaluation = Evaluation(self._evaluation_act, memory, self._eval_envs, settings.seed)
        training = self._create_training(start_from, notice, profiler)
        return [Experiment(settings, training, evaluation, profiler)]

    def _create_training(
        self, start_from: Policy | None, notice: Callable[[str], None], profiler: Profiler
    ) -> Training:
        settings, learner = self._settings, self._place_replay(notice)
        self.program.check_work_fits()
        create = OverlappedTraining if settings.overlap_updates else Training
        watch, advice = None, advice_for(settings)
        if advice and self.program.compiler.is_accelerator and type(self._envs) is not VectorBatch:
            watch = IdleWatch(settings.num_envs, advice, notice)
        parts = self._envs, settings.seed, start_from, profiler, self._course, watch
        return create(self.program, learner, *parts)

    def _place_replay(self, notice: Callable[[str], None]) -> Program | HostReplay:
        wanted, shapes = self._settings.replay_memory, self.program.state_shapes
        devices = self.program.compiler.devices
        if wanted != "host":
            try:
                check_state_fits(shapes, devices)
                return self.program
            except ReplayTooLargeError as error:
                if wanted == "device" or not self._can_move_replay or devices == cpu_devices():
                    raise
                if not cpu_devices():
                    raise DopaError(
                        f"{error.message} Keeping it in the host's memory needs {hidden_cpu()}"
                    ) from None
                shortage = error.shortage
        host = Compiler(cpu_devices()[-1:])  # there are several only where tests force them
        check_state_fits(shapes, host.devices)
        if wanted == "auto":
            notice(f"{shortage} It stays in the host's memory, which is slower.")
        agent: Any = self._agent
        return HostReplay(self.program, agent, host)
