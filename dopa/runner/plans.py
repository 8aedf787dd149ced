"""Choosing the trainer and the evaluator that suit a run's agent and environments."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, cast

from dopa.config.bindings import Bindings
from dopa.distributed.layouts import ActorLayout
from dopa.envs.batch import EnvBatch, Environments
from dopa.envs.vector import VectorBatch
from dopa.errors import DopaError
from dopa.runner.datasets import RunDataset
from dopa.runner.initial_policy import read_initial_policy
from dopa.runtime.compiler import Compiler, Threads
from dopa.runtime.devices import require_cpu
from dopa.runtime.profiler import Profiler
from dopa.trainers.collector import RolloutCollector
from dopa.trainers.creation import AnyEnvironments, example_timestep
from dopa.trainers.curriculum import CurriculumState
from dopa.trainers.episodic import EpisodePlayer, EpisodicEvaluator, EpisodicTrainer
from dopa.trainers.evaluation import SteppedEvaluator, evaluation_act
from dopa.trainers.features import Feature, check_features
from dopa.trainers.fused import FusedLoop
from dopa.trainers.idle_device import IdleWatch, advice_for
from dopa.trainers.jax_collector import JaxCollector, JaxRollouts
from dopa.trainers.jax_environments import JaxEnvironments
from dopa.trainers.jax_evaluation import EvaluationProgram, JaxEvaluator
from dopa.trainers.offline import begin_offline, check_suits_datasets
from dopa.trainers.overlap import OverlappedTrainer
from dopa.trainers.placement import place_replay
from dopa.trainers.program import Learning, Program, TrainerSetup
from dopa.trainers.protocols import Evaluator, Trainer
from dopa.trainers.rewards import RewardTransforms
from dopa.trainers.seeds import BatchedCollectors
from dopa.trainers.settings import RunnerSettings
from dopa.trainers.snapshots import Reviver
from dopa.trainers.step_rewards import StepRewards
from dopa.trainers.stepped import SteppedTrainer
from dopa.trainers.variants import Variants
from dopa.trainers.varied_loop import VariedLoop
from dopa.types import Agent, EnvSpec, Player


@dataclasses.dataclass(frozen=True)
class Parts:
    """The lists have a batch of environments for each seed."""

    settings: RunnerSettings
    compiler: Compiler
    spec: EnvSpec
    envs: list[AnyEnvironments]
    eval_envs: list[AnyEnvironments]  # empty without evaluation
    features: set[Feature]
    notice: Callable[[str], None]
    dataset: RunDataset | None

    def create_curricula(self, agent: Agent | None) -> Sequence[CurriculumState | None]:
        seeds, create = self.settings.seeds, self.settings.curriculum
        if not create:
            return [None] * len(seeds)
        reviver = Reviver(agent, self.compiler, self.spec) if agent else None
        return [CurriculumState(create, self.spec, seed, reviver, self.features) for seed in seeds]


class CompiledPlan:
    """For an `Agent`: actors if they are asked for, fused in a JAX environment, else stepped."""

    def __init__(
        self,
        parts: Parts,
        agent: Agent,
        bindings: Bindings,
        cleanup: contextlib.ExitStack,
        ray_address: str | None,
    ) -> None:
        self._parts, settings, envs = parts, parts.settings, parts.envs[0]
        if settings.replay_memory == "host" and not settings.num_actors:
            require_cpu("Runner.replay_memory = 'host'")
        is_fused = isinstance(envs, JaxEnvironments) and not settings.num_actors
        timestep, copies = example_timestep(envs), settings.num_seeds if is_fused else 1
        self.program = program = Program(
            settings, parts.compiler, agent, parts.spec, timestep, copies
        )
        if any(state is not None for state in program.state_shapes.rewards):
            check_features({*parts.features, Feature.STATEFUL_TRANSFORM})
        self._curricula = parts.create_curricula(agent)
        self._actors = self._evaluation = None
        self._varied: VariedLoop | None = None
        if settings.num_actors:
            self._actors = ActorLayout(
                settings, agent, bindings, ray_address, cleanup, parts.notice
            )
        if parts.eval_envs and isinstance(parts.eval_envs[0], JaxEnvironments):
            self._evaluation = EvaluationProgram(parts.compiler, agent, parts.eval_envs[0])
            self._evaluation.trace(program.policy_shapes)
        self._blocks = None
        if parts.dataset:
            check_suits_datasets(program)
            self._blocks = parts.dataset.create_blocks(
                parts.spec, envs.name, cast(Any, agent).replay
            )
        if (steps := agent.rollout_length * parts.spec.num_envs) > settings.training_steps:
            parts.notice(
                f"A rollout has {steps:,} steps, so with Runner.training_steps = "
                f"{settings.training_steps:,} some iterations train for none. Raise that."
            )

    def vary(self, variants: Variants) -> None:
        """Gives each seed of a fused run settings of its own."""
        envs = cast(JaxEnvironments, self._parts.envs[0])
        self._varied = VariedLoop(self._parts.settings, self.program, envs, variants)
        if self._evaluation:
            self._varied.add_evaluation(cast(JaxEnvironments, self._parts.eval_envs[0]))

    def create_trainers(
        self, is_resuming: bool, notice: Callable[[str], None], profiler: Profiler
    ) -> Sequence[Trainer]:
        settings, program, envs = self._parts.settings, self.program, self._parts.envs[0]
        start_from = (
            None if is_resuming else read_initial_policy(settings, program, envs.name, notice)
        )
        setup = TrainerSetup(settings, program, start_from, profiler, notice)
        host_replay = None if self._actors else place_replay(settings, program, notice)
        program.check_work_fits()
        if self._actors:
            return self._actors.create_trainers(setup, self._curricula)
        if self._varied:
            return self._varied.create_trainers(setup)
        trainers: Sequence[Trainer]
        if isinstance(envs, JaxEnvironments):
            trainers = _create_in_jax(setup, JaxRollouts(program.acting, envs), host_replay)
        else:
            trainers = self._create_stepped(setup, host_replay or program)
        return (
            begin_offline(setup, host_replay, trainers, self._blocks) if self._blocks else trainers
        )

    def create_evaluators(self) -> Sequence[Evaluator]:
        parts, agent, seeds = self._parts, self.program.agent, self._parts.settings.seeds
        if self._evaluation and self._varied:
            return self._varied.create_evaluators()
        if self._evaluation:
            return [JaxEvaluator(self._evaluation, seed) for seed in seeds]
        act = parts.compiler.jit(evaluation_act(agent), Threads.WITHIN_OPERATIONS)
        return [
            SteppedEvaluator(
                act, parts.compiler.put(agent.initial_memory(envs.spec.num_envs)), envs, seed
            )
            for envs, seed in zip(cast(list[Environments], parts.eval_envs), seeds, strict=False)
        ]

    def _create_stepped(self, setup: TrainerSetup, learning: Learning) -> list[SteppedTrainer]:
        settings, acting = setup.settings, self.program.acting
        batches = cast(list[Environments], self._parts.envs)
        if settings.num_seeds > 1:
            collectors = BatchedCollectors(acting, batches, settings.seeds).collectors
        else:
            collectors = [RolloutCollector(acting, batches[0], settings.seed)]
        watch, advice = None, advice_for(settings)
        if advice and acting.compiler.is_accelerator and type(batches[0]) is not VectorBatch:
            watch = IdleWatch(settings.num_envs, advice, setup.notice)
        create, trainers = OverlappedTrainer if settings.overlap_updates else SteppedTrainer, []
        for seed, collector, curriculum in zip(
            settings.seeds, collectors, self._curricula, strict=True
        ):
            trainers.append(create(setup, seed, collector, learning, curriculum, watch))
            if curriculum:
                curriculum.begin(trainers[-1], collector.envs.set_starts, settings.num_envs)
                collector.on_episodes = curriculum.record_and_choose
        return trainers


def _create_in_jax(
    setup: TrainerSetup, rollouts: JaxRollouts, host_replay: Learning | None
) -> Sequence[Trainer]:
    if not host_replay:
        return FusedLoop(setup.settings, setup.program, rollouts).create_trainers(setup)
    return [
        SteppedTrainer(setup, seed, JaxCollector(rollouts, seed), host_replay, None, None)
        for seed in setup.settings.seeds
    ]


class PlainAgentPlan:
    """For `Player`s, one for each seed: whole episodes."""

    def __init__(self, parts: Parts, players: list[Player]) -> None:
        self._parts, self._players = parts, players
        self._transforms = RewardTransforms(parts.settings, parts.spec)
        self._curricula = parts.create_curricula(None)
        if lack := players[0].cannot_resume:
            parts.notice(f"This run cannot be resumed if it is stopped. {lack}")
        self._rewards = None
        if parts.settings.reward_transforms:
            timestep = cast(EnvBatch, parts.envs[0]).runners[0].timestep
            self._rewards = StepRewards(self._transforms, parts.compiler, parts.spec, timestep)

    def create_trainers(
        self, is_resuming: bool, notice: Callable[[str], None], profiler: Profiler
    ) -> Sequence[Trainer]:
        if is_resuming and (lack := self._players[0].cannot_resume):
            raise DopaError(
                f"This run cannot be resumed, since its agent would start from nothing. {lack} "
                "Then start again in another --base_dir."
            )
        trainers, compiler = [], self._parts.compiler
        for player, curriculum in zip(self._seat(self._parts.envs), self._curricula, strict=True):
            trainers.append(EpisodicTrainer(player, self._rewards, compiler, curriculum, profiler))
            if curriculum:
                curriculum.begin(trainers[-1], player.envs.set_starts, 1)
        return trainers

    def create_evaluators(self) -> Sequence[Evaluator]:
        return [EpisodicEvaluator(player) for player in self._seat(self._parts.eval_envs)]

    def _seat(self, batches: list[AnyEnvironments]) -> list[EpisodePlayer]:
        seats = zip(self._players, batches, self._parts.settings.seeds, strict=False)
        return [
            EpisodePlayer(player, cast(EnvBatch, envs), seed, self._transforms.reward_range)
            for player, envs, seed in seats
        ]
