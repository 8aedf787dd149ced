"""Long calls on a cluster, each in a new process."""

import contextlib
import functools
import pickle
import socket
import tempfile
from collections.abc import Callable, Generator, Sequence
from pathlib import Path

from dopa.distributed.cluster import Cluster
from dopa.distributed.host import ActorConfig
from dopa.errors import DopaError

_RETRIES, _STOPPING_SECONDS = 3, 60


def has_room(cluster: Cluster, cpus: float, gpus: float) -> bool:
    """Whether any one node has that much, busy or not."""
    nodes = [node["Resources"] for node in cluster.ray.nodes() if node["Alive"]]
    return any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes)


def ask(cluster: Cluster, question: Callable[[], str | None], gpus: float) -> str | None:
    """Its answer on a node with that many GPUs, once they are free."""
    task = cluster.ray.remote(num_cpus=0, num_gpus=gpus, max_calls=1)(_answer)
    return cluster.ray.get(task.remote(question))


def run(
    cluster: Cluster,
    calls: Sequence[Callable[[], str | None]],
    folder: Path,
    cpus: int,
    gpus: float,
) -> Generator[tuple[int, str | None], None, None]:
    """Each call's index as it ends, with what went wrong. One that is lost starts again.

    All nodes must see `folder`. Closing the iterator interrupts the calls, as Ctrl-C would.
    """
    ray = cluster.ray
    task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_calls=1, max_retries=_RETRIES)(_call)
    with tempfile.TemporaryDirectory(prefix=".dopa-sweep-", dir=folder) as proof:
        start = functools.partial(task.remote, cluster.actor_config, Path(proof))
        running = {start(pickle.dumps(call)): index for index, call in enumerate(calls)}
        try:
            while running:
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


def _call(actor_config: ActorConfig, proof: Path, call: bytes) -> str | None:
    if not proof.is_dir():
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
