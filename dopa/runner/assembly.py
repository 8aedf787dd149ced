"""Building a run's environments, agent and trainers from its settings."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import gin

from dopa.compat.checkpoints import read_any_policy
from dopa.config.bindings import Bindings
from dopa.envs.batch import EnvBatch, check_alike, check_separate
from dopa.envs.seeds import seed_global_generators
from dopa.envs.several_agents import AgentBatch
from dopa.envs.vector import VectorBatch
from dopa.errors import DopaError
from dopa.runner.datasets import RunDataset, refuse_to_create
from dopa.runner.experiment import Experiment
from dopa.runner.plans import CompiledPlan, Parts, PlainAgentPlan
from dopa.runtime.compiler import Compiler
from dopa.runtime.profiler import Profiler
from dopa.trainers.creation import AnyEnvironments, EnvironmentCreator, create_agent
from dopa.trainers.features import Feature, check_features, features_of_agent
from dopa.trainers.jax_environments import JaxEnvironments
from dopa.trainers.settings import RunnerSettings
from dopa.types import EnvSpec, Player, centre_inside

_FEATURES_OF_ENVS: dict[type, Feature] = {
    JaxEnvironments: Feature.JAX_ENV,
    VectorBatch: Feature.VECTOR_ENV,
    AgentBatch: Feature.SEVERAL_AGENTS,
}


class Assembly:
    """Creating it finds the config's mistakes. It writes nothing, and allocates no replay.

    Args:
        earlier_spec: That of the run to be resumed, if there is one.
    """

    def __init__(
        self,
        settings: RunnerSettings,
        bindings: Bindings,
        compiler: Compiler,
        cleanup: contextlib.ExitStack,
        ray_address: str | None = None,
        earlier_spec: EnvSpec | None = None,
    ) -> None:
        if settings.create_agent_fn is None or not (
            settings.create_environment_fn or settings.dataset
        ):
            missing = "create_environment_fn" if settings.create_agent_fn else "create_agent_fn"
            raise DopaError(
                f"Runner.{missing} is not bound. Bind it, or start from one of dopa's configs, "
                "such as dqn_cartpole.gin."
            )
        self._settings, self._features = settings, settings.features
        self.notices: set[str] = set()
        self._blank_info = None
        dataset = RunDataset(settings, self.notices.add) if settings.dataset else None
        create_environment: Callable[[], Any] = refuse_to_create
        if dataset and not settings.create_environment_fn:
            envs, eval_envs = [dataset.stand_in() for _ in settings.seeds], []
        else:
            self._creator = EnvironmentCreator(settings, bindings, cleanup, self.notices.add)
            envs, create_environment = self._create_envs("train"), self._creator.create_one
            self._add_feature_of(envs[0])
            eval_envs = self._create_envs("eval") if settings.evaluation_steps else []
        self.envs, self.eval_envs = envs[0], eval_envs[0] if eval_envs else None
        self._check_envs([*envs, *eval_envs], is_new=not earlier_spec)
        self.spec = dataclasses.replace(
            self.envs.spec,
            create_environment=create_environment,
            action_centre=self._action_centre(earlier_spec),
        )
        self.agent = self._create_agent(settings.seed)
        self._features.update(features_of_agent(self.agent))
        is_plain = Feature.PLAIN_AGENT in self._features
        self._add_feature_of(self.eval_envs if is_plain else None)
        if dataset:
            self.agent.skip_warmup()
        if blank_info := getattr(getattr(self.agent, "replay", None), "blank_info", None):
            self._blank_info = blank_info
            envs = self._create_envs("train")  # whose timesteps carry what the replay asks for
        if is_plain or settings.curriculum:
            envs = self._in_python("train", envs)
            eval_envs = self._in_python("eval", eval_envs) if is_plain else eval_envs
        parts = Parts(
            settings,
            compiler,
            self.spec,
            envs,
            eval_envs,
            self._features,
            self.notices.add,
            dataset,
        )
        self.plan: CompiledPlan | PlainAgentPlan
        if is_plain:
            players = [self.agent, *map(self._create_agent, settings.seeds[1:])]
            self.plan = PlainAgentPlan(parts, players)
        else:
            self.plan = CompiledPlan(parts, self.agent, bindings, cleanup, ray_address)

    @property
    def agent_name(self) -> str:
        return self.agent.name if isinstance(self.agent, Player) else type(self.agent).__name__

    @property
    def num_workers(self) -> int:
        wanted = self._settings.num_workers
        return self.envs.num_workers if wanted == "auto" else wanted

    def create_experiments(
        self, is_resuming: bool, notice: Callable[[str], None], profiler: Profiler
    ) -> list[Experiment]:
        """One for each seed. This allocates the agent's state."""
        trainers = self.plan.create_trainers(is_resuming, notice, profiler)
        pairs = itertools.zip_longest(trainers, self.plan.create_evaluators())
        return [Experiment(self._settings, *pair, profiler) for pair in pairs]

    def _create_agent(self, seed: int) -> Any:
        seed_global_generators(seed, 0)
        return create_agent(self._settings.create_agent_fn, self.spec)

    def _create_envs(self, phase: str) -> list[AnyEnvironments]:
        """One batch for each seed."""
        settings, batches = self._settings, []
        only_shows_spaces = phase == "train" and settings.num_actors > 0
        with gin.config_scope("eval" if phase == "eval" else None):
            for seed in settings.seeds:
                rules = settings.env_rules(phase, seed, blank_info=self._blank_info)
                batches.append(self._creator.create(rules, may_use_workers=not only_shows_spaces))
                if only_shows_spaces or isinstance(batches[0], JaxEnvironments):  # it has no state
                    return batches * settings.num_seeds
        return batches

    def _in_python(self, phase: str, batches: list[AnyEnvironments]) -> list[AnyEnvironments]:
        if not (batches and isinstance(batches[0], JaxEnvironments)):
            return batches
        settings = self._settings
        self.notices.add(
            f"{'A curriculum' if settings.curriculum else 'A plain Python agent'} runs in Python, "
            "so this JAX environment steps there too, which is far slower."
        )
        with gin.config_scope("eval" if phase == "eval" else None):
            rules = [
                settings.env_rules(phase, x, blank_info=self._blank_info) for x in settings.seeds
            ]
            return [self._creator.create_in_python(each) for each in rules]

    def _add_feature_of(self, envs: AnyEnvironments | None) -> None:
        if feature := _FEATURES_OF_ENVS.get(type(envs)):
            self._features.add(feature)
        check_features(self._features)

    def _check_envs(self, batches: Sequence[AnyEnvironments], is_new: bool) -> None:
        wanted, count = self._settings.num_envs, self.envs.spec.num_envs
        if isinstance(self.envs, VectorBatch) and wanted not in (1, count):
            raise DopaError(
                f"The vector environment has {count} instances, but Runner.num_envs is {wanted}. "
                "Make them equal."
            )
        for envs in batches:
            if envs.statistics_problems and is_new:
                raise DopaError("\n".join(envs.statistics_problems))
            self.notices.update(envs.statistics_problems)  # a run that exists may still go on
            check_alike(self.envs.spec, envs.spec)
        local = {envs for envs in batches if isinstance(envs, EnvBatch)}
        check_separate([env for envs in local for env in envs.instances])

    def _action_centre(self, earlier_spec: EnvSpec | None) -> tuple[float, ...] | None:
        """Weights that exist keep the centre that they were trained with."""
        if (centre := centre_inside(self.envs.spec.action_space)) is None:
            return None
        if not earlier_spec and self._settings.initial_policy:
            earlier_spec = read_any_policy(self._settings.initial_policy).spec
        if not earlier_spec or earlier_spec.action_space != self.envs.spec.action_space:
            return centre
        if not earlier_spec.action_centre:
            self.notices.add(
                "These weights began with actions around 0, which is not well inside "
                f"{earlier_spec.action_space!s:.120}, and go on so. A new run would start inside."
            )
        return earlier_spec.action_centre
