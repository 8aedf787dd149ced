"""Putting a SLURM job back in the queue, once a warning signal has made its run save."""

import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator

from dopa.errors import DopaError
from dopa.machine.signals import exit_at_once


@contextlib.contextmanager
def requeuing(is_wanted: bool) -> Iterator[None]:
    """Not after SIGTERM, which is also how scancel ends a job."""
    if not is_wanted:
        yield
        return
    if not ((job := os.environ.get("SLURM_JOB_ID")) and shutil.which("scontrol")):
        raise DopaError(
            "--requeue needs a SLURM job, with SLURM_JOB_ID set and scontrol on the PATH. Submit "
            "the command with sbatch, or leave the flag out."
        )
    # Until its loop begins, a run has nothing to save, and would be ended with no requeuing.
    before = {
        number: signal.signal(number, exit_at_once) for number in (signal.SIGUSR1, signal.SIGUSR2)
    }
    try:
        yield
    except SystemExit as ending:
        if ending.code in [128 + number for number in before]:
            _requeue(job)
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _requeue(job: str) -> None:
    """Each task of an array has a SLURM_JOB_ID of its own, but one shares the whole array's."""
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    print(f"Requeuing job {job}.", flush=True)
    result = subprocess.run(["scontrol", "requeue", job], capture_output=True, text=True)
    if result.returncode > 0:  # SLURM may already be ending the job's processes
        raise DopaError(
            f"SLURM did not requeue job {job}: {result.stderr.strip()}. The checkpoint is written, "
            "so submit the job again, with sbatch --requeue."
        )
