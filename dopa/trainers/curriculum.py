"""Curricula, which choose how each training episode starts. Evaluation has none."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np

from dopa.checkpoint import trees
from dopa.envs.batch import Environments
from dopa.envs.episode_runner import Episode
from dopa.errors import DopaError
from dopa.trainers.evaluation import EvaluationAct
from dopa.trainers.program import Program
from dopa.trainers.settings import RunnerSettings
from dopa.trainers.standalone import StandalonePolicy
from dopa.types import Policy, Start

Snapshot = dict[str, np.ndarray]


class AgentView:
    """What a curriculum may know of the agent in training."""

    current_policy: Callable[[], Policy]

    def __init__(self, program: Program, act: EvaluationAct, envs: Environments) -> None:
        self._program, self._act, self._envs = program, act, envs
        self._blank_memory = program.compiler.put(program.agent.initial_memory(1))

    @property
    def steps(self) -> int:
        return self._envs.steps

    def snapshot(self) -> Snapshot:
        return trees.to_numpy(self.current_policy())

    def revive(self, snapshot: Snapshot) -> Callable[[], StandalonePolicy]:
        """Makes policies that play as the agent then did in evaluation, and share its weights."""
        policy = self._program.compiler.put(trees.from_numpy(self._program.policy_shapes, snapshot))
        return lambda: StandalonePolicy(self._program.spec, self._act, policy, self._blank_memory)


class Curriculum(Protocol):
    """It is created from an `EnvSpec` and a `AgentView`, and remembers its choice for each lane."""

    def choose(self, lane: int, random: np.random.Generator) -> None:
        """Decides on the lane's next episode."""

    def start(self, lane: int) -> Start:
        """What it last decided for the lane."""

    def record(self, lane: int, episode: Episode) -> None:
        """How that episode went."""

    def metrics(self) -> dict[str, float]: ...

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: dict[str, Any]) -> None: ...


class CurriculumState:
    """Joins `Runner.curriculum` to the training environments."""

    def __init__(
        self, settings: RunnerSettings, program: Program, act: EvaluationAct, envs: Environments
    ) -> None:
        settings.refuse("reset_ahead", unless="no curriculum chooses how episodes start")
        assert settings.curriculum is not None
        self._envs, self._seed, self._has_population = envs, settings.seed, program.has_population
        self._student = AgentView(program, act, envs)
        self._curriculum: Curriculum = settings.curriculum(program.spec, self._student)
        self._lanes, self._choices = range(program.spec.num_envs), 0

    def begin(self, current_policy: Callable[[], Policy]) -> None:
        self._student.current_policy = current_policy
        self._choose(self._lanes)

    def count(self, ended: dict[int, Episode]) -> None:
        for lane, episode in ended.items():
            self._curriculum.record(lane, episode)
        self._choose(ended)

    def metrics(self) -> dict[str, float]:
        return self._curriculum.metrics()

    def get_state(self) -> dict[str, Any]:
        kind, state = type(self._curriculum).__name__, self._curriculum.get_state()
        return {"choices": self._choices, "kind": kind, "curriculum": state}

    def set_state(self, state: dict[str, Any]) -> None:
        if state["kind"] != type(self._curriculum).__name__:
            raise DopaError(f"its curriculum is {state['kind']}")
        self._choices = state["choices"]
        self._curriculum.set_state(state["curriculum"])
        self._send(self._lanes)

    def _choose(self, lanes: Iterable[int]) -> None:
        for lane in lanes:
            seeds = np.random.SeedSequence(self._seed, spawn_key=[self._choices])
            self._curriculum.choose(lane, np.random.default_rng(seeds))
            self._choices += 1
        self._send(lanes)

    def _send(self, lanes: Iterable[int]) -> None:
        starts = {lane: self._curriculum.start(lane) for lane in lanes}
        if self._has_population and any(start.lead_in for start in starts.values()):
            raise DopaError(
                "A population's episodes start together, so they can have no lead-in. Bind "
                f"{type(self._curriculum).__name__}.lead_in = 0."
            )
        self._envs.set_starts(starts)
