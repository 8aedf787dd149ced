"""What all agents with replay share: store the trajectory, then take the updates that are owed."""

import abc
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from dopa.agents.inputs import Inputs
from dopa.agents.resets import reset_optimizer, select_layers, shrink_and_perturb
from dopa.agents.update_loop import Due, run_updates
from dopa.agents.update_schedule import UpdateSchedule
from dopa.config.parameters import Schedule
from dopa.errors import DopaError
from dopa.inheritance import Declaring
from dopa.replay import building
from dopa.replay.buffer import ReplayBuffer, ReplayState, split_changing
from dopa.replay.interface import Batch, Replay
from dopa.replay.prioritized import PrioritizedReplayBuffer
from dopa.runtime import counts
from dopa.runtime.sharding import split_batch
from dopa.types import (
    Array,
    EnvSpec,
    Metrics,
    Policy,
    Step,
    Trajectory,
    Tree,
    array_dtype,
    make_step,
    map_space,
)

_APART = 2**30  # folded into a key, it gives none that a split of that key does


class Learner(NamedTuple):
    """All that an update changes."""

    params: Tree
    target_params: Tree
    optimizer_state: Tree
    target_syncs: Array
    own_state: Tree = None  # from the agent's `init_own_state`
    plugin_states: tuple[Tree, ...] = ()
    # These two are filled in for each update, and not stored.
    updates: Array = None  # that came before this one
    steps: Array = None  # the agent's, at which this one fell due


class Plugin(Protocol):
    """Work that follows each update of any replay agent. It is created from that agent."""

    def init(self, params: Tree) -> Tree: ...

    def __call__(
        self, state: Tree, learner: Learner, batch: Batch, key: Array
    ) -> tuple[Tree, Learner, Metrics]: ...


class State(NamedTuple):
    learner: Learner
    normalizer: Tree
    replay: Tree
    steps: Array
    updates: Array


