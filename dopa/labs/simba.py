"""SimbaV2 (Lee et al., 2025): SAC with its features and weights on the unit sphere."""

import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import dopa
from dopa import networks, rl
from dopa.config.parameters import Count, Fraction, Natural, NonNegative, Positive, configurable
from dopa.labs import Array, Metrics, Tree

_STYLE = networks.LayerStyle(nn.initializers.orthogonal())
_SHIFT = 3.0  # joins the input, so that its length survives normalising
_EXPANSION = 4
_LOG_STD_RANGE = -10.0, 2.0


def _unit(x: Array, axis: int = -1) -> Array:
    return x * jax.lax.rsqrt(jnp.maximum((x**2).sum(axis, keepdims=True), 1e-16))


class UnitDense(nn.Module):
    """No bias, and each unit's weights have length 1. The agent keeps them so, by this name."""

    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return networks.Dense(
            self.features, lambda *given: _unit(_STYLE.kernel_init(*given), 0), use_bias=False
        )(x)


class Scaler(nn.Module):
    """A learnt factor for each feature. It begins at `start`, and `scale` sets its pace."""

    start: float = 1.0
    scale: float = 1.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        factor = self.param("scale", nn.initializers.constant(self.scale), x.shape[-1:])
        return x * (factor * (self.start / self.scale))


def _torso(x: Array, width: int, num_blocks: int) -> Array:
    outer, inner = math.sqrt(2 / width), math.sqrt(2 / (_EXPANSION * width))
    x = _unit(jnp.pad(x, ((0, 0), (0, 1)), constant_values=_SHIFT))
    x = _unit(Scaler(outer, outer)(UnitDense(width)(x)))
    for _ in range(num_blocks):
        hidden = nn.relu(Scaler(inner, inner)(UnitDense(_EXPANSION * width)(x))) + 1e-8
        change = _unit(UnitDense(width)(hidden)) - x
        x = _unit(x + Scaler(1 / (num_blocks + 1), width**-0.5)(change))
    return x


