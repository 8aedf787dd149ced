"""Environments spread over long-lived processes.

gymnasium's AsyncVectorEnv takes a process for each environment, cannot step only some of them,
and has no limit on a step's time.
"""

import contextlib
import dataclasses
import math
import multiprocessing
import os
import signal
import sys
import time
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from dopa.config import carrying
from dopa.config.bindings import Bindings, Key
from dopa.envs import worker
from dopa.envs.batch import EnvRules, check_same_spaces
from dopa.envs.episode_runner import Episode
from dopa.envs.shared_timesteps import SharedTimesteps
from dopa.errors import DopaError
from dopa.types import Array, Start, Step

_STARTING_SECONDS, _CLOSING_SECONDS = 60, 3
_RESUME = "Run the same command again to resume from the last checkpoint."


class WorkerError(Exception):
    """An exception inside a worker. Its message holds that one's traceback."""


class WorkerBatch:
    """`Environments` that the binding `creator` makes, in the current gin scope."""

    def __init__(
        self,
        bindings: Bindings,
        creator: Key,
        num_envs: int,
        rules: EnvRules,
        *,
        num_workers: int,
        timeout: float,
    ) -> None:
        self.steps, self.num_workers, self._timeout = 0, num_workers, timeout
        self._workers: list[_Remote] = []
        edges = [num_envs * number // num_workers for number in range(num_workers + 1)]
        self._slow_timeout = max(timeout * math.ceil(num_envs / num_workers), _STARTING_SECONDS)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._stop_workers)
            for number in range(num_workers):
                self._workers.append(_Remote(number, range(*edges[number : number + 2]), rules))
            recipe = worker.Recipe.of(bindings, creator)
            arguments = [(recipe, each.env_indices, rules) for each in self._workers]
            answers = self._ask("create", arguments, self._slow_timeout)
            check_same_spaces([answer[2] for answer in answers])
            self.name, self.protocol, spec, example, self.statistics_problems, _ = answers[0]
            self.spec = dataclasses.replace(spec, num_envs=num_envs)
            for *_, consumed in answers:
                carrying.count_as_consumed(bindings, consumed)
            self._shared = SharedTimesteps(example, num_envs)
            cleanup.callback(self._shared.close)
            try:
                self._ask("share", [(num_envs, self._shared.name)] * num_workers)
            finally:
                self._shared.forget_name()
            self._timesteps = self._shared.read()
            self.close = cleanup.pop_all().close

    def timesteps(self) -> Step:
        return self._timesteps

    def advance(self, actions: Array, indices: Sequence[int] | None = None) -> dict[int, Episode]:
        chosen = range(self.spec.num_envs) if indices is None else indices
        arguments = [
            (
                self.steps,
                actions[each.env_indices.start : each.env_indices.stop],
                [index - each.env_indices.start for index in chosen if index in each.env_indices],
            )
            for each in self._workers
        ]
        answers = self._ask("advance", arguments)
        self.steps += int(np.count_nonzero(~self._timesteps.is_last[list(chosen)]))
        self._timesteps = self._shared.read()
        return {index: episode for ended in answers for index, episode in ended.items()}

    def episodes(self) -> list[Episode]:
        return self._gather("episodes")

    def set_starts(self, starts: dict[int, Start]) -> None:
        arguments = [
            ({own: starts[index] for own, index in enumerate(each.env_indices) if index in starts},)
            for each in self._workers
        ]
        self._ask("set_starts", arguments, self._slow_timeout)
        self._timesteps = self._shared.read()

    def get_state(self) -> dict[str, Any]:
        return {"steps": self.steps, "lanes": self._gather("get_state")}

    def set_state(self, state: dict[str, Any], restore_environments: bool) -> int:
        self.steps = state["steps"]
        parts = [
            state["lanes"][each.env_indices.start : each.env_indices.stop] for each in self._workers
        ]
        arguments = [(state | {"lanes": part}, restore_environments) for part in parts]
        cut_short = sum(self._ask("set_state", arguments, self._slow_timeout))
        self._timesteps = self._shared.read()
        return cut_short

    def _gather(self, method: str) -> list[Any]:
        return [item for part in self._ask(method, [()] * len(self._workers)) for item in part]

    def _ask(
        self, method: str, arguments: Iterable[tuple[Any, ...]], timeout: float | None = None
    ) -> list[Any]:
        for each, own in zip(self._workers, arguments, strict=True):
            each.send(method, own)
        return [each.receive(timeout or self._timeout) for each in self._workers]

    def _stop_workers(self) -> None:
        for each in self._workers:
            each.connection.close()
        deadline = time.monotonic() + _CLOSING_SECONDS
        for each in self._workers:
            each.process.join(max(deadline - time.monotonic(), 0))
            each.process.kill()
            each.process.join()


class _Remote:
    def __init__(self, number: int, env_indices: range, rules: EnvRules) -> None:
        self.env_indices = env_indices
        context = multiprocessing.get_context("spawn")  # JAX's threads do not survive a fork
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=worker.serve, args=(theirs,))
        with theirs, _spawning_cleanly():
            self.process.start()
        which = (
            f"s {env_indices[0]} to {env_indices[-1]}"
            if len(env_indices) > 1
            else f" {env_indices[0]}"
        )
        self._label = (
            f"Worker {number} (process {self.process.pid}, {rules.phase} environment{which})"
        )

    def send(self, method: str, arguments: tuple[Any, ...]) -> None:
        try:
            self.connection.send((method, arguments))
        except ConnectionError:
            raise self._died() from None

    def receive(self, timeout: float) -> Any:
        try:
            self._wait(timeout)
            succeeded, answer = self.connection.recv()
        except (EOFError, ConnectionError):
            raise self._died() from None
        if succeeded:
            return answer
        if isinstance(answer, str):
            raise WorkerError(f"{self._label} raised an exception.\n\n{answer}")
        raise answer[0](answer[1])

    def _wait(self, timeout: float) -> None:
        left = timeout
        while left > 0:  # in pieces, so that time spent suspended counts as one of them
            if self.connection.poll(min(left, 1)):
                return
            left -= 1
            if not self.process.is_alive():
                raise EOFError
        if worker.SHOW_STACK and self.process.pid:
            os.kill(self.process.pid, worker.SHOW_STACK)
            self.process.join(0.2)
        self.process.kill()
        raise DopaError(
            f"{self._label} gave no answer for {timeout:g} seconds. {_RESUME} If the environment "
            "is just slow, raise Runner.worker_timeout_seconds."
        )

    def _died(self) -> DopaError:
        self.process.join(_CLOSING_SECONDS)
        code = self.process.exitcode or 0
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        return DopaError(f"{self._label} {how}. {_RESUME}")


@contextlib.contextmanager
def _spawning_cleanly() -> Iterator[None]:
    """Undoes two habits of `spawn`.

    It runs the user's script again, with all that that imports; and it settles the program's start
    method, after which the user could not choose one.
    """
    is_unsettled = multiprocessing.get_start_method(allow_none=True) is None
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        if is_unsettled:
            multiprocessing.set_start_method(None, force=True)
