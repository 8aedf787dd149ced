"""Running jobs, here or on a cluster, and saying how they end."""

import contextlib
import dataclasses
import functools
import math
import signal
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

from dopa import remote
from dopa.diagnosis.sight import why_no_accelerator
from dopa.distributed import tasks
from dopa.distributed.cluster import connected
from dopa.errors import DopaError
from dopa.machine import installation
from dopa.machine.signals import exit_at_once
from dopa.metrics.console import Console
from dopa.sweeps import local
from dopa.sweeps.groups import Apart, GroupJob, Queue
from dopa.sweeps.job import Job

Endings = Generator[tuple[Job, Any], None, None]
Jobs = Callable[[int], Iterator[Job]]  # given how many can run at once


@dataclasses.dataclass(frozen=True)
class Launcher:
    """Gives each job a process, with that many CPUs and GPUs."""

    base_dir: remote.Location
    cpus: int
    gpus: float | None
    ray_address: str | None

    def run(self, jobs: Jobs, count: int, wants_gpu: bool, lazily: bool) -> Endings:
        """Each job as it ends, with what went wrong.

        Args:
            lazily: A job is taken only once there is room, even on a cluster that might grow.
        """
        signal.signal(signal.SIGTERM, exit_at_once)
        asked = 0 if self.gpus is None and not wants_gpu else self.gpus
        if self.ray_address is not None:
            return self._on_cluster(self.ray_address, jobs, asked, lazily)
        return self._here(jobs, count, asked)

    def _here(self, jobs: Jobs, count: int, asked: float | None) -> Endings:
        gpus = _settle_gpus(asked, bool(installation.accelerator()), why_no_accelerator)
        slots = local.find_slots(self.cpus, gpus)
        self._begin(f"{min(len(slots), count)} at a time", gpus)
        yield from local.run(jobs(len(slots)), slots, gpus)

    def _on_cluster(self, address: str, jobs: Jobs, asked: float | None, lazily: bool) -> Endings:
        with connected(address) as cluster:
            gpus = asked or 0
            if tasks.count_room(cluster, 0, 1):
                ask_a_node = functools.partial(tasks.ask, cluster, why_no_accelerator, gpus=1)
                gpus = _settle_gpus(asked, True, ask_a_node)
            self._begin(f"on {len(cluster.live_nodes())} node(s)", gpus)
            if not (room := tasks.count_room(cluster, self.cpus, gpus)):  # but a cluster may grow
                Console().notice(
                    "No node has that much, so the runs wait for one. Add one, or lower "
                    "--cpus_per_run or --gpus_per_run."
                )
            # `map`, unlike a generator, asks again after the jobs have run out.
            calls = map(lambda job: (job, functools.partial(job.run, gpus)), jobs(max(room, 1)))  # noqa: C417
            shared = self.base_dir if isinstance(self.base_dir, Path) else None
            at_once = max(room, 1) if lazily else math.inf
            yield from tasks.run(cluster, calls, shared, (self.cpus, gpus), at_once)

    def _begin(self, where: str, gpus: float) -> None:
        create_folder(self.base_dir)
        Console().say(
            f"Training {where}, each run with {self.cpus} CPU(s) and {gpus:g} GPU(s). Its output "
            "is in its folder's train.log."
        )


def run_all(launcher: Launcher, jobs: list[Job]) -> None:
    say, failed, queue = Console().say, [], Queue()
    unfinished = [job for job in jobs if not job.is_finished]
    done = len(jobs) - len(unfinished)
    say(f"{len(jobs)} runs in {launcher.base_dir}, of which {done} had finished.")
    wants_gpu = any(job.device != "cpu" for job in unfinished)
    endings = launcher.run(functools.partial(queue.fill, jobs), len(unfinished), wants_gpu, False)
    with contextlib.closing(endings):
        for job, problem in _one_by_one(endings, queue) if unfinished else ():
            done += 1
            say(
                f"[{done}/{len(jobs)}] {job.name} {f'failed: {problem}' if problem else 'finished'}"
            )
            failed += [job] if problem else []
    if failed:
        raise DopaError(
            f"{len(failed)} of {len(jobs)} runs failed. The same command tries them again. Their "
            "logs:" + "".join(f"\n    {job.log}" for job in failed)
        )
    say(f"Finished. To compare the runs: python -m dopa.report {launcher.base_dir}")


def _one_by_one(endings: Endings, queue: Queue) -> Iterator[tuple[Job, str | None]]:
    """Each run's ending. Those of a group that cannot train together go back into the queue."""
    reasons = {""}
    for job, result in endings:
        members = job.members if isinstance(job, GroupJob) else (job,)
        if isinstance(result, Apart):
            queue.waiting.extend(members)
            if result.reason not in reasons:
                reasons.add(result.reason)
                Console().notice(
                    f"Some runs cannot share one program, so each gets its own: {result.reason}"
                )
        else:
            for each in members:
                yield each, result.get(each.name) if isinstance(result, dict) else result


def run_one(jobs: list[Job], index: int) -> None:
    """In this process, which a scheduler has given its cores and GPUs, and will send signals."""
    if not 0 <= index < len(jobs):
        raise DopaError(
            f"The sweep's runs are numbered 0 to {len(jobs) - 1}, so --array_task cannot be "
            f"{index}. Submit it with --array=0-{len(jobs) - 1}."
        )
    job = jobs[index]
    Console().say(f"Run {index} of 0 to {len(jobs) - 1}: {job.name}")
    if job.is_finished:
        return Console().say("It has already finished.")
    job.train()


def create_folder(base_dir: remote.Location) -> Path:
    try:
        (folder := remote.working_folder(base_dir)).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DopaError(
            f"Cannot use {base_dir} for the runs: {error.strerror}. Choose another --base_dir."
        ) from None
    return folder


def _settle_gpus(
    asked: float | None, has_card: bool, find_problem: Callable[[], str | None]
) -> float:
    """A card that JAX cannot use would only limit how many runs go at once."""
    if asked == 0:
        return 0
    if not (problem := find_problem()):
        return asked or 1
    if asked:
        raise DopaError(f"--gpus_per_run is {asked:g}, but {problem}")
    if has_card:
        Console().notice(f"The runs are on the CPU, since {problem}")
    return 0
