"""The settings that a stored policy carries, kept apart from gin's global ones."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gin
import gymnasium
from gymnasium.vector import VectorEnv

import dopa.registry  # noqa: F401
from dopa.checkpoint.policy_folder import StoredPolicy
from dopa.config.bindings import Key
from dopa.config.parameters import Count, check
from dopa.envs import running_statistics
from dopa.envs.interface import check_environment, name_of
from dopa.envs.observations import sees_the_same
from dopa.envs.several_agents import JointEnv
from dopa.envs.text import MAX_WORDS, with_text_as_words
from dopa.errors import DopaError
from dopa.runtime.compiler import Compiler, Threads
from dopa.runtime.devices import default_devices
from dopa.runtime.precision import ComputeDtype
from dopa.trainers.jax_shells import as_gym_environment

_GAME = Key("eval", "dopa.create_atari_environment", "game_name")


class OwnConfig:
    def __init__(self, stored: StoredPolicy, allow_imports: bool) -> None:
        self._stored = stored
        self.bindings = stored.config.to_bindings(allow_imports)
        creator = stored.config.bound.get("dopa.Runner.create_environment_fn")
        self._is_atari = creator == f"@{_GAME.selector}"
        max_words = self.runner_setting("max_words") or MAX_WORDS
        self.max_words = check("Runner.max_words", max_words, Count)
        dtype = self.runner_setting("compute_dtype") or "float32"
        self.compiler = Compiler(
            default_devices()[:1],
            check("Runner.compute_dtype", dtype, ComputeDtype),
            deterministic=bool(self.runner_setting("deterministic")),
        )

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        try:
            with self.bindings.active():
                yield
        except DopaError as error:
            raise DopaError(f"{error.message}{self._advice(error.message)}") from None

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def traced(*arguments: Any) -> Any:
            with self.active():  # networks read their bindings while being traced
                return function(*arguments)

        return self.compiler.jit(traced, Threads.WITHIN_OPERATIONS)

    def runner_setting(self, name: str) -> Any:
        key = Key("", "dopa.Runner", name)
        return self.bindings.resolve(key) if key in self.bindings else None

    def choose_game(self, game: str) -> None:
        if not self._is_atari:
            raise DopaError(
                f"The policy in {self._stored.folder} was not trained with "
                "create_atari_environment, so it takes no game. Leave that out."
            )
        self.bindings.bind(_GAME, game)
        self.create_environment().close()  # refuses a game with other actions

    def create_environment(self) -> Any:
        if self._is_atari and not any(key[1:] == _GAME[1:] for key in self.bindings):
            raise DopaError(
                f"{self._stored.folder} does not say which game it plays. Name it, as in "
                "--game=Pong or load_policy(path, game='Pong')."
            )
        with self.active(), gin.config_scope("eval"):
            if (create := self.runner_setting("create_environment_fn")) is None:
                raise DopaError(
                    f"{self._stored.folder} learned from a dataset, with no environment. Create "
                    "one yourself, and call the policy's act."
                )
            env = as_gym_environment(create())
            is_vector = isinstance(env, VectorEnv)
            env = env if is_vector else check_environment(env)
        for name in "observation_space", "action_space":
            is_joint = isinstance(env, JointEnv)
            given = getattr(env, f"single_{name}" if is_vector or is_joint else name)
            given = with_text_as_words(given, self.max_words)
            trained = getattr(self._stored.spec, name)
            if not (given == trained if name == "action_space" else sees_the_same(given, trained)):
                raise DopaError(
                    f"The {name} of {name_of(env)} is {given}, but the policy was "
                    f"trained with {trained}. Use the environment that it was trained on."
                )
        for problem in running_statistics.find_problems(env):
            warnings.warn(f"This policy's scores will be wrong. {problem}", stacklevel=1)
        limit = self.runner_setting("max_steps_per_episode")
        return gymnasium.wrappers.TimeLimit(env, limit) if limit and not is_vector else env

    def _advice(self, problem: str) -> str:
        modules = ", ".join(self._stored.config.modules)
        used = f" The run used the modules {modules}." if modules else ""
        if "Python object" in problem:
            return " Create the environment yourself, or give load_policy a create_agent_fn."
        if not self.bindings.may_import and (modules or "asks to import" in problem):
            return (
                f"{used} Importing runs code: if you trust it, import it yourself first, or pass "
                "--allow_imports (allow_imports=True)."
            )
        if "not defined here" in problem:
            return f"{used} Make its module importable, or run its definition first."
        return ""
