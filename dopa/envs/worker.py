"""What runs inside a worker process: some of a run's environments, stepped on request."""

import contextlib
import dataclasses
import faulthandler
import multiprocessing
import os
import pickle
import signal
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import gin
import gymnasium

from dopa.config import carrying
from dopa.config.bindings import Bindings, Key
from dopa.envs.batch import EnvBatch, EnvRules
from dopa.envs.episode_runner import Episode
from dopa.envs.interface import can_compile
from dopa.envs.several_agents import as_one_environment
from dopa.envs.shared_timesteps import SharedTimesteps
from dopa.errors import DopaError
from dopa.machine.signals import SIGNALS_BEFORE_THE_END
from dopa.types import Array, Start

SHOW_STACK = getattr(signal, "SIGUSR1", None)
_AWAKE_SECONDS = 0.005


class StepsItselfError(DopaError):
    """The creator returned a vector or JAX environment, which no worker steps."""


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a new process creates the run's environments."""

    bindings: Bindings
    creator: Key
    scope: list[str]
    registered: dict[str, bytes]

    @classmethod
    def of(cls, bindings: Bindings, creator: Key) -> "Recipe":
        """Also takes along what the user's program has added to gymnasium's registry."""
        registered = {}
        for name, spec in gymnasium.registry.items():
            entry_point: Any = spec.entry_point
            if isinstance(entry_point, str) and entry_point.startswith("__main__:"):
                entry_point = gymnasium.envs.registration.load_env_creator(entry_point)
            home = entry_point if isinstance(entry_point, str) else type(entry_point).__module__
            if not getattr(entry_point, "__module__", home).startswith("gymnasium."):
                with contextlib.suppress(pickle.PicklingError, TypeError):  # fails only if used
                    sent = dataclasses.replace(spec, entry_point=entry_point)
                    registered[name] = carrying.dumps(sent)
        return cls(carrying.portable(bindings), creator, gin.current_scope(), registered)

    def unpack(self, cleanup: contextlib.ExitStack) -> Callable[[], Any]:
        """In the new process: makes the bindings active, and returns the creator."""
        warnings.filterwarnings("ignore", ".*Overriding environment")  # its module registers it too
        for name, content in self.registered.items():
            gymnasium.registry.setdefault(name, pickle.loads(content))
        cleanup.enter_context(self.bindings.active())
        return self.bindings.resolve(self.creator)


class Worker:
    """The Runner's process calls these methods by name."""

    def create(self, recipe: Recipe, env_indices: range, rules: EnvRules) -> tuple[Any, ...]:
        creator = recipe.unpack(_cleanup)

        def create_environment() -> Any:
            with gin.config_scope(recipe.scope):
                env = creator()
            if can_compile(env) or isinstance(env, gymnasium.vector.VectorEnv):
                raise StepsItselfError(f"{env} needs no worker.")
            return as_one_environment(env)

        self._env_indices = env_indices
        self._batch = batch = EnvBatch(
            create_environment, len(env_indices), rules, offset=env_indices.start
        )
        _cleanup.callback(batch.close)
        consumed = carrying.consumed_here(recipe.bindings)
        return (
            batch.name,
            batch.protocol,
            batch.spec,
            batch.timesteps(),
            batch.statistics_problems,
            consumed,
        )

    def share(self, num_envs: int, name: str) -> None:
        self._shared = SharedTimesteps(self._batch.timesteps(), num_envs, name)
        _cleanup.callback(self._shared.close)
        self._publish()

    def advance(self, steps: int, actions: Array, indices: Sequence[int]) -> dict[int, Episode]:
        self._batch.steps = steps  # for messages
        ended = self._batch.advance(actions, indices)
        self._publish()
        return {self._env_indices[index]: episode for index, episode in ended.items()}

    def episodes(self) -> list[Episode]:
        return self._batch.episodes()

    def set_starts(self, starts: dict[int, Start]) -> None:
        self._batch.set_starts(starts)
        self._publish()

    def get_state(self) -> list[dict[str, Any]]:
        return self._batch.get_state()["lanes"]

    def set_state(self, state: dict[str, Any], restore_environments: bool) -> int:
        cut_short = self._batch.set_state(state, restore_environments)
        self._publish()
        return cut_short

    def _publish(self) -> None:
        self._shared.write(self._env_indices.start, self._batch.timesteps())


_cleanup = contextlib.ExitStack()


class _Requests:
    """While they come in quick succession, it waits awake: a core that has slept is slow."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._is_brisk = connection, False

    def receive(self) -> Any:
        deadline = time.perf_counter() + _AWAKE_SECONDS
        while self._is_brisk and not self._connection.poll() and time.perf_counter() < deadline:
            os.sched_yield()
        request = self._connection.recv()
        self._is_brisk = hasattr(os, "sched_yield") and time.perf_counter() < deadline
        return request


def serve(connection: Connection) -> None:
    """Answers (method, arguments) with (True, result) or (False, error), until the line closes."""
    os.environ["JAX_PLATFORMS"] = "cpu"  # in case the environment's own module imports JAX
    for number in signal.SIGINT, signal.SIGTERM, *SIGNALS_BEFORE_THE_END:
        signal.signal(number, lambda *_: None)  # the Runner still needs it, for a checkpoint
    faulthandler.enable()
    if SHOW_STACK:
        faulthandler.register(SHOW_STACK, all_threads=False)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    worker, requests = Worker(), _Requests(connection)
    with _cleanup, contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, arguments = requests.receive()
            try:
                answer = pickle.dumps((True, getattr(worker, method)(*arguments)))
            except DopaError as error:
                answer = pickle.dumps((False, (type(error), error.message)))
            except Exception:
                answer = pickle.dumps((False, traceback.format_exc()))
            connection.send_bytes(answer)


def _end_with_parent() -> None:
    """Even if the environment is stuck when the Runner is killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    threading.Event().wait(1)  # time to close the environments, if it is not stuck
    os._exit(1)
