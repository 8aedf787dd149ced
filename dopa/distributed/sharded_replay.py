"""The learner's side of Ape-X's replay: which shard stores what, and the batches on their way."""

import collections
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dopa.distributed.cluster import Cluster
from dopa.distributed.pool import ActorHandle, ActorPool, Inbox
from dopa.distributed.shard import Drawn, RolloutSegment, Shard
from dopa.replay.buffer import ReplayState, StoredTimestep
from dopa.replay.ring import RemoteRing
from dopa.replay.segments import SegmentReplay
from dopa.runtime import counts
from dopa.types import Array


@dataclasses.dataclass
class _Ledger:
    """What the learner knows of one shard."""

    first_position: int = 0
    successors_position: int = 0  # a whole turn past any checkpoint's, so the next rewrites it all
    total_priority: float = 0.0
    adding: int = 0  # calls not yet answered, as is the next
    drawing: int = 0


@dataclasses.dataclass
class _ShardRing(RemoteRing):
    ask: Callable[..., Any]
    position: int
    length: int
    num_bytes: int

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.ask("on_ring", function, *arguments)


class ShardedReplay:
    """Shards are drawn from by their total priorities, so a transition's chance is as in one."""

    def __init__(
        self,
        cluster: Cluster,
        inbox: Inbox,
        replay: SegmentReplay,
        example: StoredTimestep,
        *,
        num_shards: int,
        updates_per_fetch: int,
        on_loss: Callable[[ActorHandle, str], None],
    ) -> None:
        self._ledgers = [_Ledger() for _ in range(num_shards)]
        self._on_loss = on_loss
        self.ready: collections.deque[tuple[ActorHandle, Drawn]] = collections.deque()

        def role_of(index: int) -> Callable[[], Shard]:
            position = self._ledgers[index].first_position
            return functools.partial(Shard, replay, example, position, updates_per_fetch)

        self._shards = ActorPool(
            cluster,
            inbox,
            "Replay shard",
            role_of,
            on_ready=lambda _: None,
            on_loss=self._lose,
            cpus=None,  # or a checkpoint could wait for ever, for room for a replacement
        )
        self._shards.start(num_shards)
        self.close = self._shards.close

    @property
    def is_empty(self) -> bool:
        return not any(ledger.total_priority for ledger in self._ledgers)

    @property
    def adding(self) -> int:
        return sum(ledger.adding for ledger in self._ledgers)

    @property
    def fetches(self) -> int:
        return len(self.ready) + sum(ledger.drawing for ledger in self._ledgers)

    def add(self, actor: int, segment: RolloutSegment) -> None:
        """An actor keeps to one shard, which remembers the end of its last rollout."""
        shard = self._shards.members[actor % len(self._ledgers)]
        ledger = self._ledgers[shard.index]

        def added(total: float | None) -> None:
            ledger.adding -= 1
            ledger.total_priority = total or ledger.total_priority

        ledger.adding += 1
        self._shards.call(shard, "add", actor, segment, then=added)

    def fetch(self, key_index: np.ndarray, first_update: int) -> None:
        totals = np.array([ledger.total_priority for ledger in self._ledgers])
        index = np.random.default_rng(key_index).choice(len(totals), p=totals / totals.sum())
        shard, ledger = self._shards.members[index], self._ledgers[index]

        def arrive(drawn: Drawn | None) -> None:
            ledger.drawing -= 1
            if drawn:
                self.ready.append((shard, drawn))
            else:
                ledger.total_priority = 0.0

        ledger.drawing += 1
        self._shards.call(shard, "draw", key_index, counts.shortest(first_update), then=arrive)

    def set_priorities(self, shard: ActorHandle, drawn: Drawn, priorities: Array) -> None:
        self._shards.call(
            shard,
            "set_priorities",
            drawn.batches.slot.flatten(),
            np.array(priorities).ravel(),
            drawn.cursor,
            then=functools.partial(setattr, self._ledgers[shard.index], "total_priority"),
        )

    def get_state(self) -> list[ReplayState]:
        """It holds until the next call that changes a shard."""
        states = []
        for shard, ledger in zip(self._shards.members, self._ledgers, strict=True):
            ask = functools.partial(self._shards.ask, shard)
            position, length, num_bytes, priorities = ask("describe")
            ledger.successors_position = position + length
            ring: Any = _ShardRing(ask, position, length, num_bytes)
            states.append(ReplayState(ring, priorities))
        return states

    def set_state(self, states: list[ReplayState]) -> None:
        """The checkpoint has filled the rings already."""
        for shard, ledger, state in zip(self._shards.members, self._ledgers, states, strict=True):
            priorities = jax.device_get(state.priorities)
            ledger.total_priority = self._shards.ask(shard, "replace_priorities", priorities)
        self.get_state()  # for the positions

    def _lose(self, shard: ActorHandle, label: str) -> None:
        position = self._ledgers[shard.index].successors_position
        self._ledgers[shard.index] = _Ledger(position, position)
        self._on_loss(shard, label)
