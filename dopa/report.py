"""Compares runs with each other and with the published baselines, in one HTML page and PNGs."""

from pathlib import Path

import dopa
from dopa.command import create_parser, run_command


def main() -> None:
    parser = create_parser("report", __doc__)
    parser.add_argument("folders", nargs="+", metavar="DIR", help="a run, or a folder of runs")
    parser.add_argument("--output_dir", default="report", metavar="DIR", help="default: report")
    parser.add_argument(
        "--baselines",
        action="append",
        choices=["legacy", "cnn", "impala", "dopa", "none"],
        help="the set of Dopamine's Atari curves (default legacy), or dopa's own; repeat the flag "
        "for several",
    )
    parser.add_argument(
        "--data_dir", metavar="DIR", help="holds the published curves, in place of a download"
    )
    flags = parser.parse_args()
    from dopa.analysis.comparison import Comparison  # too slow to import for --help
    from dopa.analysis.page import Page

    sources = [name for name in flags.baselines or ["legacy"] if name != "none"]
    comparison = Comparison(dopa.read_experiment(*flags.folders), sources, flags.data_dir)
    path = Page(comparison).write(Path(flags.output_dir).expanduser().absolute())
    for warning in comparison.warnings:
        print(f"Warning: {warning}")
    print(f"The report is {path}")


if __name__ == "__main__":
    run_command(main)
