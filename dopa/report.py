"""Compares runs with each other and with the published baselines, in a page, figures and tables."""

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
    parser.add_argument(
        "--metric",
        action="append",
        metavar="NAME",
        help="a name in metrics.jsonl to show in place of the returns; repeat the flag for several",
    )
    parser.add_argument(
        "--format",
        action="append",
        choices=["pdf", "svg", "png"],
        default=[],
        help="also writes the figures in this format; they are always written as PNG",
    )
    parser.add_argument(
        "--label",
        action="append",
        nargs=2,
        default=[],
        metavar=("OLD", "NEW"),
        help="shows an agent under another name",
    )
    flags = parser.parse_args()
    from dopa.analysis.comparison import Comparison  # too slow to import for --help
    from dopa.analysis.page import Page
    from dopa.analysis.table import RETURNS

    sources = [name for name in flags.baselines or ["legacy"] if name != "none"]
    runs = dopa.read_experiment(*flags.folders, metrics=flags.metric or RETURNS)
    comparison = Comparison(runs, sources, flags.data_dir, flags.label)
    path = Page(comparison, flags.format).write(Path(flags.output_dir).expanduser().absolute())
    for warning in comparison.warnings:
        print(f"Warning: {warning}")
    print(f"The report is {path}")


if __name__ == "__main__":
    run_command(main)
