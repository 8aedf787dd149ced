"""The bonus of random network distillation (Burda et al., 2019)."""

import dataclasses
import functools
import math
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from gymnasium import spaces

from dopa.agents.epochs import fit_one_epoch
from dopa.agents.inputs import EXAMPLES, Inputs
from dopa.agents.optimizers import as_optimizer
from dopa.config.parameters import Count, Fraction, Natural, NonNegative, configurable
from dopa.networks.applying import apply
from dopa.networks.building import ModuleFactory, initialize
from dopa.networks.encoders import encode
from dopa.networks.images import pixel_range
from dopa.networks.layers import Dense, LayerStyle
from dopa.rl.statistics import Moments, ReturnScale, masked_mean
from dopa.types import Array, EnvSpec, Metrics, Trajectory, Tree, map_space

_CLIP = 5.0  # standard deviations
_INITIALIZERS = {
    "he_normal": nn.initializers.he_normal(),
    "orthogonal": nn.initializers.orthogonal(math.sqrt(2)),
}


class _Embedding(nn.Module):
    spec: EnvSpec
    encoder: ModuleFactory | None
    encoder_style: LayerStyle
    style: LayerStyle
    width: int
    hidden_layers: int

    @nn.compact
    def __call__(self, observations: Tree) -> Array:
        x = encode(self.encoder, self.spec, self.encoder_style, observations)
        for _ in range(self.hidden_layers):
            x = self.style.activate(Dense(self.width, self.style.kernel_init)(x))
        return Dense(self.width, self.style.kernel_init)(x)


class State(NamedTuple):
    target: Tree
    predictor: Tree
    optimizer_state: Tree
    moments: Tree  # of each number in an observation, pixels too
    errors: ReturnScale
    warmup_left: Array | None = None  # steps; None without a warm-up


