"""Where runs end up, in any environment, and how agents compare across environments."""

import dataclasses
import itertools
import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from dopa.analysis import statistics
from dopa.analysis.tables import Cell, Estimate, Table

STEP_TOLERANCE = 0.1  # how far from the common step an iteration may end, as a share of it
RUN_KEYS = ["agent", "game", "path", "run"]


def nearest_to(table: pd.DataFrame, step: float) -> pd.DataFrame:
    """Each run's row that is nearest to the step, if it is near enough."""
    table = table.assign(distance=(table.env_steps - step).abs()).sort_values("distance")
    nearest = table.drop_duplicates(RUN_KEYS).sort_index()
    return nearest[nearest.distance <= STEP_TOLERANCE * step]


def estimate(
    statistic: Callable[[statistics.Scores], np.ndarray], scores: statistics.Scores
) -> Estimate:
    low, high = statistics.bootstrap_interval(statistic, scores)
    if min(map(len, scores)) < 2:  # resampling one run would pass for certainty
        low = high = math.nan
    return Estimate(float(statistic(scores)), low, high)


@dataclasses.dataclass
class _Game:
    step: int
    limits: tuple[float, float]  # of all its values, at any step
    scores: dict[str, np.ndarray]  # by agent


class FinalScores:
    """In each game, at the step where its shortest run ends. `table` has one metric."""

    def __init__(self, table: pd.DataFrame, warn: Callable[[str], None]) -> None:
        self._games: dict[str, _Game] = {}
        for game, rows in table.groupby("game"):
            step = rows.groupby(RUN_KEYS).env_steps.max().min()
            nearest = nearest_to(rows, step)
            scores = {str(agent): x.to_numpy() for agent, x in nearest.groupby("agent").value}
            self._games[str(game)] = _Game(int(step), (rows.value.min(), rows.value.max()), scores)
            if absent := sorted(set(rows.path) - set(nearest.path)):
                warn(
                    f"The final scores of {game} are taken at step {step:,.0f}, where its shortest "
                    f"run ends. These have no iteration near it: {', '.join(absent)}."
                )
        self._agents = sorted({agent for game in self._games.values() for agent in game.scores})
        self.shared_games = [
            name for name, game in self._games.items() if len(game.scores) == len(self._agents)
        ]

    def by_game(self) -> Table:
        rows: list[list[Cell]] = [
            [name, agent, len(x), game.step, Estimate(*statistics.mean_within(x, game.limits))]
            for name, game in self._games.items()
            for agent, x in game.scores.items()
        ]
        return Table(["Environment", "Agent", "Runs", "Step", "Mean"], rows)

    def interquartile_means(self) -> dict[str, Estimate]:
        """Each game's values are scaled, so that its lowest is 0 and its highest 1."""
        games = [self._games[name] for name in self.shared_games]
        return {
            agent: estimate(
                statistics.interquartile_mean,
                [(x.scores[agent] - x.limits[0]) / (np.ptp(x.limits) or 1) for x in games],
            )
            for agent in self._agents
        }

    def improvements(self) -> Table | None:
        """For each pair of agents, over the games that both played."""
        rows: list[list[Cell]] = []
        for pair in itertools.combinations(self._agents, 2):
            games = [x.scores for x in self._games.values() if x.scores.keys() >= set(pair)]
            if both := [game[agent] for agent in pair for game in games]:
                rows.append([*pair, len(games), estimate(statistics.improvement, both)])
        header = ["Agent X", "Agent Y", "Environments", "P(X > Y)"]
        return Table(header, rows, decimals=2) if rows else None
