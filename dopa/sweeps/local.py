"""A sweep's runs as processes on this machine, each on cores and GPUs of its own."""

import contextlib
import math
import multiprocessing
import multiprocessing.connection
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

import psutil

from dopa.errors import DopaError
from dopa.machine import cores, gpus
from dopa.sweeps.job import Job

Slot = tuple[list[int], list[str]]  # cores and GPUs


def find_slots(cpus_per_run: int, gpus_per_run: float) -> list[Slot]:
    core_sets = _share(cores.allowed(), cpus_per_run, "--cpus_per_run")
    if not gpus_per_run:
        return [(each, []) for each in core_sets]
    cards = gpus.visible() or ["0"]  # any other kind of accelerator counts as one
    gpu_sets = _share(cards, math.ceil(gpus_per_run), "--gpus_per_run")
    return list(zip(core_sets, gpu_sets * max(int(1 / gpus_per_run), 1), strict=False))


def run(jobs: Iterator[Job], slots: list[Slot], gpus: float) -> Iterator[tuple[Job, Any]]:
    """Each job as it ends, with what went wrong. Closing it stops the rest, at a checkpoint.

    It takes a job only once there is room for it.
    """
    context = multiprocessing.get_context("spawn")
    free = slots[::-1]
    running: dict[Any, tuple[Job, Slot, Any]] = {}  # by connection
    try:
        while True:
            while free and (job := next(jobs, None)):
                slot, (ours, theirs) = free.pop(), context.Pipe()
                process = context.Process(target=_serve, args=(job, slot, gpus, theirs))
                with theirs:
                    process.start()
                running[ours] = job, slot, process
            if not running:
                return
            connection: Any
            for connection in multiprocessing.connection.wait(list(running)):
                job, slot, process = running.pop(connection)
                try:
                    problem = connection.recv()
                except EOFError:
                    process.join()
                    problem = f"Its process ended with status {process.exitcode}."
                process.join()
                free.append(slot)
                yield job, problem
    finally:
        for connection in running:
            connection.close()
        for *_, process in running.values():
            process.join()


def _share(units: list[Any], each: int, flag: str) -> list[list[Any]]:
    if each > len(units):
        raise DopaError(f"{flag} asks for {each}, but this machine has {len(units)}. Lower it.")
    return [units[start : start + each] for start in range(0, len(units) - each + 1, each)]


def _serve(job: Job, slot: Slot, gpus: float, connection: Any) -> None:
    def stop_with_the_sweep() -> None:
        with contextlib.suppress(EOFError, OSError):
            connection.recv()
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=stop_with_the_sweep, daemon=True).start()
    with contextlib.suppress(AttributeError):  # macOS has no such call
        psutil.Process().cpu_affinity(slot[0])
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(slot[1])
    with contextlib.suppress(KeyboardInterrupt, ConnectionError):
        connection.send(job.run(gpus))