@configurable
class RNDBonus:
    """A step earns the error in predicting a fixed random network's view of where it leads.

    `ppo_rnd.gin` binds the authors' networks and warm-up, which are not the defaults.

    Args:
        scale: Multiplies the error, once that is divided by the deviation of its discounted sums.
        gamma: The discount in those sums.
        encoder: For both networks, which see one frame and no stack.
        width: Of their dense layers and outputs.
        optimizer: Adam at 1e-4 by default.
        num_epochs: Passes that the predictor makes over each rollout.
        reward_weight: Multiplies the environment's reward, before the bonus is added.
        warmup_steps: Until this many, rollouts only feed the observations' statistics: there is no
            bonus, and the predictor does not learn.
        target_hidden_layers: Between the target's encoder and its outputs. The predictor has 2.
        initializer: Of both networks' weights. 'orthogonal' has a gain of sqrt(2).
        encoder_leak: The slope below 0 of the encoders' leaky ReLUs.
        hidden_leak: That of the hidden layers'.
    """

    def __init__(
        self,
        spec: EnvSpec,
        *,
        scale: NonNegative = 0.5,
        gamma: Fraction = 0.99,
        encoder: ModuleFactory | None = None,
        width: Count = 512,
        optimizer: Any = None,
        batch_size: Count = 256,
        num_epochs: Count = 1,
        reward_weight: NonNegative = 1.0,
        warmup_steps: Natural = 0,
        target_hidden_layers: Natural = 1,
        initializer: Literal["he_normal", "orthogonal"] = "he_normal",
        encoder_leak: Fraction = 0.01,
        hidden_leak: Fraction = 0.01,
    ) -> None:
        self._spec = spec = dataclasses.replace(spec, stack_size=1)
        encoder_style, style = (
            LayerStyle(
                _INITIALIZERS[initializer], functools.partial(nn.leaky_relu, negative_slope=leak)
            )
            for leak in (encoder_leak, hidden_leak)
        )
        self._target = _Embedding(spec, encoder, encoder_style, style, width, target_hidden_layers)
        self._predictor = _Embedding(spec, encoder, encoder_style, style, width, hidden_layers=2)
        self._optimizer = as_optimizer(optimizer, optax.adam(1e-4))
        self.gamma, self.reward_weight = gamma, reward_weight
        self._scale, self._batch_size = scale, batch_size
        self._num_epochs, self._warmup_steps = num_epochs, warmup_steps

    def init(self, key: Array) -> State:
        moments = map_space(
            lambda space: Moments.empty(space.shape) if isinstance(space, spaces.Box) else None,
            self._spec.observation_space,
        )
        example = self._standardize(moments, Inputs(self._spec, 1, False).example(EXAMPLES))
        target, predictor = (
            initialize(network, key, example, output_shapes=(EXAMPLES, network.width))
            for network, key in zip(
                (self._target, self._predictor), jax.random.split(key), strict=True
            )
        )
        errors = ReturnScale.empty(self._spec.num_envs)
        warmup = jnp.int32(self._warmup_steps) if self._warmup_steps else None
        return State(target, predictor, self._optimizer.init(predictor), moments, errors, warmup)

    def __call__(
        self, state: State, trajectory: Trajectory, key: Array
    ) -> tuple[State, Array, Metrics]:
        state, bonuses, metrics = self.pay(state, trajectory, key)
        return state, self.reward_weight * trajectory.steps.reward[1:] + bonuses, metrics

    def pay(
        self, state: State, trajectory: Trajectory, key: Array, *, episodic: bool = True
    ) -> tuple[State, Array, Metrics]:
        """The bonuses alone. The sums that scale them end with the episode if `episodic`."""
        counts = trajectory.is_transition
        reached = jax.tree.map(
            lambda x: x[1:].reshape(-1, *x.shape[2:]), trajectory.steps.observation
        )
        moments = map_space(
            lambda _, each, x: each and each.update(x, counts.ravel()),
            self._spec.observation_space,
            state.moments,
            reached,
        )
        state = state._replace(moments=moments)
        if (left := state.warmup_left) is None:
            state, bonuses = self._pay_and_learn(state, reached, counts, key, episodic)
        else:
            state, bonuses = jax.lax.cond(
                left > 0,
                lambda: (state._replace(warmup_left=left - counts.sum()), jnp.zeros(counts.shape)),
                lambda: self._pay_and_learn(state, reached, counts, key, episodic),
            )
        return state, bonuses, {"rnd_bonus": masked_mean(bonuses, counts)}

    def _pay_and_learn(
        self, state: State, reached: Tree, counts: Array, key: Array, episodic: bool
    ) -> tuple[State, Array]:
        inputs = self._standardize(state.moments, reached)
        examples = inputs, apply(self._target, state.target, inputs)

        errors = self._errors(state.predictor, examples).reshape(counts.shape)
        sums = state.errors.update(errors, counts, self.gamma, episodic=episodic)
        # The first few sums hardly differ, so their deviation alone would be no measure.
        spread = jnp.maximum(sums.moments.scale, sums.moments.mean * (1 - self.gamma))
        bonuses = jnp.where(counts, self._scale * errors / spread, 0)

        def epoch(start: tuple[Tree, Tree], key: Array) -> tuple[tuple[Tree, Tree], Array]:
            return fit_one_epoch(
                self._optimizer,
                lambda params, batch, counts, _: masked_mean(self._errors(params, batch), counts),
                start,
                examples,
                counts.ravel(),
                key,
                batch_size=self._batch_size,
            )

        keys = key[None] if self._num_epochs == 1 else jax.random.split(key, self._num_epochs)
        (predictor, optimizer_state), _ = jax.lax.scan(
            epoch, (state.predictor, state.optimizer_state), keys
        )
        state = state._replace(predictor=predictor, optimizer_state=optimizer_state, errors=sums)
        return state, bonuses

    def _errors(self, predictor: Tree, examples: tuple[Tree, Array]) -> Array:
        inputs, targets = examples
        return ((apply(self._predictor, predictor, inputs) - targets) ** 2).mean(-1)

    def _standardize(self, moments: Tree, observations: Tree) -> Tree:
        def standardize(space: Any, each: Moments | None, x: Array) -> Array:
            if each is None:
                return x
            # Encoders divide pixels by their range.
            return jnp.clip((x - each.mean) / each.scale, -_CLIP, _CLIP) * pixel_range(space)

        return map_space(standardize, self._spec.observation_space, moments, observations)
