"""What environments, agents and the Runner say to each other."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, cast, runtime_checkable

import numpy as np
from gymnasium import spaces

Array = Any  # a NumPy or JAX array; this module does not import JAX
Tree = Any  # nested dicts and tuples of arrays
Metrics = dict[str, Array]


class Words(spaces.Space):
    """Text as agents see it: a 31-bit hash of each word, and then zeros up to `length`."""

    def __init__(self, length: int) -> None:
        super().__init__((length,), np.int32)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Words) and other.shape == self.shape

    def __repr__(self) -> str:
        return f"Words{self.shape}".replace(",", "")


@dataclasses.dataclass(frozen=True, eq=False)
class EnvSpec:
    """All that an agent is told about its environments."""

    observation_space: spaces.Space
    action_space: spaces.Space
    num_envs: int = 1
    stack_size: int = 1  # frames that make a state, from env.metadata["stack_size"]
    has_action_mask: bool = False
    create_environment: Callable[[], Any] | None = None  # one more like them; only in training
    action_centre: tuple[float, ...] | None = None  # see `centre_inside`; None means all 0

    @property
    def num_actions(self) -> int:
        """The number of choices in a Discrete action space."""
        assert isinstance(self.action_space, spaces.Discrete)
        return int(self.action_space.n)


class Step(NamedTuple):
    """One timestep of each of B environments.

    An episode's final observation is a timestep of its own (`is_last`), whose action is ignored.
    The jump from there to the next `is_first` is not a transition. The timesteps of a lead-in,
    which the agent only watches, are marked `is_last` too; see `Start`.
    """

    observation: Tree
    reward: Array  # received on arriving here
    discount: Array  # 0 at a true terminal or a lost life; 1 otherwise, at a time limit too
    is_first: Array
    is_last: Array
    action_mask: Array | None = None  # True where an action is legal

    @property
    def info(self) -> Tree:
        """In training, the entries that the replay asks for, if any; zeros at a start."""
        return None


class StepWithInfo(NamedTuple):
    """It stands in for a `Step`, which programs may unpack and so must keep its six fields."""

    observation: Tree
    reward: Array
    discount: Array
    is_first: Array
    is_last: Array
    action_mask: Array | None
    info: Tree


def make_step(*fields: Any) -> Step:
    """From a `Step`'s fields, and then perhaps its `info`."""
    has_info = len(fields) > len(Step._fields) and fields[-1] is not None
    return cast(Step, StepWithInfo(*fields)) if has_info else Step(*fields[: len(Step._fields)])


class Trajectory(NamedTuple):
    """A rollout, between two calls of `learn`. Its last timestep is the next one's first."""

    steps: Step  # [T + 1, B, ...]
    actions: Array  # [T, B, ...]
    extras: Tree  # [T, B, ...], as `act` returned them
    memory: Tree  # [B, ...], as `act` received it at timestep 0

    @property
    def is_transition(self) -> Array:
        """[T, B]: whether timestep t to t + 1 was a step of the environment."""
        return ~self.steps.is_last[:-1]


class Policy(NamedTuple):
    """All that acting needs, and what a run's `policy/` folder holds."""

    params: Tree
    normalizer: Tree  # observation statistics
    steps: Array  # agent steps trained on


class Agent(Protocol):
    """An algorithm. It holds settings only, and its methods are pure: the Runner compiles them.

    An optional `greedy_settings` maps its attributes to the values with which evaluation always
    takes the best action.
    """

    rollout_length: int  # T

    def init(self, key: Array, start_from: Policy | None = None) -> Tree:
        """The training state; with `start_from`, that policy's weights replace random ones."""

    def policy(self, state: Tree) -> Policy: ...

    def initial_memory(self, num_envs: int) -> Tree:
        """What `act` carries from timestep to timestep, such as a frame stack."""

    def act(
        self, policy: Policy, memory: Tree, step: Step, key: Array, *, training: bool
    ) -> tuple[Array, Tree, Tree]:
        """Returns actions, the next memory, and extras for `learn`.

        Choices count from 0. Box actions are flat, with -1 and 1 standing for the bounds. Where
        one or both are missing, they are in the environment's own units.
        """

    def learn(self, state: Tree, trajectory: Trajectory, key: Array) -> tuple[Tree, Metrics]:
        """Returns the next state and metrics: numbers, or a `dopa.Sum` and its like.

        A metric named `updates` says how many updates the others are the mean of (default 1).
        """


