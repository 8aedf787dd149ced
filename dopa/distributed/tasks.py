"""Long calls on a cluster, each in a new process."""

import contextlib
import functools
import pickle
import socket
import tempfile
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, TypeVar

from dopa.distributed.cluster import Cluster
from dopa.distributed.host import ActorConfig
from dopa.errors import DopaError

_RETRIES, _STOPPING_SECONDS = 3, 60

Key = TypeVar("Key")


def ask(cluster: Cluster, question: Callable[[], str | None], gpus: float) -> str | None:
    """Its answer on a node with that many GPUs, once they are free."""
    task = cluster.ray.remote(num_cpus=0, num_gpus=gpus, max_calls=1)(_answer)
    return cluster.ray.get(task.remote(question))


def count_room(cluster: Cluster, cpus: float, gpus: float) -> int:
    """How many such calls the nodes can hold at once, busy or not."""
    nodes = [node["Resources"] for node in cluster.ray.nodes() if node["Alive"]]
    needs = {name: amount for name, amount in (("CPU", cpus), ("GPU", gpus)) if amount}
    return sum(min(int(x.get(name, 0) / each) for name, each in needs.items()) for x in nodes)


def run(
    cluster: Cluster,
    calls: Iterator[tuple[Key, Callable[[], str | None]]],
    folder: Path | None,
    resources: tuple[int, float],
    at_once: float,
) -> Generator[tuple[Key, str | None], None, None]:
    """Each call's key as it ends, with what went wrong. One that is lost starts again.

    Closing the iterator interrupts the calls, as Ctrl-C would.

    Args:
        folder: One that all nodes must see.
        resources: Each call's CPUs and GPUs.
    """
    ray, (cpus, gpus) = cluster.ray, resources
    task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_calls=1, max_retries=_RETRIES)(_call)
    running: dict[Any, Key] = {}
    with tempfile.TemporaryDirectory(prefix=".dopa-sweep-", dir=folder) as proof:
        start = functools.partial(task.remote, cluster.actor_config, folder and Path(proof))
        try:
            while True:
                while len(running) < at_once and (taken := next(calls, None)):
                    running[start(pickle.dumps(taken[1]))] = taken[0]
                if not running:
                    return
                for answer in ray.wait(list(running), timeout=1)[0]:
                    try:
                        problem = ray.get(answer)
                    except ray.exceptions.RayError as error:
                        problem = f"Ray says: {str(error).strip()[-400:]}"
                    yield running.pop(answer), problem
        finally:
            for answer in reversed(running):
                ray.cancel(answer, recursive=False)
            if running:
                ray.wait(list(running), num_returns=len(running), timeout=_STOPPING_SECONDS)


def _answer(question: Callable[[], str | None]) -> str | None:
    try:
        return question()
    except DopaError as error:
        return error.message


def _call(actor_config: ActorConfig, proof: Path | None, call: bytes) -> str | None:
    if proof and not proof.is_dir():
        return (
            f"{socket.gethostname()} cannot see {proof.parent}. Choose a --base_dir that all "
            "nodes share, under the same path."
        )
    try:
        actor_config.unpack()
    except DopaError as error:
        return error.message
    with contextlib.suppress(SystemExit):  # after SIGTERM
        return pickle.loads(call)()  # from the sweep that started this process
    return "It was told to stop."
