"""Trains every combination of settings, games and seeds, each in a folder of its own.

The same command again finishes what is unfinished.
"""

import argparse
import dataclasses

from dopa.command import (
    add_launcher_flags,
    add_requeue_flag,
    check_launcher_flags,
    create_parser,
    run_command,
)
from dopa.machine.slurm import requeuing


def main() -> None:
    parser = create_parser("sweep", __doc__)
    add_launcher_flags(parser)
    parser.add_argument(
        "--grid",
        action="append",
        nargs="+",
        default=[],
        metavar=("SETTING", "VALUE"),
        help="a setting and its values, as in --grid DQNAgent.gamma 0.9 0.99; repeat the flag for "
        "several",
    )
    parser.add_argument(
        "--games", nargs="+", default=[], metavar="GAME", help="Atari games or gymnasium ids"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[], metavar="SEED")
    parser.add_argument(
        "--separately",
        action="store_true",
        help="give each run its own process, even in a JAX environment",
    )
    parser.add_argument("--list", action="store_true", help="number the runs, and train none")
    parser.add_argument(
        "--array_task",
        type=int,
        metavar="N",
        help="train only the run of that number, as in --array_task=$SLURM_ARRAY_TASK_ID",
    )
    add_requeue_flag(parser)
    flags = parser.parse_args()
    check_launcher_flags(parser, flags)
    if flags.array_task is None and flags.requeue:
        parser.error("--requeue is for a job array. Give --array_task too.")
    if flags.array_task is not None and (flags.ray_address or flags.gpus_per_run is not None):
        parser.error("The scheduler places an --array_task. Drop --ray_address and --gpus_per_run.")
    with requeuing(flags.requeue):
        _sweep(flags)


def _sweep(flags: argparse.Namespace) -> None:
    from dopa import remote
    from dopa.sweeps import grid, running  # too slow to import for --help

    base_dir = remote.locate(flags.base_dir, writing=True)
    jobs = grid.plan(
        base_dir, flags.gin_files, flags.gin_bindings, flags.grid, flags.games, flags.seeds
    )
    if flags.list:
        print("\n".join(f"{index} {job.name}" for index, job in enumerate(jobs)))
    elif flags.array_task is not None:
        running.run_one(jobs, flags.array_task)
    else:
        resources = flags.cpus_per_run, flags.gpus_per_run, flags.ray_address
        if flags.separately:
            jobs = [dataclasses.replace(job, family="") for job in jobs]
        running.run_all(running.Launcher(base_dir, *resources), jobs)


if __name__ == "__main__":
    run_command(main)
