"""What dopa's commands share: some flags, and a message in place of a mistake's traceback."""

import argparse
import signal
import sys
from collections.abc import Callable

from dopa.errors import DopaError


def create_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    prog = f"python -m dopa.{command}"
    return argparse.ArgumentParser(prog, description=description, allow_abbrev=False)


def add_gin_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gin_files",
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="a path, or the name of one of dopa's configs such as dqn_cartpole.gin; repeat the "
        "flag or use commas for several, of which later ones win",
    )
    parser.add_argument(
        "--gin_bindings",
        action="extend",
        nargs="+",
        default=[],
        metavar="BINDING",
        help="a line such as Runner.seed=1, which overrides the files; repeat the flag for several",
    )


def add_ray_flag(parser: argparse.ArgumentParser, without: str) -> None:
    parser.add_argument(
        "--ray_address",
        metavar="HOST:PORT",
        help=f"the head of a Ray cluster that this machine has joined; without it, {without}",
    )


def add_launcher_flags(parser: argparse.ArgumentParser) -> None:
    """For a command that starts many runs. `check_launcher_flags` checks them."""
    parser.add_argument(
        "--base_dir",
        required=True,
        metavar="DIR",
        help="holds the runs' folders; gs:// or s3:// too",
    )
    add_gin_flags(parser)
    parser.add_argument("--cpus_per_run", type=int, default=1, metavar="N", help="default: 1")
    parser.add_argument(
        "--gpus_per_run",
        type=float,
        metavar="N",
        help="a whole number, or a share of one such as 0.25; by default 1 if JAX can use one",
    )
    add_ray_flag(parser, "the runs are processes on this machine")


def check_launcher_flags(parser: argparse.ArgumentParser, flags: argparse.Namespace) -> None:
    if not flags.base_dir:
        parser.error("--base_dir is empty. Name a folder for the runs.")
    if flags.cpus_per_run < 1:
        parser.error("--cpus_per_run must be 1 or more.")
    gpus = flags.gpus_per_run or 0.0
    if not (0 <= gpus <= 1 or (gpus > 1 and gpus.is_integer())):
        parser.error("--gpus_per_run must be a whole number, or a share from 0 to 1.")


def add_requeue_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--requeue",
        action="store_true",
        help="in a SLURM job: after SIGUSR1 or SIGUSR2 and its checkpoint, requeue the job",
    )


def add_policy_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint",
        required=True,
        metavar="PATH",
        help="a run or policy folder, a zipped one or its address, a checkpoint of Dopamine's, or "
        "a published one such as dopa:pong, hf://owner/name or dopamine:rainbow/qbert/1",
    )
    add_allow_imports_flag(parser)


def add_allow_imports_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow_imports",
        action="store_true",
        help="import the modules that the policy names, which runs their code",
    )


def run_command(main: Callable[[], None]) -> None:
    try:
        main()
    except DopaError as error:
        sys.exit(f"Error: {error.message}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
