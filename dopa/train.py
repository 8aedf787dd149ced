"""Trains an agent, or resumes the run that is already in --base_dir."""

import argparse
import gc

import dopa
from dopa.command import add_gin_flags, add_ray_flag, add_requeue_flag, create_parser, run_command
from dopa.machine.slurm import requeuing


def main() -> None:
    parser = create_parser("train", __doc__)
    parser.add_argument(
        "--base_dir", required=True, metavar="DIR", help="the run's folder; gs:// or s3:// too"
    )
    add_gin_flags(parser)
    parser.add_argument(
        "--allow_config_change",
        action="store_true",
        help="resume even though settings that affect the results have changed",
    )
    parser.add_argument(
        "--profile",
        action="store_true",
        help="print where the time went, and write a JAX trace in DIR/profile",
    )
    parser.add_argument("--quiet", action="store_true", help="print nothing but notes and errors")
    add_ray_flag(parser, "Runner.num_actors run on this machine")
    add_requeue_flag(parser)
    flags = parser.parse_args()
    if not flags.base_dir:
        parser.error("--base_dir is empty. Name a folder for the run.")
    with requeuing(flags.requeue):
        _train(flags)


def _train(flags: argparse.Namespace) -> None:
    gc.disable()  # imports make a million objects that never become garbage
    dopa.configure(flags.gin_files, flags.gin_bindings)
    gc.freeze()
    gc.enable()
    runner = dopa.Runner(
        flags.base_dir,
        allow_config_change=flags.allow_config_change,
        profile=flags.profile,
        ray_address=flags.ray_address,
        quiet=flags.quiet,
    )
    runner.run_experiment()


if __name__ == "__main__":
    run_command(main)
