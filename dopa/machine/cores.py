"""The cores that this process may use, and the control groups that limit it."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUP_ROOT, CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def allowed() -> list[int]:
    process = psutil.Process()
    has_affinity = hasattr(process, "cpu_affinity")  # macOS has none
    return process.cpu_affinity() if has_affinity else list(range(os.cpu_count() or 1))


def usable(root: Path = CGROUP_ROOT, membership: Path = CGROUP_MEMBERSHIP) -> int:
    """How many can be busy at once. Docker and Kubernetes show all cores, and ration their time."""
    limits = [len(allowed())]
    for folder, version in control_groups("cpu", root, membership):
        names = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(int, " ".join((folder / x).read_text() for x in names).split())
            limits += [math.ceil(quota / period)] if quota > 0 else []
    return min(limits)


def workers_for(num_envs: int) -> int:
    """The fewest with which a step is as quick as the cores allow. A lone one gains nothing."""
    count = math.ceil(num_envs / math.ceil(num_envs / usable()))
    return count if count > 1 else 0


def control_groups(controller: str, root: Path, membership: Path) -> Iterator[tuple[Path, int]]:
    """The folder and version of each group around this process."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for each in group, *group.parents:
            if not controllers:
                yield root / each, 2
            elif controller in controllers.split(","):
                yield root / controller / each, 1
