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
