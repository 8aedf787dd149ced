"""Setting runs beside baselines: what can be compared, at which step, and what to warn of."""

import dataclasses
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dopa.analysis import baselines, own_curves
from dopa.analysis.final_scores import RUN_KEYS, FinalScores, nearest_to
from dopa.analysis.table import RETURNS, UNKNOWN_PROTOCOL, environment_of
from dopa.compat.published_curves import MUJOCO_TASKS
from dopa.downloads import DownloadError
from dopa.errors import DopaError, did_you_mean


@dataclasses.dataclass
class Standings:
    """Human-normalised scores at one step: for each agent, an array of runs for each game."""

    env_steps: int
    games: list[str]
    scores: dict[str, list[np.ndarray]]


class Comparison:
    """`table` gains `is_published`, and an `agent` there names one curve of each game."""

    def __init__(
        self,
        runs: pd.DataFrame,
        sources: list[str],
        data_dir: str | None,
        labels: Sequence[tuple[str, str]] = (),
    ) -> None:
        self.warnings: list[str] = []
        for path in runs.path[runs.env_steps.isna()].unique():
            self.warnings.append(f"{path} is left out: it does not record its steps.")
        runs = runs.dropna(subset="env_steps").assign(is_published=False)
        if runs.empty:
            raise DopaError(" ".join([*self.warnings, "No run has finished an iteration yet."]))
        runs = self._without_repeats(runs)
        sources = sources if runs.metric.isin(RETURNS).any() else []  # they have nothing else
        if runs.groupby("agent").source.nunique().max() > 1:
            runs = runs.assign(agent=runs.agent + " [" + runs.source + "]")
        published = self._baselines(runs.game.unique(), sources, data_dir) if sources else []
        table = pd.concat([runs, *published], ignore_index=True)
        self.table = _relabelled(table, dict(labels))
        self._warn_of_protocols()

    def final_scores(self, metric: str) -> FinalScores:
        table = self.table
        return FinalScores(table[(table.metric == metric) & ~table.is_published], self._warn)

    def standings(self, metric: str) -> Standings | None:
        """Over the games that all agents played, at the last step that all runs reached."""
        reference = baselines.reference_scores()
        table = self.table[self.table.metric == metric]
        table = table[table.game.map(environment_of).str.lower().isin(reference)]
        own = table[~table.is_published]
        players = own.groupby("game").agent.nunique()
        games = sorted(players.index[players == own.agent.nunique()])
        if left_out := sorted(set(self.table.game) - set(games)) if len(own) else []:
            self._warn(
                f"The scores across games leave out {', '.join(left_out)}: they need a human "
                "score, and runs of every agent."
            )
        if not games:
            return None
        table = table[table.game.isin(games)]
        step = table[~table.is_published].groupby(RUN_KEYS).env_steps.max().min()
        nearest = nearest_to(table, step)
        scores = {}
        for agent in self.table.agent[table.index.sort_values()].unique():
            by_game = [
                nearest.value[(nearest.agent == agent) & (nearest.game == game)] for game in games
            ]
            if all(len(values) for values in by_game):
                ranges = [reference[environment_of(game).lower()] for game in games]
                scores[agent] = [
                    (values.to_numpy() - random) / (human - random)
                    for values, (random, human) in zip(by_game, ranges, strict=True)
                ]
        if absent := [agent for agent in table.agent.unique() if agent not in scores]:
            self._warn(
                f"The scores across games are taken at step {step:,.0f}, where the shortest run "
                f"ends. These have no iteration near it: {', '.join(sorted(absent))}."
            )
        return Standings(int(step), games, scores) if scores else None

    def _warn(self, text: str) -> None:
        self.warnings += [] if text in self.warnings else [text]

    def _without_repeats(self, runs: pd.DataFrame) -> pd.DataFrame:
        """A run that repeats another's settings and seed is no second sample."""
        ours = runs[runs.source == "run"]
        ends = ours.groupby(["agent", "game", "run", "path"], as_index=False).env_steps.max()
        ends = ends.sort_values("env_steps", ascending=False, kind="stable")
        repeats = ends.path[ends.duplicated(["agent", "game", "run"])]
        for path in repeats:
            self._warn(f"{path} is left out: another run has the same settings and seed.")
        return runs[~runs.path.isin(repeats)]

    def _baselines(self, games: Any, sources: list[str], data_dir: str | None) -> list[Any]:
        tables: list[pd.DataFrame] = []
        for game in games:
            if not (wanted := _sources_of(name := environment_of(game), sources)):
                continue
            try:
                with warnings.catch_warnings(record=True, action="always") as caught:
                    table = baselines.load_baselines(name, data_dir, sources=wanted)
            except DopaError as error:
                self._warn(f"There are no baselines for {game}. {error.message}")
                if isinstance(error, DownloadError):  # the other games would only wait in vain
                    return tables
                continue
            self.warnings += [str(warning.message) for warning in caught]
            labels = table.agent + " [published, " + table.source + "]"
            tables.append(table.assign(agent=labels, game=game, is_published=True))
        return tables

    def _warn_of_protocols(self) -> None:
        games_by_text: dict[str, dict[str, None]] = {}
        for (game, _), table in self.table.groupby(["game", "metric"]):
            names = table.agent.where(~table.is_published, "the published curves")
            groups = {
                text: ", ".join(each.unique()) for text, each in names.groupby(table.protocol)
            }
            if len(groups) > 1:
                text = "; ".join(_differences({str(k): v for k, v in groups.items()}))
                games_by_text.setdefault(text, {})[str(game)] = None
        for text, games in games_by_text.items():
            self._warn(
                f"Protocols differ on {', '.join(games)}, so scores may not compare: {text}."
            )


def _relabelled(table: pd.DataFrame, labels: dict[str, str]) -> pd.DataFrame:
    names = list(table.agent.unique())
    if unknown := labels.keys() - set(names):
        old = min(unknown)
        hint = did_you_mean(old, names) or f" There are: {'; '.join(names)}."
        raise DopaError(f"--label names the agent {old!r}, which no run has.{hint}")
    if len({labels.get(name, name) for name in names}) < len(names):
        raise DopaError("--label gives two agents one name, which would pool them. Change one.")
    return table.assign(agent=table.agent.map(lambda name: labels.get(name, name)))


def _sources_of(game: str, sources: list[str]) -> list[str]:
    """Those that it has. Any of the Atari sets stands for MuJoCo's one."""
    theirs = [source for source in sources if source != own_curves.SOURCE]
    ours = [own_curves.SOURCE] if theirs != sources and own_curves.read(game) else []
    try:
        is_mujoco = baselines.published_name(game) in MUJOCO_TASKS
    except DopaError:
        return ours
    return ours + (["mujoco"] if is_mujoco and theirs else theirs)


def _differences(agents_by_protocol: dict[str, str]) -> Iterator[str]:
    parts = {text: set(text.split(", ")) for text in agents_by_protocol}
    known = [settings for text, settings in parts.items() if text != UNKNOWN_PROTOCOL]
    shared = set.intersection(*known)
    for text, agents in agents_by_protocol.items():
        if own := sorted(parts[text] - shared):
            yield f"{', '.join(own)} for {agents}"