class Head(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = Scaler()(UnitDense(x.shape[-1])(x))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return UnitDense(self.features)(x) + bias


@configurable
class SimbaV2ActorNetwork(nn.Module):
    """Observations to means and log standard deviations."""

    spec: dopa.EnvSpec
    num_outputs: int
    encoder: networks.ModuleFactory | None = None
    width: Count = 128
    num_blocks: Natural = 1

    @nn.compact
    def __call__(self, observations: Tree) -> tuple[Array, Array]:
        x = networks.encode(self.encoder, self.spec, _STYLE, observations)
        x, (low, high) = _torso(x, self.width, self.num_blocks), _LOG_STD_RANGE
        mean, spread = Head(self.num_outputs)(x), Head(self.num_outputs)(x)
        return mean, low + (high - low) * (1 + nn.tanh(spread)) / 2


@configurable
class SimbaV2CriticNetwork(nn.Module):
    """Observations and actions to logits [batch, num_atoms]."""

    spec: dopa.EnvSpec
    num_atoms: int
    encoder: networks.ModuleFactory | None = None
    width: Count = 512
    num_blocks: Natural = 2

    @nn.compact
    def __call__(self, observations: Tree, actions: Array) -> Array:
        x = networks.encode(self.encoder, self.spec, _STYLE, observations)
        x = _torso(jnp.concatenate([x, actions], 1), self.width, self.num_blocks)
        return Head(self.num_atoms)(x)


class Returns(NamedTuple):
    """Of the discounted sum of each episode's rewards so far."""

    running: Array  # [B]
    moments: rl.Moments
    largest: Array


@configurable
class SimbaV2Agent(dopa.SACAgent):
    """Its critics are categorical. gin's `SACAgent.*` settings apply, and these have new defaults.

    Args:
        optimizer: Adam at 1e-4 by default.
        vmax: The atoms run from -vmax to vmax.
        normalize_rewards: Scales replayed rewards so that the returns seen so far fit the atoms,
            and have a standard deviation of at most 1. Values are in those units.
    """

    def __init__(
        self,
        spec: dopa.EnvSpec,
        *,
        network: networks.ModuleFactory = SimbaV2ActorNetwork,
        critic_network: networks.ModuleFactory = SimbaV2CriticNetwork,
        optimizer: Any = None,
        gamma: Fraction = 0.99,
        initial_temperature: NonNegative = 0.01,
        target_entropy_per_dimension: float = -0.5,
        num_atoms: Count = 101,
        vmax: Positive = 5.0,
        normalize_rewards: bool = True,
        **kwargs: Any,
    ) -> None:
        if num_atoms < 2:
            raise dopa.DopaError("SimbaV2Agent.num_atoms must be at least 2. Raise it.")
        self.support = np.linspace(-vmax, vmax, num_atoms, dtype=np.float32)
        self.normalize_rewards = self.observes_in_order = normalize_rewards
        super().__init__(
            spec,
            network=network,
            critic_network=critic_network,
            optimizer=dopa.as_optimizer(optimizer, optax.adam(1e-4)),
            gamma=gamma,
            initial_temperature=initial_temperature,
            target_entropy_per_dimension=target_entropy_per_dimension,
            **kwargs,
        )

    def build_critic(self, factory: networks.ModuleFactory, **offered: Any) -> Any:
        return super().build_critic(factory, **offered, num_atoms=len(self.support))

    def init_critic(self, key: Array, observations: Tree, actions: Array) -> Tree:
        shape = len(actions), len(self.support)
        return networks.initialize(self.critic, key, observations, actions, output_shapes=shape)

    def init_own_state(self, params: Tree, key: Array) -> Returns:
        return Returns(jnp.zeros(self.spec.num_envs), rl.Moments.empty(), jnp.float32(0))

    def observe(self, state: Any, trajectory: dopa.Trajectory) -> Any:
        def add(running: Array, timestep: tuple[Array, Array]) -> tuple[Array, Array]:
            return (jnp.where(timestep[1], self.gamma * running + timestep[0], 0),) * 2

        (running, moments, largest), counts = state.learner.own_state, trajectory.is_transition
        running, sums = jax.lax.scan(add, running, (trajectory.steps.reward[1:], counts))
        largest = jnp.maximum(largest, jnp.abs(sums).max())
        learner = state.learner._replace(
            own_state=Returns(running, moments.update(sums, counts), largest)
        )
        return super().observe(state._replace(learner=learner), trajectory)

    def q_value(self, critics: Tree, observations: Tree, actions: Array) -> Array:
        probabilities = nn.softmax(self.action_values(critics, observations, actions))
        return (probabilities * self.support).sum(-1).min(0)

    def critic_losses(
        self, critics: Tree, learner: dopa.Learner, batch: dopa.Batch, key: Array
    ) -> tuple[Array, Tree]:
        action_t, bonus_t = self.next_action(learner, batch, key)
        all_t = nn.softmax(
            self.action_values(learner.target_params, batch.next_observation, action_t)
        )
        lower_t = rl.select(all_t.swapaxes(0, 1), (all_t * self.support).sum(-1).argmin(0))
        atoms = batch.backup(self.support + bonus_t[:, None])
        target = rl.project_onto_support(atoms, lower_t, self.support)
        logits = self.action_values(critics, batch.observation, batch.action)
        return -(target * nn.log_softmax(logits)).sum((0, 2)), None

    def update(
        self, learner: dopa.Learner, batch: dopa.Batch, key: Array
    ) -> tuple[dopa.Learner, Array, Metrics]:
        if self.normalize_rewards:
            _, moments, largest = learner.own_state
            scale = jnp.maximum(jnp.sqrt(moments.variance + 1e-8), largest / self.support[-1])
            batch = batch._replace(reward=batch.reward / scale)
        return super().update(learner, batch, key)

    def update_targets(self, learner: dopa.Learner, passed_on: Tree) -> dopa.Learner:
        def back_to_the_sphere(path: Any, x: Array) -> Array:
            return _unit(x, 0) if UnitDense.__name__ in jax.tree_util.keystr(path) else x

        params = jax.tree.map_with_path(back_to_the_sphere, learner.params)
        return super().update_targets(learner._replace(params=params), passed_on)
