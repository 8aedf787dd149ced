"""`Runner.num_actors`: which layout of actors suits the agent, and starting it on a cluster."""

import contextlib
import functools
from collections.abc import Callable, Sequence

from dopa.config.bindings import Bindings
from dopa.distributed.actor import ActorSetup
from dopa.distributed.apex import ApeX, ApeXTrainer
from dopa.distributed.cluster import Cluster, connected
from dopa.distributed.population import PopulationTrainer
from dopa.distributed.rollout_queue import QueueTrainer, RolloutQueue
from dopa.distributed.trainer import ActorTrainer
from dopa.envs.worker import Recipe
from dopa.runtime.memory import check_processes_fit
from dopa.trainers.creation import CREATOR
from dopa.trainers.curriculum import CurriculumState
from dopa.trainers.program import TrainerSetup
from dopa.trainers.protocols import Trainer
from dopa.trainers.settings import RunnerSettings
from dopa.types import Agent, HasPopulation, LearnsFromReplay


class ActorLayout:
    """Each seed has its own actors. Evaluation stays in this process."""

    def __init__(
        self,
        settings: RunnerSettings,
        agent: Agent,
        bindings: Bindings,
        address: str | None,
        cleanup: contextlib.ExitStack,
        notice: Callable[[str], None],
    ) -> None:
        self._bindings, self._address, self._cleanup = bindings, address, cleanup
        self._create: Callable[..., ActorTrainer]
        if isinstance(agent, LearnsFromReplay):
            (apex := ApeX()).check(agent, settings.num_actors, notice)
            self._create = functools.partial(ApeXTrainer, apex)
        elif isinstance(agent, HasPopulation):
            self._create = PopulationTrainer
        else:
            self._create = functools.partial(QueueTrainer, RolloutQueue())

    def create_trainers(
        self, setup: TrainerSetup, curricula: Sequence[CurriculumState | None]
    ) -> Sequence[Trainer]:
        cluster, trainers = self._cleanup.enter_context(connected(self._address)), []
        _check_room(cluster, setup)
        recipe, centre = Recipe.of(self._bindings, CREATOR), setup.program.spec.action_centre
        for seed, curriculum in zip(setup.settings.seeds, curricula, strict=True):
            trainer = self._create(setup, cluster, ActorSetup(recipe, centre, seed), curriculum)
            trainers.append(self._cleanup.enter_context(contextlib.closing(trainer)))
        return trainers


def _check_room(cluster: Cluster, setup: TrainerSetup) -> None:
    """For a cluster only a notice, since it may grow."""
    count = setup.settings.num_actors * setup.settings.num_seeds
    if cluster.is_private:
        return check_processes_fit("Runner.num_actors", count)
    needed = count * setup.settings.cpus_per_actor
    free = cluster.ray.available_resources().get("CPU", 0)
    if free < needed:
        setup.notice(
            f"The actors need {needed:g} CPUs, and the cluster has {free:g} free. Those that "
            "do not fit wait for room. Add nodes, or lower Runner.cpus_per_actor."
        )