class ReplayAgent(UpdateSchedule, Declaring, abc.ABC):
    """A subclass supplies `init_params`, `choose` and `update`, and sets `optimizer`.

    `DQNAgent` describes the settings.
    """

    optimizer: Any
    learns_in_parts = True  # see `LearnsFromReplay`
    draws_plain_batches = True  # so a replay in another process can draw them
    actors_compute_priorities = True  # if not, a new transition gets the largest seen
    observes_in_order = False  # whether `observe` follows each environment from step to step
    capabilities: ClassVar[Mapping[str, str]] = {
        "learns_in_parts": "learn",
        "draws_plain_batches": "draw",
        "updates_evenly": "updates_due",
    }
    former_names: ClassVar[Mapping[str, str]] = {"sync_due_targets": "catch_up"}

    def __init__(
        self,
        spec: EnvSpec,
        inputs: Inputs,
        *,
        gamma: float | Schedule,
        update_horizon: int | Schedule,
        min_replay_history: int,
        update_period: int,
        updates_per_period: int = 1,
        create_replay: Callable[..., Replay] = ReplayBuffer,
        sequence_length: int = 0,
        burn_in: int = 0,
        plugins: Sequence[Callable[..., Plugin]] = (),
    ) -> None:
        self.spec = spec
        self.inputs = inputs
        self.gamma = gamma
        self.min_replay_history = min_replay_history
        self.update_period = update_period
        self.updates_per_period = updates_per_period
        self.rollout_length = math.ceil(update_period / spec.num_envs)
        self._create_plugins = plugins
        # Last, since it tries out the schedules, which may call `steps_at`.
        self.replay = building.create_replay(
            create_replay,
            spec=spec,
            num_envs=spec.num_envs,
            stack_size=inputs.stack_size,
            update_horizon=update_horizon,
            gamma=gamma,
            sequence_length=sequence_length,
            burn_in=burn_in,
        )
        self.draws_plain_batches &= getattr(self.replay, "suits_actors", False)
        if min_replay_history > (capacity := getattr(self.replay, "max_capacity", math.inf)):
            raise DopaError(
                f"{type(self).__name__}.min_replay_history = {min_replay_history} is more than "
                f"ReplayBuffer.max_capacity = {capacity} can hold. "
                "Lower the first or raise the second."
            )

    @functools.cached_property
    def plugins(self) -> list[Plugin]:
        """Created on first use, once a subclass's constructor has finished."""
        return [create(self) for create in self._create_plugins]

    @abc.abstractmethod
    def init_params(self, key: Array, observations: Tree) -> Tree:
        """Random weights, given an example batch of the network's inputs."""

    @abc.abstractmethod
    def choose(
        self, policy: Policy, observations: Tree, action_mask: Array, key: Array, *, training: bool
    ) -> Array:
        """Actions for a batch of stacked, normalised observations."""

    @abc.abstractmethod
    def update(self, learner: Learner, batch: Batch, key: Array) -> tuple[Learner, Array, Metrics]:
        """One update. Also returns the transitions' new priorities."""

    def init_target(self, params: Tree) -> Tree:
        return jax.tree.map(jnp.copy, params)

    def sync_target(self, learner: Learner, steps: Array) -> Learner:
        """Does what has fallen due in the first `steps` steps after the warm-up."""
        return learner

    def init_own_state(self, params: Tree, key: Array) -> Tree:
        """Any arrays that updates keep beside the weights, as `learner.own_state`."""
        return None

    def init_auxiliary(self, params: Tree, key: Array, observations: Tree) -> Tree:
        """Any weights that only `auxiliary_loss` reads. They become `params["auxiliary"]`."""
        return None

    def auxiliary_loss(
        self, params: Tree, learner: Learner, batch: Batch, key: Array
    ) -> tuple[Array, Metrics]:
        """Added to each transition's loss, but not to its priority. `learner` has the target."""
        return 0.0, {}

    def after_update(self, learner: Learner, batch: Batch, key: Array) -> tuple[Learner, Metrics]:
        """For work such as a reset. `is_due` and `dopa.when` make it periodic."""
        return learner, {}

    def skip_warmup(self) -> None:
        """For a replay that is filled from a dataset."""
        self.min_replay_history = 0

    def logged_extras(self, previous_actions: Array) -> Tree:
        """For a dataset's timesteps [T, B], what stands in for the extras that `act` returns."""
        return ()

    def fresh_params(self, key: Array) -> Tree:
        """Random weights, the auxiliary ones included."""
        observations = self.inputs.network_example()
        params = self.init_params(key, observations)
        auxiliary = self.init_auxiliary(params, jax.random.fold_in(key, _APART), observations)
        return params if auxiliary is None else params | {"auxiliary": auxiliary}

    def reset(self, learner: Learner, key: Array, layers: str = "", keep: float = 0.0) -> Learner:
        """Redraws the layers whose names match, and resets their optimiser state. The target stays.

        Args:
            keep: The share of the old weights that remains: shrink and perturb.
        """
        chosen = select_layers(learner.params, layers)
        params = shrink_and_perturb(learner.params, self.fresh_params(key), chosen, keep)
        state = reset_optimizer(self.optimizer, learner.optimizer_state, params, chosen)
        return learner._replace(params=params, optimizer_state=state)

    def init(self, key: Array, start_from: Policy | None = None) -> State:
        policy = self.inputs.first_policy(self.fresh_params(key), start_from)
        params = policy.params
        learner = Learner(
            params,
            self.init_target(params),
            self.optimizer.init(params),
            target_syncs=jnp.int32(0),
            own_state=self.init_own_state(params, jax.random.fold_in(key, _APART + 1)),
            plugin_states=tuple(each.init(params) for each in self.plugins),
        )
        example = self._example_trajectory(policy, key)
        if type(self.replay) not in (ReplayBuffer, PrioritizedReplayBuffer):
            building.check_replay(self.replay, example, self.inputs.example(1))
        replay = self.replay.init(example)
        return State(learner, policy.normalizer, replay, steps=jnp.int32(0), updates=jnp.int32(0))

    def policy(self, state: State) -> Policy:
        return Policy(state.learner.params, state.normalizer, state.steps)

    def initial_memory(self, num_envs: int) -> Tree:
        return self.inputs.initial_memory(num_envs)

    def act(
        self, policy: Policy, memory: Tree, step: Step, key: Array, *, training: bool
    ) -> tuple[Array, Tree, Tree]:
        memory, observations = self.inputs.prepare(policy, memory, step)
        action = self.choose(policy, observations, step.action_mask, key, training=training)
        return action, memory, ()

    def learn(self, state: State, trajectory: Trajectory, key: Array) -> tuple[State, Metrics]:
        replay = self.replay.add(state.replay, trajectory)
        first, state = self.updates_due(state.steps), self.observe(state, trajectory)
        changing, join = split_changing(replay)

        def update(index: Array, learner: Learner, changing: Tree) -> tuple[Learner, Tree, Metrics]:
            current = join(changing)
            batch = self.draw(current, key, index)
            learner, new, metrics = self.train(state._replace(learner=learner), batch, key, index)
            if self.replay.has_priorities:
                changing, _ = split_changing(self.replay.set_priorities(current, batch, new))
            return learner, changing, metrics

        most = self._most_updates(trajectory.is_transition.size)
        due = Due(first, counts.wrapped(state.updates - first), most)
        learner, changing, metrics = run_updates(update, due, state.learner, changing)
        return self.sync_due_targets(
            state._replace(learner=learner, replay=join(changing))
        ), metrics

    def learn_from_batches(
        self, state: State, batches: Batch, key: Array, first: Array
    ) -> tuple[Learner, Array | None, Metrics]:
        def update(
            index: Array, learner: Learner, priorities: Array | None
        ) -> tuple[Learner, Array | None, Metrics]:
            turn = counts.wrapped(index - first)
            batch = jax.tree.map(lambda x: jnp.asarray(x)[turn], batches)
            learner, new, metrics = self.train(state._replace(learner=learner), batch, key, index)
            if priorities is not None:
                priorities = priorities.at[turn].set(new)
            return learner, priorities, metrics

        priorities = jnp.zeros_like(batches.weight) if self.replay.has_priorities else None
        return run_updates(update, Due(first, len(batches.weight)), state.learner, priorities)

    def observe(self, state: State, trajectory: Trajectory) -> State:
        normalizer = self.inputs.update_normalizer(state.normalizer, trajectory)
        steps = state.steps + trajectory.is_transition.sum()
        return state._replace(normalizer=normalizer, steps=steps, updates=self.updates_due(steps))

    def draw(self, replay: ReplayState, key: Array, index: Array) -> Batch:
        return self.replay.sample(replay, _keys_of_update(key, index)[0], index)

    def prepare_batch(self, state: State, batch: Batch) -> Batch:
        batch = split_batch(batch)
        return batch.map_observations(lambda x, _: self.inputs.normalize(state.normalizer, x))

    def train(
        self, state: State, batch: Batch, key: Array, index: Array
    ) -> tuple[Learner, Array, Metrics]:
        # Each update has its own step, and meets the target that a lone environment would.
        steps = counts.as_count(self.steps_at(index))
        _, update_key, after_key = _keys_of_update(key, index)
        learner = self.sync_target(state.learner, steps - self.min_replay_history - 1)
        clock = {"updates": counts.as_count(index), "steps": steps}
        batch = self.prepare_batch(state, batch)
        learner, priorities, metrics = self.update(learner._replace(**clock), batch, update_key)
        learner, more = self._follow_update(learner._replace(**clock), batch, after_key)
        return learner._replace(updates=None, steps=None), priorities, metrics | more

    def sync_due_targets(self, state: State) -> State:
        learner = self.sync_target(state.learner, self._since_warmup(state.steps))
        return state._replace(learner=learner)

    def _follow_update(self, learner: Learner, batch: Batch, key: Array) -> tuple[Learner, Metrics]:
        own_key, *keys = jax.random.split(key, 1 + len(self.plugins))
        (learner, metrics), states = self.after_update(learner, batch, own_key), []
        for plugin, state, key in zip(self.plugins, learner.plugin_states, keys, strict=True):
            state, learner, more = plugin(state, learner, batch, key)
            states.append(state)
            metrics = metrics | more
        return learner._replace(plugin_states=tuple(states)), metrics

    def _example_trajectory(self, policy: Policy, key: Array) -> Trajectory:
        num_envs, space = self.spec.num_envs, self.spec.observation_space
        flags, numbers = jnp.zeros(num_envs, bool), jnp.zeros(num_envs, jnp.float32)
        frames = map_space(lambda s: jnp.zeros((num_envs, *s.shape), array_dtype(s)), space)
        masked = self.spec.has_action_mask
        mask = jnp.ones((num_envs, self.spec.num_actions), bool) if masked else None
        info = _zeros(getattr(self.replay, "blank_info", None), num_envs)
        step = make_step(frames, numbers, numbers, flags, flags, mask, info)
        memory, length = self.initial_memory(num_envs), self.rollout_length
        action, _, extras = jax.eval_shape(
            lambda: self.act(policy, memory, step, key, training=True)
        )
        return Trajectory(
            _zeros(step, length + 1), _zeros(action, length), _zeros(extras, length), memory
        )


def _zeros(tree: Tree, count: int) -> Tree:
    """For that many of it."""
    return jax.tree.map(lambda x: jnp.zeros((count, *x.shape), x.dtype), tree)


def _keys_of_update(key: Array, index: Array) -> Array:
    """For drawing its batch, for the update, and for what follows it."""
    return jax.random.split(jax.random.fold_in(key, counts.wrapped(index)), 3)
