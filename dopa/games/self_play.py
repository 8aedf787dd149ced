"""Self-play against a pool of the agent's own earlier policies."""

import contextlib
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from dopa.config.parameters import Count, Fraction, Natural, configurable
from dopa.envs.episode_runner import Episode
from dopa.errors import DopaError
from dopa.games.environment import TwoPlayerEnv
from dopa.games.opponents import RandomOpponent
from dopa.trainers.curriculum import AgentView
from dopa.trainers.snapshots import Snapshot
from dopa.trainers.standalone import StandalonePolicy
from dopa.types import EnvSpec, Start


@configurable
class SelfPlay:
    """A curriculum. Evaluation still meets the environment's own opponent.

    Args:
        snapshot_period: Steps between additions to the pool.
        pool_size: The oldest policy leaves a pool of more than this.
        latest_share: Of the games, played against the newest. The rest draw from the whole pool.
        opening_moves: The opponent begins each game with 0 to this many random moves. That leads
            to positions which it would avoid, and still lets it punish mistakes there.
        epsilon: How often it moves at random after those.
    """

    plays_past_policies = True

    def __init__(
        self,
        spec: EnvSpec,
        student: AgentView,
        *,
        snapshot_period: Count = 10_000,
        pool_size: Count = 20,
        latest_share: Fraction = 0.5,
        opening_moves: Natural = 2,
        epsilon: Fraction = 0.05,
    ) -> None:
        assert spec.create_environment is not None
        with contextlib.closing(spec.create_environment()) as env:
            if not isinstance(env, TwoPlayerEnv):
                raise DopaError(
                    "SelfPlay needs Runner.create_environment_fn = @create_two_player_environment. "
                    "Put any wrappers around the game instead, where both players see them."
                )
        self._agent = student
        self._snapshot_period, self._pool_size = snapshot_period, pool_size
        self._latest_share, self._randomness = latest_share, (opening_moves, epsilon)
        # Policies go by the step at which they were taken. A game may outlast its own in the pool.
        self._pool: list[int] = []
        self._playing: dict[int, int] = {}  # by environment
        self._kept: dict[int, tuple[Snapshot, Callable[[], StandalonePolicy]]] = {}

    def choose(self, index: int, random: np.random.Generator) -> None:
        steps, period = self._agent.steps, self._snapshot_period
        if not self._pool or steps // period > self._pool[-1] // period:
            self._pool = [*self._pool, steps][-self._pool_size :]
            needed = {*self._pool, *self._playing.values()}
            self._kept = {step: kept for step, kept in self._kept.items() if step in needed}
            self._keep(steps, self._agent.snapshot())
        is_latest = random.random() < self._latest_share
        self._playing[index] = self._pool[-1 if is_latest else random.integers(len(self._pool))]

    def start(self, index: int) -> Start:
        _, create_policy = self._kept[self._playing[index]]
        return Start(options={"opponent": _PastSelf(create_policy(), *self._randomness)})

    def record(self, index: int, episode: Episode) -> None:
        """Results do not bear on the choice."""

    def metrics(self) -> dict[str, float]:
        return {"opponent_pool_size": len(self._pool)}

    def get_state(self) -> dict[str, Any]:
        snapshots = {step: snapshot for step, (snapshot, _) in self._kept.items()}
        return {"pool": self._pool, "playing": self._playing, "snapshots": snapshots}

    def set_state(self, state: dict[str, Any]) -> None:
        self._pool, self._playing, self._kept = state["pool"], state["playing"], {}
        for step, snapshot in state["snapshots"].items():
            self._keep(step, snapshot)

    def _keep(self, step: int, snapshot: Snapshot) -> None:
        self._kept[step] = snapshot, self._agent.revive(snapshot)


class _PastSelf(RandomOpponent):
    def __init__(self, policy: StandalonePolicy, opening_moves: int, epsilon: float) -> None:
        super().__init__(cast(Any, policy.spec.action_space))
        self._policy, self._opening_moves, self._epsilon = policy, opening_moves, epsilon

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self._policy.reset(seed)
        self._opening_left = self.random.integers(self._opening_moves + 1)

    def act(self, observation: Any, action_mask: Any) -> Any:
        chosen = self._policy.act(observation, action_mask)  # in any case, for its memory
        self._opening_left -= 1
        is_random = self._opening_left >= 0 or self.random.random() < self._epsilon
        return super().act(observation, action_mask) if is_random else chosen
