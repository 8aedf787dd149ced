"""Numbered processes on Ray that are called without waiting, and replaced when they are lost."""

import contextlib
import dataclasses
import functools
import queue
from collections.abc import Callable
from typing import Any

from dopa.config import carrying
from dopa.distributed.cluster import Cluster
from dopa.distributed.host import Failure, Host
from dopa.envs.worker_batch import WorkerError
from dopa.errors import DopaError, StateLostError

_MOST_FALSE_STARTS, _CLOSING_SECONDS = 3, 3


@dataclasses.dataclass(eq=False)
class ActorHandle:
    index: int
    handle: Any
    false_starts: int  # its predecessors in a row that died with no work done
    node: str | None = None  # once it has started
    process: str = "still starting"


class Inbox:
    """Ray's threads leave answers here, and the run's own thread deals with them."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.put = self._tasks.put

    def handle(self, patience: float) -> None:
        """Deals with all that has come, or else waits that many seconds for one."""
        with contextlib.suppress(queue.Empty):
            for _ in range(max(self._tasks.qsize(), 1)):
                self._tasks.get(timeout=patience)()


class ActorPool:
    """A member answers its calls in order.

    Args:
        role_of: From a member's index, to what creates its role in the new process.
        on_ready: Gets each member that has started.
        on_loss: Gets each member that is lost, even before it has started, and words that name it.
        cpus: With None, members need none, and are dealt out to the nodes in turn.
    """

    def __init__(
        self,
        cluster: Cluster,
        inbox: Inbox,
        title: str,
        role_of: Callable[[int], Callable[[], Any]],
        *,
        on_ready: Callable[[ActorHandle], None],
        on_loss: Callable[[ActorHandle, str], None],
        cpus: float | None,
    ) -> None:
        self._cluster, self._ray, self._inbox, self._title = cluster, cluster.ray, inbox, title
        self._role_of, self._on_ready, self._on_loss, self._cpus = role_of, on_ready, on_loss, cpus
        self._host = self._ray.remote(enable_task_events=False)(Host)  # the head would keep them
        self.members: list[ActorHandle] = []

    def start(self, count: int) -> None:
        for index in range(count):
            self.members.append(self._start(index, false_starts=0, avoid=None))

    def call(
        self, member: ActorHandle, method: str, *arguments: Any, then: Callable[..., Any]
    ) -> None:
        """`then` gets the answer, unless the member is lost first."""
        if self._is_current(member):
            self._await(member, member.handle.call.remote(method, *arguments), then, is_work=True)

    def send(self, member: ActorHandle, method: str, *arguments: Any) -> None:
        """For a call that has no answer, and is no work."""
        answer = member.handle.call.remote(method, *arguments)
        self._await(member, answer, lambda _: None, is_work=False)

    def ask(self, member: ActorHandle, method: str, *arguments: Any) -> Any:
        """Waits for the answer. It is no work, so retrying a call that kills comes to an end."""
        future = member.handle.call.remote(method, *arguments).future()
        answers: list[Any] = []
        self._settle(member, future, answers.append, is_work=False)
        if not answers:
            raise StateLostError(f"{self._label(member)} was lost. Run the same command again.")
        return answers[0]

    def close(self) -> None:
        closing = [member.handle.call.remote("close") for member in self.members]
        self._ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_SECONDS)
        for member in self.members:
            self._ray.kill(member.handle)

    def _start(self, index: int, false_starts: int, avoid: str | None) -> ActorHandle:
        strategy: Any = "SPREAD"
        if self._cpus is None:
            nodes = self._cluster.live_nodes()  # Ray is slow to notice that one has died
            nodes = [node for node in nodes if node != avoid] or nodes
            strategy = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
                nodes[index % len(nodes)], soft=false_starts > 0
            )
        options = {"num_cpus": self._cpus or 0, "num_gpus": 0, "scheduling_strategy": strategy}
        member = ActorHandle(index, self._host.options(**options).remote(), false_starts)

        def arrive(place: tuple[str, str]) -> None:
            member.node, member.process = place
            self._on_ready(member)

        role = carrying.dumps(self._role_of(index))  # it may hold a schedule
        started = member.handle.start.remote(self._cluster.actor_config, role)
        self._await(member, started, arrive, is_work=False)
        return member

    def _await(
        self, member: ActorHandle, answer: Any, then: Callable[..., Any], is_work: bool
    ) -> None:
        answer.future().add_done_callback(
            lambda done: self._inbox.put(
                functools.partial(self._settle, member, done, then, is_work)
            )
        )

    def _settle(
        self, member: ActorHandle, future: Any, then: Callable[..., Any], is_work: bool
    ) -> None:
        if not self._is_current(member):
            return
        try:
            answer = future.result()
        except self._ray.exceptions.RayError as error:
            return self._replace(member, error)
        if isinstance(answer, Failure) and answer.is_mistake:
            raise DopaError(f"{self._label(member)}: {answer.text}")
        if isinstance(answer, Failure):
            raise WorkerError(f"{self._label(member)} raised an exception.\n\n{answer.text}")
        if is_work:
            member.false_starts = -1
        then(answer)

    def _replace(self, member: ActorHandle, error: Exception) -> None:
        self._ray.kill(member.handle)  # it may only be out of reach
        if member.false_starts + 1 >= _MOST_FALSE_STARTS:
            raise DopaError(
                f"{self._label(member)} died {_MOST_FALSE_STARTS} times in a row with no work "
                "done. Check that its node has dopa, the environment's packages and enough "
                f"memory, then run the same command again. Ray says:\n{error}"
            )
        self._on_loss(member, self._label(member))
        self.members[member.index] = self._start(member.index, member.false_starts + 1, member.node)

    def _is_current(self, member: ActorHandle) -> bool:
        return self.members[member.index] is member

    def _label(self, member: ActorHandle) -> str:
        return f"{self._title} {member.index} ({member.process})"
