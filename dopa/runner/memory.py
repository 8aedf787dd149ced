"""Refusing a replay that cannot fit, at the start rather than hours in."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import psutil

from dopa import cores, gpus
from dopa.errors import DopaError
from dopa.replay.ring import is_ring
from dopa.types import Tree

_WORKING_SPACE = 0.5e9  # bytes, for compiling, batches and checkpoints
_CGROUP_NAMES = {1: ("memory.limit_in_bytes", "total_rss"), 2: ("memory.max", "anon")}


class ReplayTooLargeError(DopaError):
    def __init__(self, shortage: str, remedy: str) -> None:
        super().__init__(f"{shortage} {remedy}")
        self.shortage = shortage


def check_state_fits(state_shapes: Tree, devices: Sequence[Any], copies: int = 1) -> None:
    """Each of the devices holds all of it."""
    rings = [node for node in jax.tree.leaves(state_shapes, is_ring) if is_ring(node)]
    replay_bytes = copies * sum(ring.num_bytes for ring in rings)
    all_bytes = copies * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state_shapes))
    free, where = min(map(free_bytes, devices))
    is_free = f"{free / 1e9:,.2f} GB of {where} is free."
    if (agent_bytes := all_bytes - replay_bytes) > free:
        raise DopaError(
            f"The agent's weights and optimiser need {agent_bytes / 1e9:,.2f} GB, but {is_free} "
            "Stop what else uses it, or make the network smaller."
        )
    room = max(free - 3 * agent_bytes - min(_WORKING_SPACE, free / 2), 0)
    if replay_bytes <= room:
        return
    capacity = int(0.95 * room / replay_bytes * rings[0].length * rings[0].num_lanes)
    rounded = int(str(capacity)[:2].ljust(len(str(capacity)), "0"))
    shortage = f"The replay needs {replay_bytes / 1e9:,.2f} GB, but {is_free}"
    raise ReplayTooLargeError(shortage, f"ReplayBuffer.max_capacity = {rounded} would fit.")


def free_container_bytes(
    root: Path = cores.CGROUP_ROOT, membership: Path = cores.CGROUP_MEMBERSHIP
) -> int | None:
    """What the tightest control group around this process leaves it, as under Docker or Slurm."""
    rooms = []
    for folder, version in cores.control_groups("memory", root, membership):
        limit_name, in_use_name = _CGROUP_NAMES[version]
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            limit = int((folder / limit_name).read_text())
            usage = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            rooms.append(limit - int(usage.get(in_use_name, 0)))  # cached files give way
    return min(rooms, default=None)


def free_bytes(device: Any) -> tuple[int, str]:
    """What this process can still get there, and words for the tightest limit."""
    stats = device.memory_stats() if device.platform != "cpu" else None
    if stats and "bytes_limit" in stats:
        in_use, memory = stats["bytes_in_use"], f"the {device.device_kind}'s memory"
        limits = [(stats["bytes_limit"] - in_use, memory)]
        # JAX's limit is a share of the whole card. Its pool is what it has really been given.
        if (unheld := gpus.free_bytes(device.local_hardware_id, device.device_kind)) is not None:
            in_pool = max(stats.get("pool_bytes", 0) - in_use, 0)
            limits.append((unheld + in_pool, f"{memory}, which other processes use too,"))
        return min(limits)
    return free_host_bytes()


def free_host_bytes() -> tuple[int, str]:
    limits = [(psutil.virtual_memory().available, "memory")]
    if (in_container := free_container_bytes()) is not None:
        limits.append((in_container, "this container's memory limit"))
    if hasattr(psutil, "RLIMIT_AS") and (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append((limit - psutil.Process().memory_info().vms, "this process's `ulimit -v`"))
    return min(limits)
