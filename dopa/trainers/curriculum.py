"""Curricula, which choose how each training episode starts. Evaluation has none."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, Protocol

import numpy as np

from dopa.checkpoint import trees
from dopa.envs.episode_runner import Episode
from dopa.errors import DopaError
from dopa.trainers.features import Feature, check_features
from dopa.trainers.protocols import Trainer
from dopa.trainers.snapshots import Reviver, Snapshot
from dopa.trainers.standalone import StandalonePolicy
from dopa.types import EnvSpec, Start


class AgentView:
    """What a curriculum may know of the agent in training."""

    trainer: Trainer | None = None

    def __init__(self, reviver: Reviver | None) -> None:
        self._reviver = reviver

    @property
    def steps(self) -> int:
        return self.trainer.steps if self.trainer else 0

    def snapshot(self) -> Snapshot:
        if not self._reviver:
            check_features({Feature.PLAIN_AGENT, Feature.SELF_PLAY})
        assert self.trainer
        return trees.to_numpy(self.trainer.policy)

    def revive(self, snapshot: Snapshot) -> Callable[[], StandalonePolicy]:
        """Makes policies that play as the agent then did in evaluation, and share its weights."""
        assert self._reviver
        return self._reviver.revive(snapshot)


class Curriculum(Protocol):
    """It is created from an `EnvSpec` and an `AgentView`, and remembers its choice for each index.

    An index stands for an environment. With actors there are more than `spec.num_envs`.
    """

    def choose(self, index: int, random: np.random.Generator, /) -> None:
        """Decides on that environment's next episode."""

    def start(self, index: int, /) -> Start:
        """What it last decided for it."""

    def record(self, index: int, episode: Episode, /) -> None:
        """How that episode went."""

    def metrics(self) -> dict[str, float]: ...

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: dict[str, Any], /) -> None: ...


class CurriculumState:
    """One seed's `Runner.curriculum`, with its stream of random numbers."""

    def __init__(
        self,
        create: Callable[..., Curriculum],
        spec: EnvSpec,
        seed: int,
        reviver: Reviver | None,
        features: Collection[Feature],
    ) -> None:
        self._seed, self._features, self._choices = seed, features, 0
        self._view = AgentView(reviver)
        self._curriculum = create(spec, self._view)
        self.metrics = self._curriculum.metrics

    def begin(
        self, trainer: Trainer, set_starts: Callable[[dict[int, Start]], None], num_envs: int
    ) -> None:
        """`num_envs` counts the environments whose episodes a resume rebuilds."""
        self._view.trainer, self._set_starts, self._indices = trainer, set_starts, range(num_envs)
        self.choose(self._indices)

    def choose(self, indices: Collection[int]) -> None:
        for index in indices:
            seeds = np.random.SeedSequence(self._seed, spawn_key=[self._choices])
            self._curriculum.choose(index, np.random.default_rng(seeds))
            self._choices += 1
        self._send(indices)

    def record(self, ended: Iterable[tuple[int, Episode]]) -> None:
        for index, episode in ended:
            self._curriculum.record(index, episode)

    def record_and_choose(self, ended: dict[int, Episode]) -> None:
        self.record(ended.items())
        self.choose(ended)

    def get_state(self) -> dict[str, Any]:
        kind, state = type(self._curriculum).__name__, self._curriculum.get_state()
        return {"choices": self._choices, "kind": kind, "curriculum": state}

    def set_state(self, state: dict[str, Any] | None) -> None:
        """None is from a run that had no curriculum."""
        if not state:
            return
        if state["kind"] != type(self._curriculum).__name__:
            raise DopaError(f"its curriculum is {state['kind']}")
        self._choices = state["choices"]
        self._curriculum.set_state(state["curriculum"])
        self._send(self._indices)

    def _send(self, indices: Iterable[int]) -> None:
        starts = {index: self._curriculum.start(index) for index in indices}
        if any(start.lead_in for start in starts.values()):
            check_features({*self._features, Feature.LEAD_IN})
        self._set_starts(starts)
