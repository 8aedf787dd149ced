"""Putting a sweep's runs into groups that each train as one fused program, where they can."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dopa import files
from dopa.config.bindings import SEED, Bindings, Key
from dopa.errors import DopaError
from dopa.sweeps.job import Job

_NEVER_FUSED = "create_atari_environment", "create_two_player_environment"


class Apart(NamedTuple):
    """The group's runs must train one at a time."""

    reason: str  # '' where nobody would expect otherwise


def find_families(configs: Sequence[Bindings]) -> list[str]:
    """Configs get the same text if they differ only in their seeds and their floats."""
    floats = {key for each in configs for key in each if _may_be_traced(key, each.get(key))}

    def family(bindings: Bindings) -> str:
        values = {key: bindings.get(key) for key in bindings if key != SEED}
        if any(name in repr(values) for name in _NEVER_FUSED):
            return ""
        masked = {
            key: None if key in floats and type(value) in (int, float) else [value]
            for key, value in values.items()
        }
        return files.checksum(repr(masked).encode())

    return list(map(family, configs))


def _may_be_traced(key: Key, value: Any) -> bool:
    """A count is never a float here, even if it was written as 1e6."""
    return type(value) is float and key.selector not in ("dopa.Runner", "dopa.Checkpointer")


@dataclasses.dataclass(frozen=True)
class GroupJob(Job):
    """It goes by its first member's name, and writes that one's log."""

    members: tuple[Job, ...] = ()

    def train(self) -> dict[str, str] | Apart:
        """What went wrong, by a member's name."""
        from dopa.runner.group import RunnerGroup

        group = None
        try:
            group = RunnerGroup({each.name: each.create_runner() for each in self.members})
            group.run_experiment()
        except Exception as error:
            if group and group.has_started:
                raise
            return Apart(_reason(error))
        for each in self.members:
            if each.log != self.log:
                with each.log.open("a", encoding="utf-8") as log:
                    print(f"This run trained with others. Their output is in {self.log}", file=log)
            if each.name not in group.problems:
                each.mark_finished()
        return group.problems


class Queue(Iterator[Job]):
    """The unfinished jobs, in groups. It may have more to give after it has run out."""

    def __init__(self) -> None:
        self.waiting: collections.deque[Job] = collections.deque()

    def fill(self, jobs: Sequence[Job], room: int) -> "Queue":
        """`room` processes run at once. A family is split among them, so that none is idle."""
        families = collections.defaultdict(list)
        for job in jobs:
            families[job.family or job.name].append(job)
        size, groups = math.ceil(len(jobs) / room), {}
        for family in families.values():
            each = math.ceil(len(family) / math.ceil(len(family) / size))
            # Finished runs count here, so that a resumed group is as it was, and rounds alike.
            for start in range(0, len(family), each):
                if left := [job for job in family[start : start + each] if not job.is_finished]:
                    groups[left[0].name] = _grouped(left)
        self.waiting.extend(groups[job.name] for job in jobs if job.name in groups)
        return self

    def __next__(self) -> Job:
        if not self.waiting:
            raise StopIteration
        return self.waiting.popleft()


def _reason(error: Exception) -> str:
    from jax.errors import JAXTypeError  # a job imports JAX only once it has its devices

    if isinstance(error, DopaError):
        return error.message
    if isinstance(error, JAXTypeError):
        return "the agent's code reads a swept number in Python, as an `if` does."
    return f"{error!r:.200}"


def _grouped(jobs: list[Job]) -> Job:
    return GroupJob(**vars(jobs[0]), members=tuple(jobs)) if len(jobs) > 1 else jobs[0]
