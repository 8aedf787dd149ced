"""Refusing what cannot fit, at the start rather than hours in."""

import contextlib
import math
from pathlib import Path
from typing import Any

import jax
import psutil

from dopa.errors import DopaError, TooLargeError
from dopa.machine import cores, gpus
from dopa.types import Tree

WORKING_SPACE = 0.5e9  # bytes, for compiling, batches and checkpoints
_SMALLEST_PROCESS = 30e6
_CGROUP_NAMES = {1: ("memory.limit_in_bytes", "total_rss"), 2: ("memory.max", "anon")}


def check_array_fits(what: str, needed: int, shape: tuple[int, ...], device: Any) -> None:
    if needed > WORKING_SPACE and needed > (free := free_bytes(device))[0]:
        raise TooLargeError(
            f"{what} needs {needed / 1e9:,.2f} GB, but {free[0] / 1e9:,.2f} GB of {free[1]} is "
            "free.",
            shape,
        )


def check_processes_fit(setting: str, count: int) -> None:
    free, where = free_host_bytes()
    if count * _SMALLEST_PROCESS > free:
        raise DopaError(
            f"{setting} is {count:,}, and so many processes do not fit in the {free / 1e9:,.2f} GB "
            f"of {where} that is free. Lower it."
        )


def num_bytes(tree: Tree) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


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
