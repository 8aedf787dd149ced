"""Recycling dormant neurons (Sokar et al., 2023), as a plugin for any value agent."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import dopa
from dopa import networks
from dopa.config.parameters import Count, Natural, NonNegative, configurable
from dopa.labs import Array, Metrics, Tree

Units = dict[str, Array]  # by layer, a value for each of its units or inputs


class State(NamedTuple):
    activity: Units  # summed over the batches so far of the coming measurement
    dormant_fraction: Array  # at the last one


@configurable
class ReDo:
    """Bind `DQNAgent.plugins = [@ReDo]`. The metric `dormant_fraction` is of the last measurement.

    A dormant unit gets new incoming weights, and outgoing weights of 0. The optimiser forgets both.

    Args:
        period: Steps between measurements.
        threshold: A unit is dormant if its mean absolute activation is at most this share of its
            layer's mean.
        num_batches: A measurement is on the batches of this many updates, the last in its period.
        recycle: Turn it off to measure only.
        last_step: After this step, it only measures.
    """

    def __init__(
        self,
        agent: Any,
        *,
        period: Count = 4_000,
        threshold: NonNegative = 0.1,
        num_batches: Count = 8,
        recycle: bool = True,
        last_step: Natural | None = None,
    ) -> None:
        if not isinstance(agent, dopa.DQNAgent):
            raise dopa.DopaError("ReDo is for DQNAgent and its subclasses. Take it out of plugins.")
        self._agent, self._period, self._threshold = agent, period, threshold
        self._num_batches, self._recycle, self._last_step = num_batches, recycle, last_step

    def init(self, params: Tree) -> State:
        activity = jax.eval_shape(self._activity, params, self._agent.inputs.network_example())
        if not activity:
            raise dopa.DopaError(
                f"ReDo finds no hidden layer in {type(self._agent.network).__name__}. Pass each "
                "one's output through dopa.networks.LayerStyle(...).activate."
            )
        return State(jax.tree.map(jnp.zeros_like, activity), jnp.float32(0))

    def __call__(
        self, state: State, learner: dopa.Learner, batch: dopa.Batch, key: Array
    ) -> tuple[State, dopa.Learner, Metrics]:
        def measure(state: State) -> State:
            new = self._activity(learner.params, batch.observation)
            return state._replace(activity=jax.tree.map(jnp.add, state.activity, new))

        def conclude(both: tuple[State, dopa.Learner]) -> tuple[State, dopa.Learner]:
            (activity, _), learner = both
            dormant = jax.tree.map(lambda x: x <= self._threshold * x.mean(), activity)
            fraction = jnp.concatenate(list(dormant.values())).mean(dtype=jnp.float32)
            if self._last_step is not None:
                dormant = jax.tree.map(lambda x: x & (learner.steps <= self._last_step), dormant)
            if self._recycle:
                learner = self.recycle(learner, dormant, key)
            return State(jax.tree.map(jnp.zeros_like, activity), fraction), learner

        is_due = self._agent.is_due(self._period, learner.updates + jnp.arange(self._num_batches))
        state = dopa.when(is_due.any(), measure, state)
        state, learner = dopa.when(is_due[0], conclude, (state, learner))
        return state, learner, {"dormant_fraction": state.dormant_fraction}

    def recycle(self, learner: dopa.Learner, dormant: Units, key: Array) -> dopa.Learner:
        agent, params = self._agent, learner.params
        awake = jax.tree.map(jnp.logical_not, dormant)
        from_dormant, from_awake = self._reach(params, dormant), self._reach(params, awake)

        def layer_of(path: Any) -> str:
            is_own = path[0].key == "params"
            return "/".join(part.key for part in path[1:-1]) if is_own else ""

        def is_outgoing(path: Any, x: Array) -> Array:
            if (name := layer_of(path)) not in from_dormant or x.ndim < 2:
                return False
            return (from_dormant[name] & ~from_awake[name])[:, None]

        incoming = jax.tree.map_with_path(lambda x, _: dormant.get(layer_of(x), False), params)
        outgoing = jax.tree.map_with_path(is_outgoing, params)
        params = dopa.shrink_and_perturb(params, agent.fresh_params(key), incoming)
        params = dopa.shrink_and_perturb(params, jax.tree.map(jnp.zeros_like, params), outgoing)
        changed = jax.tree.map(jnp.logical_or, incoming, outgoing)
        state = dopa.reset_optimizer(agent.optimizer, learner.optimizer_state, params, changed)
        return learner._replace(params=params, optimizer_state=state)

    def _activity(self, params: Tree, observations: Tree) -> Units:
        activations = self._probe(params, observations).activations
        return {name: _by_unit(jnp.abs(x)).mean(0) for name, x in activations.items()}

    def _reach(self, params: Tree, units: Units) -> Units:
        """Which of each layer's inputs those units lead to, whatever reshaping lies between.

        It marks them with NaN, and wipes the mark off at each layer that it arrives at.
        """
        inputs = self._probe(
            params,
            self._agent.inputs.network_example(),
            on_activation=lambda name, x: jnp.where(units[name], jnp.nan, x),
            on_input=lambda name, x: jnp.nan_to_num(x),
        ).inputs
        return {name: _by_unit(jnp.isnan(x)).any(0) for name, x in inputs.items()}

    def _probe(self, params: Tree, observations: Tree, **edits: Any) -> networks.Probe:
        key = jax.random.key(0)  # for IQN's fractions; there is no noise
        return networks.probe(
            lambda: self._agent.q_values(params, observations, key, False), **edits
        )


def _by_unit(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])
