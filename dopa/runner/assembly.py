"""Building a run's environments and agent from its settings, before anything is written."""

import contextlib
import dataclasses
import functools
import inspect
from typing import Any, ClassVar

import gin
from gymnasium.vector import VectorEnv

from dopa.checkpoint.policy_folder import read_policy
from dopa.config.bindings import Bindings, Key
from dopa.envs.batch import EnvBatch, EnvRules, check_same_spaces, check_separate
from dopa.envs.interface import check_environment, is_functional
from dopa.envs.seeds import seed_global_generators
from dopa.envs.vector import VectorBatch
from dopa.envs.worker_batch import WorkerBatch
from dopa.errors import DopaError
from dopa.runner.fused.loop import FusedLoop
from dopa.runner.row_loop import RowLoop
from dopa.runtime.compiler import Compiler
from dopa.runtime.memory import check_processes_fit
from dopa.trainers.episodic import EpisodeLoop
from dopa.trainers.jax_environments import (
    JaxEnvironments,
    as_gym_environment,
    can_compile,
    foreign_wrapper,
)
from dopa.trainers.settings import RunnerSettings
from dopa.types import EnvSpec, Player, centre_inside

_AGENT_MEMBERS = "rollout_length", "init", "policy", "initial_memory", "act", "learn"
_MOST_PYTHON_ENVS = 2**16
CREATOR = Key("", "dopa.Runner", "create_environment_fn")


class Assembly:
    actor_loop: ClassVar[Any]  # from a later layer; the registry puts it here

    def __init__(
        self,
        settings: RunnerSettings,
        bindings: Bindings,
        compiler: Compiler,
        cleanup: contextlib.ExitStack,
        ray_address: str | None = None,
        earlier_spec: EnvSpec | None = None,
    ) -> None:
        """`earlier_spec` is that of the run to be resumed, if there is one."""
        if settings.create_agent_fn is None or settings.create_environment_fn is None:
            missing = "create_environment_fn" if settings.create_agent_fn else "create_agent_fn"
            raise DopaError(
                f"Runner.{missing} is not bound. Bind it, or start from one of dopa's configs, "
                "such as dqn_cartpole.gin."
            )
        self._settings, self._bindings = settings, bindings
        self._notices: set[str] = set()
        self.num_workers = 0
        self.envs = cleanup.enter_context(contextlib.closing(self._create_envs("train")))
        self.eval_envs = None
        if settings.evaluation_steps:
            with gin.config_scope("eval"):
                self.eval_envs = cleanup.enter_context(
                    contextlib.closing(self._create_envs("eval"))
                )
        for envs in filter(None, [self.envs, self.eval_envs]):
            if envs.statistics_problems and not earlier_spec:
                raise DopaError("\n".join(envs.statistics_problems))
            self._notices.update(envs.statistics_problems)  # a run that exists may still go on
        if self.eval_envs:
            _check_alike(self.envs, self.eval_envs)
        self.spec = dataclasses.replace(
            self.envs.spec,
            create_environment=self._create_one,
            action_centre=self._action_centre(earlier_spec),
        )
        self.envs.spec = self.spec
        seed_global_generators(settings.seed, 0)
        self.agent = create_agent(settings.create_agent_fn, self.spec)
        create_loop: Any = FusedLoop if isinstance(self.envs, JaxEnvironments) else RowLoop
        create_loop = EpisodeLoop if isinstance(self.agent, Player) else create_loop
        if settings.num_actors:
            create_loop = functools.partial(self.actor_loop, bindings, cleanup, ray_address)
        self.loop = create_loop(settings, compiler, self.agent, self.envs, self.eval_envs)
        rollout = getattr(self.agent, "rollout_length", 0) * self.spec.num_envs
        if rollout > settings.training_steps:
            self._notices.add(
                f"A rollout has {rollout:,} steps, so with Runner.training_steps = "
                f"{settings.training_steps:,} some iterations train for none. Raise that."
            )

    @property
    def agent_name(self) -> str:
        return self.agent.name if isinstance(self.agent, Player) else type(self.agent).__name__

    @property
    def notices(self) -> list[str]:
        return [*sorted(self._notices), *self.loop.notices]

    def _action_centre(self, earlier_spec: EnvSpec | None) -> tuple[float, ...] | None:
        """Weights that exist keep the centre that they were trained with."""
        if (centre := centre_inside(self.envs.spec.action_space)) is None:
            return None
        if not earlier_spec and self._settings.initial_policy:
            earlier_spec = read_policy(self._settings.initial_policy).spec
        if not earlier_spec or earlier_spec.action_space != self.envs.spec.action_space:
            return centre
        if not earlier_spec.action_centre:
            self._notices.add(
                "These weights began with actions around 0, which is not well inside "
                f"{earlier_spec.action_space!s:.120}, and go on so. A new run would start inside."
            )
        return earlier_spec.action_centre

    def _create_one(self) -> Any:
        assert self._settings.create_environment_fn is not None
        return as_gym_environment(self._settings.create_environment_fn())

    def _create_envs(self, phase: str) -> Any:
        settings, create = self._settings, self._settings.create_environment_fn
        assert create is not None
        rules = settings.env_rules(phase)
        if settings.num_workers not in (0, "auto"):
            return self._start_workers(settings.num_workers, rules)
        env = rules.create(create, 0)
        if isinstance(env, VectorEnv):
            return self._adopt(env, rules)
        if can_compile(env):
            return JaxEnvironments(env, settings.num_envs, rules)
        if is_functional(env):
            wrapper = foreign_wrapper(env)
            self._notices.add(
                f"The wrapper {wrapper} cannot be compiled, so this JAX environment steps in "
                "Python, which is far slower. Move its work into the FuncEnv."
            )
        elif settings.num_workers == "auto" and (count := settings.automatic_workers):
            check_environment(env).close()  # it has shown its kind
            return self._start_workers(count, rules)
        self._check_few_enough()
        return EnvBatch(create, settings.num_envs, rules, first=env)

    def _check_few_enough(self) -> None:
        if self._settings.num_envs > _MOST_PYTHON_ENVS:
            raise DopaError(
                f"Runner.num_envs is {self._settings.num_envs:,}, and {_MOST_PYTHON_ENVS:,} at "
                "most can step in Python. Lower it, or use a vector or JAX environment."
            )

    def _start_workers(self, count: Any, rules: EnvRules) -> WorkerBatch:
        self.num_workers, settings = count, self._settings
        self._check_few_enough()
        check_processes_fit("Runner.num_workers", count)
        return WorkerBatch(
            self._bindings,
            CREATOR,
            settings.num_envs,
            rules,
            num_workers=count,
            timeout=settings.worker_timeout_seconds,
        )

    def _adopt(self, env: VectorEnv, rules: EnvRules) -> VectorBatch:
        for name in "reset_ahead", "curriculum":
            self._settings.refuse(name, unless="the creator returns a single environment")
        if self._settings.num_envs not in (1, env.num_envs):
            raise DopaError(
                f"The vector environment has {env.num_envs} instances, but Runner.num_envs is "
                f"{self._settings.num_envs}. Make them equal."
            )
        self._notices.add(
            "A vector environment cannot be restored, so a resume starts new episodes, and the "
            "run then differs from an unbroken one."
        )
        return VectorBatch(env, rules)


