"""Creating the agent and the environments that a config names, for a run or for its actors."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import jax
from gymnasium.vector import VectorEnv

from dopa.config.bindings import Bindings, Key
from dopa.envs.batch import EnvBatch, Environments, EnvRules
from dopa.envs.interface import can_compile, check_environment, foreign_wrapper, is_functional
from dopa.envs.several_agents import as_one_environment, by_agent
from dopa.envs.vector import VectorBatch
from dopa.envs.worker import StepsItselfError
from dopa.envs.worker_batch import WorkerBatch
from dopa.errors import DopaError
from dopa.runtime.memory import check_processes_fit
from dopa.trainers.jax_environments import JaxEnvironments
from dopa.trainers.jax_shells import as_gym_environment
from dopa.trainers.settings import RunnerSettings
from dopa.types import EnvSpec, Player, Step

CREATOR = Key("", "dopa.Runner", "create_environment_fn")
AnyEnvironments = Environments | JaxEnvironments
_AGENT_MEMBERS = "rollout_length", "init", "policy", "initial_memory", "act", "learn"
_MOST_PYTHON_ENVS = 2**16


class EnvironmentCreator:
    """What it creates is closed with `cleanup`."""

    def __init__(
        self,
        settings: RunnerSettings,
        bindings: Bindings,
        cleanup: contextlib.ExitStack,
        notice: Callable[[str], None],
    ) -> None:
        assert settings.create_environment_fn
        self._settings, self._bindings, self._cleanup = settings, bindings, cleanup
        self._create, self._notice = settings.create_environment_fn, notice

    def create_one(self) -> Any:
        """One that has `reset` and `step`."""
        return as_gym_environment(self._create())

    def create(self, rules: EnvRules, *, may_use_workers: bool = True) -> AnyEnvironments:
        """Of the kind that the config's function returns."""
        return by_agent(self._create_batch(rules, may_use_workers), rules.use_action_mask)

    def _create_batch(self, rules: EnvRules, may_use_workers: bool) -> AnyEnvironments:
        wanted = self._settings.num_workers if may_use_workers else 0
        if isinstance(wanted, int) and wanted:
            with contextlib.suppress(StepsItselfError):  # the table of features judges that
                return self._start_workers(wanted, rules)
        env = as_one_environment(rules.create(self._create, 0))
        if isinstance(env, VectorEnv):
            self._notice(
                "A vector environment cannot be restored, so a resume starts new episodes, and the "
                "run then differs from an unbroken one."
            )
            return self._closing(VectorBatch(env, rules))
        if can_compile(env):
            return self._closing(JaxEnvironments(env, self._settings.num_envs, rules))
        if is_functional(env):
            self._notice(
                f"The wrapper {foreign_wrapper(env)} cannot be compiled, so this JAX environment "
                "steps in Python, which is far slower. Move its work into the FuncEnv."
            )
        elif wanted == "auto" and (count := self._settings.automatic_workers):
            check_environment(env).close()  # it has shown its kind
            return self._start_workers(count, rules)
        return self.create_in_python(rules, first=env)

    def create_in_python(self, rules: EnvRules, first: Any = None) -> EnvBatch:
        """Even from a JAX environment."""
        return self._closing(EnvBatch(self.create_one, self._python_count(), rules, first=first))

    def _start_workers(self, count: int, rules: EnvRules) -> WorkerBatch:
        num_envs, timeout = self._python_count(), self._settings.worker_timeout_seconds
        check_processes_fit("Runner.num_workers", count)
        return self._closing(
            WorkerBatch(
                self._bindings, CREATOR, num_envs, rules, num_workers=count, timeout=timeout
            )
        )

    def _python_count(self) -> int:
        if (count := self._settings.num_envs) > _MOST_PYTHON_ENVS:
            raise DopaError(
                f"Runner.num_envs is {count:,}, and {_MOST_PYTHON_ENVS:,} at most can step in "
                "Python. Lower it, or use a vector or JAX environment."
            )
        return count

    def _closing(self, envs: Any) -> Any:
        return self._cleanup.enter_context(contextlib.closing(envs))


def example_timestep(envs: AnyEnvironments) -> Step:
    if isinstance(envs, JaxEnvironments):
        return jax.eval_shape(lambda: envs.start(jax.random.key(0)).row)
    return envs.timesteps()


def create_agent(create_agent_fn: Any, spec: EnvSpec) -> Any:
    """An `Agent` or a `Player`."""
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


def _refuse_unadapted(agent: Any) -> None:
    if hasattr(agent, "begin_episode") and not hasattr(agent, "learn"):
        raise DopaError(
            "An agent with begin_episode, step and end_episode needs an adapter. Bind:\n"
            "    Runner.create_agent_fn = @DopamineAdapter\n"
            f"    DopamineAdapter.agent = @{getattr(agent, '__name__', type(agent).__name__)}"
        )
