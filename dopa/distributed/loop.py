"""The loop for `Runner.num_actors`: which layout suits the agent, and setting it up."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from dopa.agents.dqn import DQNAgent
from dopa.agents.evolution import ESAgent
from dopa.agents.impala import ImpalaAgent
from dopa.config.bindings import Bindings
from dopa.distributed.apex import ApeX, ApeXTraining
from dopa.distributed.cluster import Cluster, connected
from dopa.distributed.population import PopulationTraining
from dopa.distributed.rollout_queue import QueueTraining, RolloutQueue
from dopa.distributed.trainer import Setting
from dopa.envs.batch import EnvBatch, Environments
from dopa.envs.worker import Recipe
from dopa.errors import DopaError
from dopa.runner.assembly import CREATOR
from dopa.runner.row_loop import RowLoop
from dopa.runtime.compiler import Compiler
from dopa.runtime.memory import check_processes_fit
from dopa.runtime.profiler import Profiler
from dopa.trainers.settings import RunnerSettings
from dopa.types import Policy


class ActorLoop(RowLoop):
    """Evaluation stays in this process. Its training environments only show their spaces."""

    def __init__(
        self,
        bindings: Bindings,
        cleanup: contextlib.ExitStack,
        address: str | None,
        settings: RunnerSettings,
        compiler: Compiler,
        agent: Any,
        envs: Environments,
        eval_envs: Environments | None,
    ) -> None:
        if type(envs) is not EnvBatch:
            settings.refuse("num_actors", unless="the creator returns a single gymnasium.Env")
        self._create = self._choose_layout(agent, settings.num_actors)
        super().__init__(settings, compiler, agent, envs, eval_envs)
        if any(state is not None for state in self.program.state_shapes.rewards):
            raise DopaError(
                "A reward transform that has a state cannot follow several actors at once. Take it "
                "out of Runner.reward_transforms, or leave Runner.num_actors unbound."
            )
        self._bindings, self._cleanup, self._address = bindings, cleanup, address

    def _choose_layout(self, agent: Any, num_actors: int) -> Callable[[Setting], Any]:
        if isinstance(agent, DQNAgent):
            (apex := ApeX()).check(agent, num_actors)
            epsilons = sorted({apex.epsilon_of(each, num_actors) for each in (0, num_actors - 1)})
            self.notices = [
                f"Ape-X's actors explore with epsilon {' to '.join(f'{x:.2g}' for x in epsilons)}, "
                "in place of the agent's own schedule."
            ]
            return functools.partial(ApeXTraining, apex=apex)
        if isinstance(agent, ImpalaAgent):
            return functools.partial(QueueTraining, queue=RolloutQueue())
        if isinstance(agent, ESAgent) and type(agent).learn is ESAgent.learn:
            return PopulationTraining
        raise DopaError(
            f"{type(agent).__name__} cannot learn from actors; DQNAgent's family, ImpalaAgent and "
            "ESAgent, with its own `learn`, can. Bind Runner.num_workers instead."
        )

    def _create_training(
        self, start_from: Policy | None, notice: Callable[[str], None], profiler: Profiler
    ) -> Any:
        self.program.check_work_fits()
        cluster = self._cleanup.enter_context(connected(self._address))
        self._check_room(cluster, notice)
        recipe = Recipe.of(self._bindings, CREATOR)
        recipe = dataclasses.replace(recipe, action_centre=self.program.spec.action_centre)
        setting = Setting(
            self._settings, self.program, recipe, cluster, notice, profiler, start_from
        )
        return self._cleanup.enter_context(contextlib.closing(self._create(setting)))

    def _check_room(self, cluster: Cluster, notice: Callable[[str], None]) -> None:
        """For a cluster only a notice, since it may grow."""
        if cluster.is_private:
            return check_processes_fit("Runner.num_actors", self._settings.num_actors)
        needed = self._settings.num_actors * self._settings.cpus_per_actor
        free = cluster.ray.available_resources().get("CPU", 0)
        if free < needed:
            notice(
                f"The actors need {needed:g} CPUs, and the cluster has {free:g} free. Those that "
                "do not fit wait for room. Add nodes, or lower Runner.cpus_per_actor."
            )
