"""Running a sweep's unfinished jobs, here or on a cluster, and saying how they end."""

import contextlib
import functools
import signal
import sys
from collections.abc import Callable, Generator
from pathlib import Path

from dopa.diagnosis.sight import why_no_accelerator
from dopa.distributed import tasks
from dopa.distributed.cluster import connected
from dopa.errors import DopaError
from dopa.machine import installation
from dopa.metrics.console import Console
from dopa.sweeps import local
from dopa.sweeps.job import Job

Endings = Generator[tuple[Job, str | None], None, None]


def run_all(
    base_dir: Path, jobs: list[Job], cpus: int, gpus: float | None, address: str | None
) -> None:
    say, failed = Console().say, []
    unfinished = [job for job in jobs if not job.is_finished]
    done = len(jobs) - len(unfinished)
    say(f"{len(jobs)} runs in {base_dir}, of which {done} had finished.")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    run = _here if address is None else functools.partial(_on_cluster, address)
    with contextlib.closing(run(base_dir, unfinished, cpus, gpus)) as endings:
        for job, problem in endings if unfinished else ():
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
    say(f"Finished. To compare the runs: python -m dopa.report {base_dir}")


def _here(base_dir: Path, jobs: list[Job], cpus: int, gpus_per_run: float | None) -> Endings:
    gpus_per_run = _settle_gpus(
        gpus_per_run, jobs, bool(installation.accelerator()), why_no_accelerator
    )
    slots = local.find_slots(cpus, gpus_per_run)
    _begin(base_dir, f"{min(len(slots), len(jobs))} at a time", cpus, gpus_per_run)
    yield from local.run(jobs, slots, gpus_per_run)


def _on_cluster(
    address: str, base_dir: Path, jobs: list[Job], cpus: int, gpus_per_run: float | None
) -> Endings:
    with connected(address) as cluster:
        if tasks.has_room(cluster, 0, 1):
            ask_a_node = functools.partial(tasks.ask, cluster, why_no_accelerator, gpus=1)
            gpus_per_run = _settle_gpus(gpus_per_run, jobs, True, ask_a_node)
        gpus_per_run = gpus_per_run or 0
        _begin(base_dir, f"on {len(cluster.live_nodes())} node(s)", cpus, gpus_per_run)
        if not tasks.has_room(cluster, cpus, gpus_per_run):  # but a cluster may grow
            Console().notice(
                "No node has that much, so the runs wait for one. Add one, or lower "
                "--cpus_per_run or --gpus_per_run."
            )
        calls = [functools.partial(job.run, gpus_per_run) for job in jobs]
        endings = tasks.run(cluster, calls, base_dir, cpus, gpus_per_run)
        with contextlib.closing(endings):
            yield from ((jobs[index], problem) for index, problem in endings)


def _settle_gpus(
    asked: float | None, jobs: list[Job], has_card: bool, find_problem: Callable[[], str | None]
) -> float:
    """A card that JAX cannot use would only limit how many runs go at once."""
    if asked == 0 or (asked is None and all(job.device == "cpu" for job in jobs)):
        return 0
    if not (problem := find_problem()):
        return asked or 1
    if asked:
        raise DopaError(f"--gpus_per_run is {asked:g}, but {problem}")
    if has_card:
        Console().notice(f"The runs are on the CPU, since {problem}")
    return 0


def _begin(base_dir: Path, where: str, cpus: int, gpus_per_run: float) -> None:
    try:
        base_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DopaError(
            f"Cannot use {base_dir} for the runs: {error.strerror}. Choose another --base_dir."
        ) from None
    Console().say(
        f"Training {where}, each run with {cpus} CPU(s) and {gpus_per_run:g} GPU(s). Its output "
        "is in its folder's train.log."
    )
