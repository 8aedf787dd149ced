"""Bigger, better, faster (Schwarzer et al., 2023): SPR with a large network that is often reset."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax

import dopa
from dopa.config.parameters import Count, Fraction, Natural, NonNegative, configurable
from dopa.labs import Array, Metrics, Tree
from dopa.labs.spr import SPRAgent

_SHRUNK = "latent|auxiliary/model"  # the encoder and the transition model


@dataclasses.dataclass(frozen=True)
class _Cycle:
    """The updates from one reset to the next."""

    reset_period: int
    last_reset: int
    annealing_updates: int
    warm_up: int
    update_period: int
    updates_per_period: int

    def anneal(self, first: float, last: float, update: Array) -> Array:
        """Moves geometrically, and starts again with each reset."""
        steps = self.warm_up + (update // self.updates_per_period + 1) * self.update_period
        reset = jnp.minimum(steps, self.last_reset) // self.reset_period * self.reset_period
        periods_before = jnp.maximum((reset - self.warm_up - 1) // self.update_period, 0)
        since = update - periods_before * self.updates_per_period
        return first * (last / first) ** jnp.minimum(since / self.annealing_updates, 1)

    def gamma(self, first: float, last: float, update: Array) -> Array:
        return 1 - self.anneal(1 - first, 1 - last, update)


@configurable
class BBFAgent(SPRAgent):
    """Its target network trails the weights, and is what acts. `bbf.gin` has the other settings.

    Args:
        reset_period: Steps between resets.
        last_reset: There is none after this step, so that the network has time to recover.
        shrink_factor: The share of the encoder and the transition model that a reset keeps. All
            other weights start anew.
        first_gamma: After each reset, gamma moves from this to `gamma`.
        first_update_horizon: Likewise for `update_horizon`.
        annealing_updates: How many updates those two take.
        target_smoothing_coefficient: The share of the weights that each update gives the target.
        weight_decay: Of the default optimiser, AdamW at 1e-4 with eps 1.5e-4. Biases have none.
    """

    def __init__(
        self,
        spec: dopa.EnvSpec,
        *,
        reset_period: Count = 20_000,
        last_reset: Natural = 80_000,
        shrink_factor: Fraction = 0.5,
        first_gamma: Fraction = 0.97,
        gamma: Fraction = 0.997,
        first_update_horizon: Count = 10,
        update_horizon: Count = 3,
        annealing_updates: Count = 10_000,
        target_smoothing_coefficient: Fraction = 0.005,
        weight_decay: NonNegative = 0.1,
        optimizer: Any = None,
        min_replay_history: Natural = 2_000,
        update_period: Count = 1,
        updates_per_period: Count = 2,
        noisy: bool = False,
        **kwargs: Any,
    ) -> None:
        if max(first_gamma, gamma) == 1:
            raise dopa.DopaError("BBF anneals 1 - gamma geometrically. Bind gammas below 1.")
        pace = min_replay_history, update_period, updates_per_period
        self._cycle = cycle = _Cycle(reset_period, last_reset, annealing_updates, *pace)
        default = optax.adamw(1e-4, eps=1.5e-4, weight_decay=weight_decay, mask=_kernels)
        super().__init__(
            spec,
            gamma=functools.partial(cycle.gamma, first_gamma, gamma),
            update_horizon=functools.partial(cycle.anneal, first_update_horizon, update_horizon),
            optimizer=dopa.as_optimizer(optimizer, default),
            min_replay_history=min_replay_history,
            update_period=update_period,
            updates_per_period=updates_per_period,
            noisy=noisy,
            **kwargs,
        )
        self.shrink_factor = shrink_factor
        self.target_smoothing_coefficient = target_smoothing_coefficient

    def policy(self, state: Any) -> dopa.Policy:
        return super().policy(state)._replace(params=state.learner.target_params)

    def sync_target(self, learner: dopa.Learner, steps: Array) -> dopa.Learner:
        return learner

    def after_update(
        self, learner: dopa.Learner, batch: dopa.Batch, key: Array
    ) -> tuple[dopa.Learner, Metrics]:
        target = optax.incremental_update(
            learner.params, learner.target_params, self.target_smoothing_coefficient
        )
        period = self._cycle.reset_period
        is_due = self.is_due(period, learner.updates)
        is_due &= learner.steps // period * period <= self._cycle.last_reset
        reset = functools.partial(self._reset_both, key)
        return dopa.when(is_due, reset, learner._replace(target_params=target)), {}

    def _reset_both(self, key: Array, learner: dopa.Learner) -> dopa.Learner:
        shrunk = dopa.select_layers(learner.params, _SHRUNK)
        redrawn = jax.tree.map(lambda is_shrunk: not is_shrunk, shrunk)

        def reset(params: Tree, key: Array) -> Tree:
            fresh = self.fresh_params(key)
            params = dopa.shrink_and_perturb(params, fresh, shrunk, self.shrink_factor)
            return dopa.shrink_and_perturb(params, fresh, redrawn)

        params, target = map(reset, (learner.params, learner.target_params), jax.random.split(key))
        state = dopa.reset_optimizer(self.optimizer, learner.optimizer_state, params, redrawn)
        return learner._replace(params=params, target_params=target, optimizer_state=state)


def _kernels(params: Tree) -> Tree:
    return jax.tree.map(lambda x: x.ndim > 1, params)
