"""Finding runs, dopa's or Dopamine's, and reading them into one table."""

import itertools
import os
import re
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from dopa import remote
from dopa.analysis import dopa_runs
from dopa.analysis.table import RETURNS, UNKNOWN_PROTOCOL, describe_protocol, to_table
from dopa.compat import logs, published_curves
from dopa.errors import DopaError, did_you_mean

_Row = dict[str, Any]
_PARTS_OF_A_RUN = "checkpoints", "logs", "metrics", "pickle", "policies", "tensorboard"
_LOGS = re.compile(r"(.*/)?(run\.json|config\.gin|(fine_)?metrics\.jsonl|log_\d+|\w+\.pkl)")


def read_experiment(
    path: str | os.PathLike[str],
    *more_paths: str | os.PathLike[str],
    metrics: str | Sequence[str] = RETURNS,
    settings: bool = False,
    fine: bool = False,
) -> pd.DataFrame:
    """The training and evaluation returns of every run in these folders or files, at any depth.

    It reads dopa's runs, finished or live, and Dopamine's logs and compiled .pkl tables. Runs of
    one agent that differ in a setting other than their seed are labelled with that setting.

    Args:
        metrics: Other names in metrics.jsonl to read in place of the returns, or 'all'.
        settings: Adds a column for each setting in which dopa's runs differ.
        fine: Reads fine_metrics.jsonl, which `Runner.log_period` writes, in place of metrics.jsonl.
    """
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()

        def restored(text: str) -> str:
            return re.sub(rf"{re.escape(str(scratch))}/(\w+)/", r"\1://", text)

        try:
            rows, columns = _read([_fetch(x, scratch) for x in (path, *more_paths)], settings, fine)
            kept = list(rows) if metrics == "all" else _select(rows, metrics)
        except DopaError as error:
            raise DopaError(restored(error.message)) from None
    paths = {each: restored(each) for each in {row["path"] for row in kept}}
    return to_table([row | {"path": paths[row["path"]]} for row in kept], columns)


def _select(rows: Iterator[_Row], metrics: str | Sequence[str]) -> list[_Row]:
    """Drops other metrics as they come, since a log may hold dozens."""
    wanted = [metrics] if isinstance(metrics, str) else list(metrics)
    kept, known = [], set(RETURNS)
    for row in rows:
        known.add(row["metric"])
        if row["metric"] in wanted:
            kept.append(row)
    if unknown := [name for name in wanted if name not in known]:
        hint = did_you_mean(unknown[0], known) or f" There are: {', '.join(sorted(known))}."
        raise DopaError(f"No run has a value of the metric {unknown[0]!r}.{hint}")
    return kept


def _fetch(path: str | os.PathLike[str], scratch: Path) -> Path:
    """Of a folder in object storage, it fetches the logs alone."""
    if isinstance(location := remote.locate(path), Path):
        return location
    folder = scratch / location.scheme / location.path
    if names := location.names():
        folder.mkdir(parents=True, exist_ok=True)
        location.download(filter(_LOGS.fullmatch, names), folder)
    return folder


def _read(tops: list[Path], settings: bool, fine: bool) -> tuple[Iterator[_Row], list[str]]:
    """The rows, and the columns of settings."""
    found: dict[Path, None] = {}
    for top in tops:
        if not top.exists():
            raise DopaError(f"{top} does not exist. Give a run's folder, or a folder of runs.")
        if not (here := dict.fromkeys(run.resolve() for run in _find_runs(top))):
            raise DopaError(
                f"{top} holds no run: no run.json of dopa's, and no logs/log_N or <Game>.pkl of "
                "Dopamine's. Give a run's folder, or a folder of runs."
            )
        found |= here
    runs = [dopa_runs.open_run(each) for each in found if each.is_dir()]
    columns = dopa_runs.differing_settings(runs) if settings else []
    log = "fine_metrics.jsonl" if fine else "metrics.jsonl"
    if fine and (coarse := [each for each in found if not (each / log).exists()]):
        raise DopaError(
            f"{coarse[0]} has no {log}. Train it with Runner.log_period, or leave it out."
        )
    of_dopamine = (row for each in found if each.is_file() for row in _read_dopamine(each))
    return itertools.chain(dopa_runs.read_runs(runs, columns, log), of_dopamine), columns


def _find_runs(top: Path) -> Iterator[Path]:
    """dopa's runs as folders, and Dopamine's as files."""
    if top.is_file():
        yield top.parent if top.name in ("metrics.jsonl", "run.json") else top
        return
    seen = set()
    for name, children, file_names in os.walk(top, onerror=_warn_of, followlinks=True):
        folder = Path(name)
        children.sort()
        if folder.resolve() in seen:
            children.clear()
            continue
        seen.add(folder.resolve())
        yield from filter(logs.is_compiled_table, (folder / each for each in sorted(file_names)))
        if dopa_runs.is_run(folder):
            yield folder
        elif log := logs.newest_log(folder):
            yield log
        else:
            continue
        children[:] = [each for each in children if each not in _PARTS_OF_A_RUN]


def _warn_of(error: OSError) -> None:
    warnings.warn(f"{error.filename} is left out: {error.strerror}.", stacklevel=2)


def _read_dopamine(file: Path) -> list[_Row]:
    if file.suffix == ".pkl" and not logs.is_log(file):
        rows, protocol = logs.read_compiled_table(file), published_curves.ATARI_PROTOCOL
        shared = {"source": "dopamine_table", "protocol": describe_protocol(protocol)}
    else:
        rows, shared = logs.read_log(file), {"source": "dopamine_log", "protocol": UNKNOWN_PROTOCOL}
    return [row | shared | {"path": str(file)} for row in rows]
