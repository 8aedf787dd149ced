"""Generative adversarial imitation (Ho and Ermon, 2016), as a reward transform."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from gymnasium import spaces

from dopa.agents.epochs import fit_one_epoch
from dopa.agents.inputs import EXAMPLES, Inputs
from dopa.agents.optimizers import as_optimizer
from dopa.config.parameters import Count, Positive, Range, configurable
from dopa.envs.actions import action_placer, action_reader
from dopa.imitation.checking import load_demonstration
from dopa.imitation.expert import as_trajectory, stacked
from dopa.networks.actor_critics import CriticNetwork
from dopa.networks.applying import apply
from dopa.networks.building import ModuleFactory, build, initialize
from dopa.rl.statistics import masked_mean
from dopa.types import Array, EnvSpec, Metrics, Trajectory, Tree

_RECENT_STEPS = 4096  # over which the agent's rate of terminating is taken
_PRIOR_ENDINGS = 0.5  # so that neither rate is 0


class State(NamedTuple):
    params: Tree
    optimizer_state: Tree
    normalizer: Tree
    expert: tuple[Tree, Array]  # observations and actions
    experts_ending_rate: Array
    frames: Tree  # the stack before the trajectory's first timestep
    endings: Array  # this and `steps` fade with time
    steps: Array


@configurable
class GAILReward:
    """Replaces the reward with a discriminator's log-odds that the step was the expert's.

    Those are 0 where the two behave alike, so neither living nor dying pays in itself. A true
    terminal leads to an absorbing state (Kostrikov et al., 2019), whose log-odds are those of the
    expert's and the agent's rates of terminating.

    Args:
        demonstration: A file that `dopa.record` wrote. Its rewards serve only to check it.
        check_by_replay: Turn it off for an environment that cannot repeat an episode.
        gamma: The agent's, which sums the absorbing state's rewards.
        network: A module from observations and actions to log-odds [batch].
        optimizer: Adam at 1e-3 by default. The discriminator learns from each step once.
        batch_size: The agent's steps in an update, beside as many of the expert's.
        normalize_observations: By the demonstration's statistics.
        gradient_penalty: The weight of the log-odds' squared gradient between the agent's steps and
            the expert's (Thanh-Tung et al., 2019). Whole-number observations have no gradient.
    """

    def __init__(
        self,
        spec: EnvSpec,
        *,
        demonstration: str | None = None,
        check_by_replay: bool = True,
        gamma: Annotated[float, Range("from 0 to below 1", lambda value: 0 <= value < 1)] = 0.99,
        network: ModuleFactory = CriticNetwork,
        encoder: ModuleFactory | None = None,
        optimizer: Any = None,
        batch_size: Count = 128,
        normalize_observations: bool = False,
        gradient_penalty: Positive | None = None,
    ) -> None:
        stored = load_demonstration(self, demonstration, spec, replays=check_by_replay)
        self._spec, self._expert = spec, as_trajectory(stored, spec)
        self._inputs = Inputs(spec, None, normalize_observations)
        self._network = build(network, spec=spec, encoder=encoder)
        self._optimizer = as_optimizer(optimizer, optax.adam(1e-3))
        self._gamma, self._batch_size, self._gradient_penalty = gamma, batch_size, gradient_penalty

    def init(self, key: Array) -> State:
        inputs, expert = self._inputs, self._expert
        normalizer = inputs.update_normalizer(inputs.initial_normalizer(), expert)
        examples = stacked(inputs, expert), expert.actions[:, 0]
        examples = jax.tree.map(lambda x: jnp.asarray(x)[expert.is_transition[:, 0]], examples)
        example = self._features(
            normalizer, jax.tree.map(lambda x: x[np.zeros(EXAMPLES, int)], examples)
        )
        params = initialize(self._network, key, *example, output_shapes=(EXAMPLES,))
        frames, zero = inputs.initial_memory(self._spec.num_envs), jnp.float32(0)
        rate = jnp.float32((_terminates(expert).sum() + _PRIOR_ENDINGS) / len(examples[1]))
        optimizer_state = self._optimizer.init(params)
        return State(params, optimizer_state, normalizer, examples, rate, frames, zero, zero)

    def __call__(
        self, state: State, trajectory: Trajectory, key: Array
    ) -> tuple[State, Array, Metrics]:
        counts = trajectory.is_transition
        seen = self._inputs.stack_trajectory(trajectory._replace(memory=state.frames))
        seen = jax.tree.map(lambda x: x[:-1], seen)
        examples = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (seen, trajectory.actions))

        def loss(params: Tree, batch: Tree, counts: Array, key: Array) -> Array:
            drawn = jax.random.randint(key, counts.shape, 0, len(state.expert[1]))
            experts = jax.tree.map(lambda x: x[drawn], state.expert)
            own, experts = (self._features(state.normalizer, each) for each in (batch, experts))
            log_odds = functools.partial(apply, self._network, params)
            losses = jax.nn.softplus(-log_odds(*experts)) + jax.nn.softplus(log_odds(*own))
            if self._gradient_penalty is not None:
                shares = jax.random.uniform(jax.random.fold_in(key, 1), counts.shape)
                losses += self._gradient_penalty * squared_gradients(log_odds, own, experts, shares)
            return masked_mean(losses, counts) / 2

        (params, optimizer_state), mean_loss = fit_one_epoch(
            self._optimizer, loss, state[:2], examples, counts.ravel(), key, self._batch_size
        )
        fading, ends = jnp.exp(-counts.sum() / _RECENT_STEPS), _terminates(trajectory)
        state = state._replace(
            params=params,
            optimizer_state=optimizer_state,
            frames=None if state.frames is None else jax.tree.map(lambda x: x[-1], seen),
            endings=fading * state.endings + ends.sum(),
            steps=fading * state.steps + counts.sum(),
        )
        rewards = apply(self._network, params, *self._features(state.normalizer, examples))
        rewards = jnp.where(counts, rewards.reshape(counts.shape) + ends * self._absorbed(state), 0)
        return state, rewards, {"gail_reward": masked_mean(rewards, counts), "gail_loss": mean_loss}

    def _absorbed(self, state: State) -> Array:
        """The discounted sum of all rewards after a terminal."""
        agents_rate = (state.endings + _PRIOR_ENDINGS) / jnp.maximum(state.steps, 1)
        return self._gamma / (1 - self._gamma) * jnp.log(state.experts_ending_rate / agents_rate)

    def _features(self, normalizer: Tree, examples: tuple[Tree, Array]) -> tuple[Tree, Array]:
        observations, actions = examples
        space: Any = self._spec.action_space
        if isinstance(space, spaces.Box):  # as the environment got them, within its bounds
            actions = action_reader(space, jnp)(jax.vmap(action_placer(space, jnp))(actions))
        elif not isinstance(space, spaces.MultiBinary):
            is_several = isinstance(space, spaces.MultiDiscrete)
            actions = jax.nn.one_hot(actions, int(np.max(space.nvec if is_several else space.n)))
        flat = actions.reshape(len(actions), -1).astype(jnp.float32)
        return self._inputs.normalize(normalizer, observations), flat


def squared_gradients(
    function: Callable[..., Array], starts: Tree, ends: Tree, shares: Array
) -> Array:
    """Each row's, at its share of the way from start to end. Whole numbers stay at the start."""

    def is_real(x: Array) -> bool:
        return jnp.issubdtype(x.dtype, jnp.floating)

    def between(start: Array, end: Array) -> Array:
        share = shares.reshape(-1, *[1] * (start.ndim - 1))
        return start + share * (end - start) if is_real(start) else start

    points = jax.tree.map(between, starts, ends)
    gradients = jax.grad(lambda each: function(*each).sum(), allow_int=True)(points)
    return sum((x**2).reshape(len(x), -1).sum(1) for x in jax.tree.leaves(gradients) if is_real(x))


def _terminates(trajectory: Trajectory) -> Array:
    steps = trajectory.steps
    return trajectory.is_transition & steps.is_last[1:] & (steps.discount[1:] == 0)
