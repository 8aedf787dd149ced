"""Learning from one demonstration by starting near its end (Salimans and Chen, 2018)."""

from typing import Any

import numpy as np

from dopa import files
from dopa.config.parameters import Count, Fraction, Natural, NonNegative, configurable
from dopa.envs.episode_runner import Episode
from dopa.errors import DopaError
from dopa.imitation.checking import load_demonstration
from dopa.trainers.curriculum import AgentView
from dopa.types import EnvSpec, Start


@configurable
class BackwardCurriculum:
    """Episodes start from a step of the demonstration, which moves back as they match its return.

    Args:
        demonstration: A file that `dopa.record` wrote.
        episode: Which of its episodes.
        stride: The start point begins this many steps from the end, and moves by as many.
        spread: Episodes start up to this many steps before the start point.
        window: How many episodes are judged together.
        threshold: The share of them that must match.
        tolerance: An episode matches if it earns at most this much less than the demonstration
            did from the same step on.
        extra_steps: Episodes are cut short this long after the demonstration's end, or never.
        lead_in: The agent first watches this many of the steps before its start. By default they
            fill the environment's frame stack; give a recurrent agent more.
        review_share: The share of episodes that start anywhere after the start point instead, so
            that the agent keeps what it has learned. They are not judged.
        retreat: The start point moves later again after a window without a match.
        one_life: An episode ends when the environment reports a lost life.
    """

    def __init__(
        self,
        spec: EnvSpec,
        student: AgentView,
        *,
        demonstration: str | None = None,
        episode: Natural = 0,
        stride: Count = 4,
        spread: Natural = 4,
        window: Count = 32,
        threshold: Fraction = 0.2,
        tolerance: NonNegative = 0.0,
        extra_steps: Natural | None = 50,
        lead_in: Natural | None = None,
        review_share: Fraction = 0.0,
        retreat: bool = False,
        one_life: bool = False,
    ) -> None:
        # The second replay shows whether one episode leaks into the next.
        stored = load_demonstration(self, demonstration, spec, replays=2)
        if episode >= len(stored.episodes):
            raise DopaError(
                f"{stored.path} has episodes 0 to {len(stored.episodes) - 1}. Bind "
                "BackwardCurriculum.episode to one of them."
            )
        self._seed, _, self._actions, rewards, _ = stored.episodes[episode]
        self._checksum = files.checksum(str(self._seed).encode() + self._actions.tobytes())
        to_come = rewards[::-1].cumsum()[::-1]
        self._to_match = to_come - tolerance - 1e-6 * np.abs(rewards).sum()  # rounding
        self._stride, self._spread, self._extra_steps = stride, spread, extra_steps
        self._window, self._threshold = window, threshold
        self._lead_in = spec.stack_size - 1 if lead_in is None else lead_in
        self._review_share, self._retreat, self._one_life = review_share, retreat, one_life
        self._point = self._first_point = max(len(self._actions) - stride, 0)
        self._starts: dict[int, int] = {}  # by environment
        self._matches: list[bool] = []

    def choose(self, index: int, random: np.random.Generator) -> None:
        self._starts[index] = max(self._point - int(random.integers(self._spread + 1)), 0)
        if random.random() < self._review_share:
            self._starts[index] = int(random.integers(self._point, len(self._actions)))

    def start(self, index: int) -> Start:
        step, extra = self._starts[index], self._extra_steps
        max_steps = None if extra is None else len(self._actions) - step + extra
        actions = self._actions[:step]
        return Start(self._seed, None, actions, self._lead_in, max_steps, self._one_life)

    def record(self, index: int, episode: Episode) -> None:
        step = self._starts[index]
        if step > self._point:  # a review, or begun before the last move: it had less to do
            return
        self._matches.append(bool(episode.score >= self._to_match[step]))
        if len(self._matches) >= self._window:
            if np.mean(self._matches) >= self._threshold:
                self._point = max(self._point - self._stride, 0)
            elif self._retreat and not any(self._matches):
                self._point = min(self._point + self._stride, self._first_point)
            self._matches = []

    def metrics(self) -> dict[str, float]:
        return {"demonstration_start": self._point}

    def get_state(self) -> dict[str, Any]:
        return {
            "checksum": self._checksum,
            "point": self._point,
            "starts": self._starts,
            "matches": self._matches,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        if state["checksum"] != self._checksum:
            raise DopaError("it followed another demonstration")
        self._point, self._starts, self._matches = state["point"], state["starts"], state["matches"]
