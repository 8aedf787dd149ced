"""Searches for good settings with Optuna, and writes the best as a gin file.

The same command again goes on with the study, and with any trial that was cut short.
"""

from dopa.command import add_launcher_flags, check_launcher_flags, create_parser, run_command
from dopa.errors import require_extra

_RANGES = {
    "uniform": "numbers, as in --uniform DQNAgent.gamma 0.9 0.999",
    "log_uniform": "numbers on a logarithmic scale, for learning rates and the like",
    "integers": "whole numbers, both ends included",
}


def main() -> None:
    parser = create_parser("tune", __doc__)
    add_launcher_flags(parser)
    for kind, words in _RANGES.items():
        parser.add_argument(
            f"--{kind}",
            action="append",
            nargs=3,
            default=[],
            metavar=("SETTING", "LOW", "HIGH"),
            help=f"a range of {words}; repeat the flag for several",
        )
    parser.add_argument(
        "--choice",
        action="append",
        nargs="+",
        default=[],
        metavar=("SETTING", "VALUE"),
        help="a setting and its values, each as gin would have it",
    )
    parser.add_argument("--trials", type=int, default=20, metavar="N", help="in all (default 20)")
    parser.add_argument(
        "--seeds_per_trial", type=int, default=1, metavar="N", help="a trial's score is their mean"
    )
    parser.add_argument(
        "--first_seed",
        type=int,
        default=100,
        metavar="SEED",
        help="default 100, which keeps the seeds that you report apart",
    )
    parser.add_argument(
        "--metric",
        metavar="NAME",
        help="a name in metrics.jsonl, whose last value is the score; by default the evaluation "
        "return, or without evaluation the training return",
    )
    parser.add_argument("--better", choices=["higher", "lower"], default="higher")
    parser.add_argument(
        "--prune_after",
        type=float,
        default=0.25,
        metavar="SHARE",
        help="past this share of its iterations, a trial stops if it is behind the median "
        "(default 0.25); 1 never stops any",
    )
    flags = parser.parse_args()
    check_launcher_flags(parser, flags)
    if min(flags.trials, flags.seeds_per_trial) < 1:
        parser.error("--trials and --seeds_per_trial must be 1 or more.")
    if not 0 <= flags.prune_after <= 1:
        parser.error("--prune_after must be a share from 0 to 1.")
    require_extra("optuna", "dopa.tune", "tune", "optuna")
    from dopa import remote
    from dopa.config import statements
    from dopa.sweeps import running, search_space, study  # too slow to import for --help

    space = search_space.parse({kind: getattr(flags, kind) for kind in (*_RANGES, "choice")})
    seeds = [f"Runner.seed = {flags.first_seed}", f"Runner.num_seeds = {flags.seeds_per_trial}"]
    config = statements.read(flags.gin_files, [*flags.gin_bindings, *seeds])
    base_dir = remote.locate(flags.base_dir, writing=True)
    launcher = running.Launcher(base_dir, flags.cpus_per_run, flags.gpus_per_run, flags.ray_address)
    goal = study.Goal(flags.metric, flags.better, flags.prune_after)
    search = study.Search(launcher, config, space, goal)
    search.run(flags.trials)
    search.write_best(flags.gin_files, flags.gin_bindings)


if __name__ == "__main__":
    run_command(main)