@runtime_checkable
class LearnsFromReplay(Protocol):
    """The parts of an agent's `learn`, so that its replay can live on another device.

    Its state is a NamedTuple with `learner` and `replay`; the parts do not read the latter.
    """

    replay: Any  # with `add`, `set_priorities` and `has_priorities`
    learns_in_parts: bool  # whether `learn` does nothing but these
    draws_plain_batches: bool  # whether `draw` does nothing but `replay.sample`

    def updates_due(self, steps: Array) -> Array: ...

    def observe(self, state: Tree, trajectory: Trajectory) -> Tree:
        """Counts the trajectory's steps, and the updates that they make due."""

    def draw(self, replay: Tree, key: Array, index: Array) -> Tree:
        """The batch for the run's update number `index`."""

    def prepare_batch(self, state: Tree, batch: Tree) -> Tree:
        """A drawn batch, as an update sees it."""

    def learn_from_batches(
        self, state: Tree, batches: Tree, key: Array, first: Array
    ) -> tuple[Tree, Array | None, Metrics]:
        """Takes an update for each of the stacked batches, numbered from `first`.

        Returns the next `learner`, the batches' new priorities if there are any, and metrics.
        """

    def sync_due_targets(self, state: Tree) -> Tree:
        """Makes the target syncs that have fallen due since the last update."""


@runtime_checkable
class HasDiagnostics(Protocol):
    """An agent with metrics that are too costly to compute in every update."""

    def diagnostic_metrics(self, state: Tree, batch: Tree, key: Array) -> Metrics:
        """Called once for each line that is logged.

        A replay agent gets a batch, as `update` does, and a state without its replay. For any other
        agent, `batch` is None.
        """


@runtime_checkable
class HasEstimates(Protocol):
    """An agent whose loaded policy can say more than its action."""

    def estimates(self, policy: Policy, memory: Tree, step: Step, key: Array) -> dict[str, Array]:
        """Any of `value`, `q_values` and `probabilities`, from what `act` gets."""


@runtime_checkable
class HasEpsilon(Protocol):
    """An agent that explores by taking a share of its actions at random."""

    def fix_epsilon(self, epsilon: float) -> None:
        """Makes that share a constant in training."""


@runtime_checkable
class HasPopulation(Protocol):
    """An agent that trains in generations, each one whole episode in every environment.

    An environment that finishes early waits for the others; the wait is not counted as steps.
    Once all have finished, the next rollout starts them again together.
    """

    def population_policy(self, state: Tree) -> Policy:
        """What `act` gets in training, in place of `policy(state)`. It is never stored."""


@runtime_checkable
class Player(Protocol):
    """An agent that changes its own state in Python, and plays one environment."""

    name: str
    cannot_resume: str  # what it lacks for that; '' if nothing

    def respond(self, step: Step, *, training: bool) -> Any:
        """The environment's own action. It is shown every timestep, with no batch axis."""

    def get_state(self) -> Any: ...

    def set_state(self, state: Any) -> None: ...


class RewardTransform(Protocol):
    """Changes the rewards that an agent learns from. Scores never see it."""

    def init(self, key: Array) -> Tree: ...

    def __call__(
        self, state: Tree, trajectory: Trajectory, key: Array
    ) -> tuple[Tree, Array, Metrics]:
        """Returns the next state, the [T, B] rewards of timesteps 1 to T, and mean metrics."""


class Start(NamedTuple):
    """How an episode begins, where a curriculum chooses that."""

    seed: int | None = None  # in place of the episode's own
    options: dict[str, Any] | None = None  # for `reset`
    actions: Sequence[Any] | np.ndarray = ()  # the environment's own, before the agent takes over
    lead_in: int = 0  # the agent watches this many of the last, to fill its memory
    max_steps: int | None = None  # of the agent's
    one_life: bool = False  # whether a lost life ends it


def map_space(function: Callable[..., Any], space: spaces.Space, *trees: Tree) -> Tree:
    """Calls `function` on each array space in a nest of spaces, and on its part of each tree."""
    if isinstance(space, spaces.Dict):
        return {
            key: map_space(function, part, *(tree[key] for tree in trees))
            for key, part in space.items()
        }
    if isinstance(space, spaces.Tuple):
        return tuple(map_space(function, *parts) for parts in zip(space, *trees, strict=True))
    return function(space, *trees)


def array_dtype(space: spaces.Space | np.ndarray) -> np.dtype:
    """The dtype in which an agent receives a space's values: 32 bits at most."""
    dtype = np.dtype(space.dtype)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return np.dtype(np.int32)
    return np.dtype(f"{dtype.kind}4") if dtype.itemsize > 4 else dtype


def bounded_dimensions(space: spaces.Box) -> np.ndarray:
    """Where a Box has two real bounds. The largest float is a way of writing 'none'."""
    return (space.low.astype(np.float64) > -1e18) & (space.high.astype(np.float64) < 1e18)


def centre_inside(space: spaces.Space) -> tuple[float, ...] | None:
    """Where a policy should start in a Box that has one bound: at 0, or else a unit inside it."""
    if not isinstance(space, spaces.Box):
        return None
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    low, high = low.clip(min=-np.finfo(np.float32).max), high.clip(max=np.finfo(np.float32).max)
    centre = np.clip(0, low + action_unit(low), high - action_unit(high))
    centre = np.where(bounded_dimensions(space), 0, centre)
    return tuple(centre.ravel().tolist()) if centre.any() else None


def action_unit(centre: Array) -> np.ndarray:
    """1, but for actions so large that float32 would lose steps of that size."""
    return np.maximum(1, np.abs(centre) / 1000)
