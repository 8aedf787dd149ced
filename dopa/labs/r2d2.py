"""Recurrent Q-learning from replayed sequences, as in R2D2 (Kapturowski et al., 2019)."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from gymnasium import spaces

import dopa
from dopa import networks, rl
from dopa.config.parameters import Count, Fraction, Natural, configurable
from dopa.labs import Array, Metrics, Tree

_STYLE = networks.LayerStyle(nn.initializers.xavier_uniform())
_SHARE_OF_LARGEST = 0.9  # in a sequence's priority; the rest is its mean error


class Carried(NamedTuple):
    """What the network needs of an episode's past. The replay keeps it for each timestep."""

    state: Tree
    last_action: Array


@configurable
class RecurrentQNetwork(nn.Module):
    """Observations, the actions before them, and `is_first` to dueling Q-values.

    Attributes:
        width: Of the dense layers before and after the recurrent one.
    """

    spec: dopa.EnvSpec
    num_actions: int
    encoder: networks.ModuleFactory | None = None
    recurrent: networks.ModuleFactory = networks.LSTM
    width: Count = 512

    @nn.compact
    def __call__(self, observations: Tree, last_action: Array, is_first: Array) -> Array:
        def dense(features: int, x: Array) -> Array:
            return networks.Dense(features, _STYLE.kernel_init)(x)

        x = networks.encode(self.encoder, self.spec, _STYLE, observations)
        action = jax.nn.one_hot(last_action, self.num_actions) * ~is_first.reshape(-1, 1)
        x = jnp.concatenate([_STYLE.activate(dense(self.width, x)), action], 1)
        x = _STYLE.activate(dense(self.width, networks.build(self.recurrent)(x, is_first)))
        advantages = dense(self.num_actions, x)
        return dense(1, x) + advantages - advantages.mean(1, keepdims=True)


