"""Trains every combination of settings, games and seeds, each in a folder of its own.

The same command again finishes what is unfinished.
"""

from dopa import files
from dopa.command import add_gin_flags, add_ray_flag, create_parser, run_command


def main() -> None:
    parser = create_parser("sweep", __doc__)
    parser.add_argument("--base_dir", required=True, metavar="DIR", help="holds the runs' folders")
    add_gin_flags(parser)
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
    parser.add_argument("--cpus_per_run", type=int, default=1, metavar="N", help="default: 1")
    parser.add_argument(
        "--gpus_per_run",
        type=float,
        metavar="N",
        help="a whole number, or a share of one such as 0.25; by default 1 if JAX can use one",
    )
    add_ray_flag(parser, "the runs are processes on this machine")
    flags = parser.parse_args()
    if not flags.base_dir:
        parser.error("--base_dir is empty. Name a folder for the runs.")
    if flags.cpus_per_run < 1:
        parser.error("--cpus_per_run must be 1 or more.")
    gpus = flags.gpus_per_run or 0.0
    if not (0 <= gpus <= 1 or (gpus > 1 and gpus.is_integer())):
        parser.error("--gpus_per_run must be a whole number, or a share from 0 to 1.")
    from dopa.sweeps import grid, running  # too slow to import for --help

    base_dir = files.local_folder(flags.base_dir)
    jobs = grid.plan(
        base_dir, flags.gin_files, flags.gin_bindings, flags.grid, flags.games, flags.seeds
    )
    running.run_all(base_dir, jobs, flags.cpus_per_run, flags.gpus_per_run, flags.ray_address)


if __name__ == "__main__":
    run_command(main)