def create_agent(create_agent_fn: Any, spec: EnvSpec) -> Any:
    _refuse_unadapted(create_agent_fn)
    agent = create_agent_fn(spec)
    _refuse_unadapted(agent)
    missing = [name for name in _AGENT_MEMBERS if not hasattr(agent, name)]
    if (missing and not isinstance(agent, Player)) or inspect.isclass(agent):
        raise DopaError(
            f"Runner.create_agent_fn returned {agent!r:.80}, which is not an agent. It must return "
            f"an object with {', '.join(missing or _AGENT_MEMBERS)}."
        )
    return agent


def _check_alike(envs: Any, eval_envs: Any) -> None:
    if isinstance(envs, JaxEnvironments) != isinstance(eval_envs, JaxEnvironments):
        raise DopaError(
            "Only one of the training and evaluation environments is a JAX environment. Use one "
            "kind for both."
        )
    if isinstance(envs, EnvBatch):
        check_separate([*envs.instances, *eval_envs.instances])
    check_same_spaces([envs.spec, eval_envs.spec])
    if envs.spec.num_envs != eval_envs.spec.num_envs:
        raise DopaError(
            f"Training has {envs.spec.num_envs} environments, but evaluation has "
            f"{eval_envs.spec.num_envs}. Give both vector environments the same number."
        )


def _refuse_unadapted(agent: Any) -> None:
    if hasattr(agent, "begin_episode") and not hasattr(agent, "learn"):
        raise DopaError(
            "An agent with begin_episode, step and end_episode needs an adapter. Bind:\n"
            "    Runner.create_agent_fn = @DopamineAdapter\n"
            f"    DopamineAdapter.agent = @{getattr(agent, '__name__', type(agent).__name__)}"
        )