@configurable
class R2D2Agent(dopa.ReplayAgent):
    """Double Q-learning on squashed values. The settings not listed here are as for `DQNAgent`.

    Args:
        recurrent: `@LSTM` or `@GRU`.
        optimizer: Adam at 1e-4 with eps 1e-3 by default.
        sequence_length: The steps of a sequence that have a loss. One may start at any step.
        burn_in: The timesteps before those, which only bring the stored recurrent state up to date.
    """

    actors_compute_priorities = False  # each would take a pass over a whole sequence

    greedy_settings: ClassVar[dict[str, Any]] = {"epsilon_eval": 0.0}

    def __init__(
        self,
        spec: dopa.EnvSpec,
        *,
        network: networks.ModuleFactory = RecurrentQNetwork,
        encoder: networks.ModuleFactory | None = None,
        recurrent: networks.ModuleFactory = networks.LSTM,
        optimizer: Any = None,
        gamma: Fraction = 0.997,
        update_horizon: Count = 5,
        sequence_length: Count = 40,
        burn_in: Natural = 8,
        min_replay_history: Natural = 20_000,
        update_period: Count = 640,
        updates_per_period: Count = 1,
        target_update_period: Count = 768_000,
        epsilon_train: Fraction = 0.01,
        epsilon_eval: Fraction = 0.001,
        epsilon_decay_period: Natural = 250_000,
        replay: Callable[..., Any] = dopa.PrioritizedReplayBuffer,
        plugins: tuple[Callable[..., Any], ...] = (),
        stack_size: Count | None = None,
        normalize_observations: bool = False,
    ) -> None:
        if not isinstance(spec.action_space, spaces.Discrete):
            raise dopa.DopaError(
                f"R2D2Agent needs Discrete actions, not {spec.action_space!s:.80}. Use @PPOAgent "
                "with `recurrent`."
            )
        super().__init__(
            spec,
            dopa.Inputs(spec, stack_size, normalize_observations),
            gamma=gamma,
            update_horizon=1,  # the loss builds its own returns
            min_replay_history=min_replay_history,
            update_period=update_period,
            updates_per_period=updates_per_period,
            create_replay=replay,
            sequence_length=sequence_length,
            burn_in=burn_in,
            plugins=plugins,
        )
        self.network = networks.build(
            network, spec=spec, num_actions=spec.num_actions, encoder=encoder, recurrent=recurrent
        )
        self.optimizer = dopa.as_optimizer(optimizer, optax.adam(1e-4, eps=1e-3))
        self.update_horizon, self.burn_in = update_horizon, burn_in
        self.target_update_period = target_update_period
        self.epsilon_start, self.epsilon_train, self.epsilon_eval = 1.0, epsilon_train, epsilon_eval
        self.epsilon_decay_period = epsilon_decay_period
        self._state_shapes = jax.eval_shape(
            lambda: self._initialize(jax.random.key(0), self.inputs.network_example())["memory"]
        )

    def init_params(self, key: Array, observations: Tree) -> Tree:
        variables = self._initialize(key, observations)
        return {name: tree for name, tree in variables.items() if name != "memory"}

    def initial_memory(self, num_envs: int) -> tuple[Tree, Carried]:
        state = jax.tree.map(lambda x: jnp.zeros((num_envs, *x.shape[1:])), self._state_shapes)
        return super().initial_memory(num_envs), Carried(state, jnp.zeros(num_envs, jnp.int32))

    def logged_extras(self, previous_actions: Array) -> Carried:
        """No state was stored, so the burn-in starts from zeros."""
        shape = previous_actions.shape
        state = jax.tree.map(lambda x: jnp.zeros((*shape, *x.shape[1:])), self._state_shapes)
        return Carried(state, previous_actions)

    def fix_epsilon(self, epsilon: float) -> None:
        self.epsilon_start = self.epsilon_train = epsilon

    def act(
        self, policy: dopa.Policy, memory: Tree, step: dopa.Step, key: Array, *, training: bool
    ) -> tuple[Array, Tree, Carried]:
        q_values, frames, state = self._take_in(policy, memory, step)
        action = self.choose(policy, q_values, step.action_mask, key, training=training)
        return action, (frames, Carried(state, action)), memory[1]

    def estimates(self, policy: dopa.Policy, memory: Tree, step: dopa.Step, key: Array) -> Tree:
        q_values = rl.signed_parabolic(self._take_in(policy, memory, step)[0])
        best = rl.select(q_values, rl.greedy(q_values, step.action_mask))
        return {"q_values": q_values, "value": best}

    def choose(
        self,
        policy: dopa.Policy,
        q_values: Array,
        action_mask: Array,
        key: Array,
        *,
        training: bool,
    ) -> Array:
        since_warmup, period = policy.steps - self.min_replay_history, self.epsilon_decay_period
        epsilon = rl.decaying_epsilon(since_warmup, period, self.epsilon_train, self.epsilon_start)
        return rl.epsilon_greedy(
            key, q_values, action_mask, epsilon if training else self.epsilon_eval
        )

    def unroll(
        self, params: Tree, state: Tree, observations: Tree, last_action: Array, is_first: Array
    ) -> tuple[Array, Tree]:
        """Squashed Q-values [batch, time, actions], and the recurrent state at the end."""
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (observations, last_action))
        q_values, changed = networks.apply(
            self.network, params | {"memory": state}, *flat, is_first, mutable=["memory"]
        )
        return q_values.reshape(*is_first.shape, -1), changed["memory"]

    def replayed_values(self, params: Tree, sequence: dopa.SequenceBatch) -> Array:
        """From the sampled timestep on. No gradient flows through the burn-in."""
        inputs = sequence.observation, sequence.extras.last_action, sequence.is_first
        state = jax.tree.map(lambda x: x[:, 0], sequence.extras.state)
        if self.burn_in:
            early = jax.tree.map(lambda x: x[:, : self.burn_in], inputs)
            _, state = self.unroll(jax.lax.stop_gradient(params), state, *early)
        return self.unroll(params, state, *jax.tree.map(lambda x: x[:, self.burn_in :], inputs))[0]

    def targets(self, values: Array, sequence: dopa.SequenceBatch) -> Array:
        """Squashed n-step returns, [batch, length]. They bootstrap sooner at the sequence's end."""
        times = jnp.arange(values.shape[1] - 1)
        windows = times[:, None] + jnp.arange(self.update_horizon)
        places = self.burn_in + jnp.minimum(windows, len(times))
        rewards, discounts, lengths = rl.n_step_return(
            rewards=sequence.reward[:, places],
            discounts=sequence.discount[:, places],
            is_transition=sequence.is_transition[:, places] & (windows < len(times)),
            gamma=self.gamma,
        )
        later = jnp.take_along_axis(rl.signed_parabolic(values), times + lengths, axis=1)
        return rl.signed_hyperbolic(rewards + discounts * later)

    def update(
        self, learner: dopa.Learner, batch: dopa.Batch, key: Array
    ) -> tuple[dopa.Learner, Array, Metrics]:
        sequence = batch.sequence
        assert sequence
        parts = sequence.action, sequence.action_mask, sequence.is_transition
        actions, masks, counts = jax.tree.map(lambda x: x[:, self.burn_in :], parts)
        q_target, select = (
            self.replayed_values(learner.target_params, sequence),
            jax.vmap(rl.select),
        )

        def loss(params: Tree) -> tuple[Array, tuple[Array, Metrics]]:
            q_values = self.replayed_values(params, sequence)
            targets = self.targets(select(q_target, jax.vmap(rl.greedy)(q_values, masks)), sequence)
            errors = jnp.where(counts[:, :-1], targets - select(q_values, actions)[:, :-1], 0)
            losses = 0.5 * (errors**2).sum(1)
            added, metrics = self.auxiliary_loss(params, learner, batch, key)
            metrics = metrics | {"loss": losses.mean()}
            return (batch.weight * (losses + added)).mean(), (jnp.abs(errors), metrics)

        params, optimizer_state, (errors, metrics) = dopa.gradient_step(
            self.optimizer, loss, learner.params, learner.optimizer_state, key
        )
        mean = errors.sum(1) / jnp.maximum(counts[:, :-1].sum(1), 1)
        priorities = _SHARE_OF_LARGEST * errors.max(1) + (1 - _SHARE_OF_LARGEST) * mean + 1e-5
        return learner._replace(params=params, optimizer_state=optimizer_state), priorities, metrics

    def sync_target(self, learner: dopa.Learner, steps: Array) -> dopa.Learner:
        due = (steps // self.target_update_period).astype(jnp.int32)  # which may wrap around
        return dopa.when(
            due - learner.target_syncs > 0,
            lambda each: each._replace(target_params=each.params, target_syncs=due),
            learner,
        )

    def _take_in(self, policy: dopa.Policy, memory: Tree, step: dopa.Step) -> tuple[Tree, ...]:
        """A timestep's squashed Q-values, and the frames and the recurrent state after it."""
        frames, carried = memory
        frames, observations = self.inputs.prepare(policy, frames, step)
        inputs = observations, carried.last_action, step.is_first
        inputs = jax.tree.map(lambda x: x[:, None], inputs)
        q_values, state = self.unroll(policy.params, carried.state, *inputs)
        return q_values[:, 0], frames, state

    def _initialize(self, key: Array, observations: Tree) -> Tree:
        size = len(jax.tree.leaves(observations)[0])
        inputs = observations, jnp.zeros(size, jnp.int32), jnp.ones((size, 1), bool)
        shape = size, self.spec.num_actions
        return networks.initialize(self.network, key, *inputs, output_shapes=shape)
