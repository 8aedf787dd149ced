"""Building a run's environments and agent from its settings, before anything is written."""

import contextlib
import dataclasses
import functools
import inspect
from typing import Any, ClassVar

import gin
from gymnasium.vector import VectorEnv

from dopa.config.bindings import Bindings, Key
from dopa.envs.batch import EnvBatch, LaneRules, check_same_spaces, check_separate
from dopa.envs.interface import check_environment, is_functional
from dopa.envs.seeds import seed_global_generators
from dopa.envs.vector import VectorBatch
from dopa.envs.worker_batch import WorkerBatch
from dopa.errors import DopaError
from dopa.runner.compiler import Compiler
from dopa.runner.episode_loop import EpisodeLoop
from dopa.runner.fused.environment import JaxLanes, as_gym_environment, can_compile, foreign_wrapper
from dopa.runner.fused.loop import FusedLoop
from dopa.runner.row_loop import RowLoop
from dopa.runner.settings import RunnerSettings
from dopa.types import EnvSpec, Player

_AGENT_MEMBERS = "rollout_length", "init", "policy", "initial_memory", "act", "learn"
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
    ) -> None:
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
            _check_alike(self.envs, self.eval_envs)
        self.spec = dataclasses.replace(self.envs.spec, create_environment=self._create_one)
        self.envs.spec = self.spec
        seed_global_generators(settings.seed, 0)
        self.agent = create_agent(settings.create_agent_fn, self.spec)
        create_loop: Any = FusedLoop if isinstance(self.envs, JaxLanes) else RowLoop
        create_loop = EpisodeLoop if isinstance(self.agent, Player) else create_loop
        if settings.num_actors:
            create_loop = functools.partial(self.actor_loop, bindings, cleanup, ray_address)
        self.loop = create_loop(settings, compiler, self.agent, self.envs, self.eval_envs)

    @property
    def agent_name(self) -> str:
        return self.agent.name if isinstance(self.agent, Player) else type(self.agent).__name__

    @property
    def notices(self) -> list[str]:
        return [*sorted(self._notices), *self.loop.notices]

    def _create_one(self) -> Any:
        assert self._settings.create_environment_fn is not None
        return as_gym_environment(self._settings.create_environment_fn())

    def _create_envs(self, phase: str) -> Any:
        settings, create = self._settings, self._settings.create_environment_fn
        assert create is not None
        rules = settings.lane_rules(phase)
        if settings.num_workers not in (0, "auto"):
            return self._start_workers(settings.num_workers, rules)
        env = rules.create(create, 0)
        if isinstance(env, VectorEnv):
            return self._adopt(env, rules)
        if can_compile(env):
            return JaxLanes(env, settings.num_envs, rules)
        if is_functional(env):
            wrapper = foreign_wrapper(env)
            self._notices.add(
                f"The wrapper {wrapper} cannot be compiled, so this JAX environment steps in "
                "Python, which is far slower. Move its work into the FuncEnv."
            )
        elif settings.num_workers == "auto" and (count := settings.automatic_workers):
            check_environment(env).close()  # it has shown its kind
            return self._start_workers(count, rules)
        return EnvBatch(create, settings.num_envs, rules, first=env)

    def _start_workers(self, count: Any, rules: LaneRules) -> WorkerBatch:
        self.num_workers, settings = count, self._settings
        return WorkerBatch(
            self._bindings,
            CREATOR,
            settings.num_envs,
            rules,
            num_workers=count,
            timeout=settings.worker_timeout_seconds,
        )

    def _adopt(self, env: VectorEnv, rules: LaneRules) -> VectorBatch:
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
    if isinstance(envs, JaxLanes) != isinstance(eval_envs, JaxLanes):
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
