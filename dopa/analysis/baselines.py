"""Published learning curves, and the human and random scores."""

import csv
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from dopa import downloads, files
from dopa.analysis import own_curves
from dopa.analysis.table import TRAINING, describe_protocol, to_table
from dopa.compat import published_curves
from dopa.envs.atari_names import display_name, find_rom
from dopa.errors import DopaError, did_you_mean


def load_baselines(
    game: str,
    data_dir: str | os.PathLike[str] | None = None,
    *,
    sources: str | Iterable[str] | None = None,
) -> pd.DataFrame:
    """dopa's own learning curves for an environment, and the training returns Dopamine published.

    Args:
        game: Such as 'CartPole-v1', 'Pong', 'space_invaders' or 'HalfCheetah'.
        data_dir: Holds Dopamine's files, at any depth; by default $DOPA_BASELINES_DIR. Without
            either, they are downloaded once and cached. dopa's own need no download.
        sources: Some of 'dopa', 'legacy', 'cnn', 'impala' and 'mujoco'; by default all that the
            game has.
    """
    own, names = own_curves.read(game), {}
    try:
        game = published_name(game)
        names = published_curves.files_of(game)
    except DopaError as error:
        if not own:
            ours = ", ".join(own_curves.games())
            raise DopaError(f"{error.message}\ndopa has its own for {ours}.") from None
    known = [own_curves.SOURCE] * bool(own) + list(names)
    wanted = known if sources is None else [sources] if isinstance(sources, str) else list(sources)
    if not wanted or not set(known) >= set(wanted):
        raise DopaError(f"The sources for {game} are {', '.join(known)}, not {wanted}.")
    tables = [to_table(own)] if own_curves.SOURCE in wanted else []
    try:
        if names := {source: name for source, name in names.items() if source in wanted}:
            tables += _read_published(game, names, data_dir)
    except downloads.DownloadError as error:
        if sources is not None or not tables:
            raise
        warnings.warn(f"Only dopa's own curves are here. {error.message}", stacklevel=2)
    return to_table(pd.concat(tables))


def _read_published(
    game: str, names: dict[str, str], data_dir: str | os.PathLike[str] | None
) -> list[pd.DataFrame]:
    folder = data_dir or os.environ.get("DOPA_BASELINES_DIR")
    paths = _find(names, Path(folder).expanduser()) if folder else _download(names)
    is_mujoco = game in published_curves.MUJOCO_TASKS
    protocol = published_curves.MUJOCO_PROTOCOL if is_mujoco else published_curves.ATARI_PROTOCOL
    shared = {"game": game, "metric": TRAINING, "protocol": describe_protocol(protocol)}
    tables = []
    for source, path in paths.items():
        points = pd.DataFrame(
            published_curves.read_points(path), columns=published_curves.Point._fields
        )
        steps = (points.iteration + 1) * published_curves.STEPS_PER_ITERATION[source]
        tables.append(points.assign(env_steps=steps, source=source, path=str(path), **shared))
    return tables


def published_name(game: str) -> str:
    """The game as its curves are labelled; refused if there are none."""
    tasks = {task.lower(): task for task in published_curves.MUJOCO_TASKS}
    if task := tasks.get(re.sub(r"-v\d+$|[\s_]", "", game.lower())):
        return task
    try:
        name = display_name(find_rom(game))
    except DopaError as error:
        raise DopaError(
            f"Dopamine has curves for 60 Atari games and {', '.join(tasks.values())}."
            f"{did_you_mean(game, tasks.values()) or ' ' + error.message}"
        ) from None
    published_curves.check_is_published(name)
    return name


def reference_scores() -> dict[str, tuple[float, float]]:
    """Random and human scores, by the game's name in lower case."""
    text = (files.shipped("baselines_data") / "atari_reference_scores.csv").read_text()
    rows = csv.DictReader(text.splitlines())
    return {row["game"]: (float(row["random"]), float(row["human"])) for row in rows}


def _find(names: dict[str, str], folder: Path) -> dict[str, Path]:
    found = {source: published_curves.find_in(folder, name) for source, name in names.items()}
    if missing := [names[source] for source, path in found.items() if path is None]:
        problem = f"{folder} lacks these files. Download them into it:{_addresses(missing)}"
        if len(missing) == len(names):
            raise DopaError(problem)
        warnings.warn(f"Some curves are left out: {problem}", stacklevel=4)
    return {source: path for source, path in found.items() if path}


def _download(names: dict[str, str]) -> dict[str, Path]:
    try:
        return {source: published_curves.fetch(name) for source, name in names.items()}
    except downloads.DownloadError as error:
        raise downloads.DownloadError(
            f"{error.message}\nDownload these files elsewhere, put them in any folder, and name it "
            f"as data_dir or in $DOPA_BASELINES_DIR:{_addresses(names.values())}"
        ) from None


def _addresses(names: Iterable[str]) -> str:
    return "".join(f"\n    {published_curves.address(name)}" for name in names)
