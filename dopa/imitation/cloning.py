"""Behaviour cloning (Pomerleau, 1988): the demonstrated actions are made the likeliest."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from dopa.agents.actor_critic import ActorCriticAgent, Seen
from dopa.agents.inputs import Inputs
from dopa.agents.optimizers import as_optimizer
from dopa.agents.rollout_agent import Examples
from dopa.config.parameters import Count, Positive, configurable
from dopa.imitation.checking import load_demonstration
from dopa.imitation.expert import as_trajectory, stacked
from dopa.networks.actor_critics import ActorCriticNetwork
from dopa.networks.building import ModuleFactory
from dopa.runtime.reductions import reduce_metrics
from dopa.runtime.sharding import split_batch
from dopa.types import Array, EnvSpec, Metrics, Policy, Step, Trajectory, Tree


class State(NamedTuple):
    policy: Policy
    optimizer_state: Tree
    expert: Examples | None  # [sequences, length, ...]; None in a loaded policy


@configurable
class BCAgent(ActorCriticAgent):
    """It has PPO's network, so a run of PPO or A2C can take its policy as `Runner.initial_policy`.

    It learns nothing from its own steps, which only pace the updates and show how well it plays.

    Args:
        demonstration: A file that `dopa.record` wrote.
        check_by_replay: Turn it off for an environment that cannot repeat an episode.
        optimizer: Adam at 1e-3 by default.
        update_period: Timesteps between two rounds of `num_updates`, summed over the environments.
        batch_size: Timesteps of the demonstration in an update.
        initial_std: Of Box actions. It stays as it is, for a later run to explore with.
        normalize_observations: By the demonstration's statistics.
    """

    def __init__(
        self,
        spec: EnvSpec,
        *,
        demonstration: str | None = None,
        check_by_replay: bool = True,
        network: ModuleFactory = ActorCriticNetwork,
        encoder: ModuleFactory | None = None,
        recurrent: ModuleFactory | None = None,
        optimizer: Any = None,
        update_period: Count = 100,
        num_updates: Count = 100,
        batch_size: Count = 64,
        sequence_length: Count = 32,
        initial_std: Positive = 1.0,
        greedy_eval: bool = True,
        stack_size: Count | None = None,
        normalize_observations: bool = False,
    ) -> None:
        super().__init__(
            spec,
            Inputs(spec, stack_size, normalize_observations),
            as_optimizer(optimizer, optax.adam(1e-3)),
            network=network,
            encoder=encoder,
            recurrent=recurrent,
            sequence_length=1,
            initial_std=initial_std,
            greedy_eval=greedy_eval,
            gamma=1.0,
            lambda_=1.0,
            update_period=update_period,
            num_epochs=1,
            batch_size=None,
            max_gradient_norm=None,
        )
        self.sequence_length = min(sequence_length, batch_size) if self.is_recurrent else 1
        self._draws = num_updates, batch_size // self.sequence_length
        self._expert = None
        if spec.create_environment:  # a loaded policy needs no demonstration
            stored = load_demonstration(self, demonstration, spec, replays=check_by_replay)
            self._expert = as_trajectory(stored, spec)

    def init(self, key: Array, start_from: Policy | None = None) -> Any:
        (policy, optimizer_state), expert = super().init(key, start_from), self._expert
        if expert is None:
            return State(policy, optimizer_state, None)
        normalizer = self.inputs.update_normalizer(policy.normalizer, expert)
        is_first, actions, counts = (
            x[:, 0] for x in (expert.steps.is_first[:-1], expert.actions, expert.is_transition)
        )
        seen = Seen(stacked(self.inputs, expert), is_first)
        examples = Examples(seen, None, actions, None, None, None, counts)
        sequences = jax.tree.map(self._cut, examples)
        return State(policy._replace(normalizer=normalizer), optimizer_state, sequences)

    def learn(self, state: Any, trajectory: Trajectory, key: Array) -> tuple[Any, Metrics]:
        policy, expert = state.policy, state.expert
        starts = self._starting_states(policy, expert.observation) if self.is_recurrent else None

        def update(carry: tuple[Tree, Tree], drawn: Array) -> tuple[Any, Metrics]:
            batch = jax.tree.map(lambda x: x[drawn].reshape(-1, *x.shape[2:]), expert)
            memory = jax.tree.map(lambda x: x[drawn].repeat(self.sequence_length, 0), starts)
            batch = batch._replace(observation=self._see(policy, batch.observation, memory))
            params, optimizer_state, metrics = self.update(*carry, split_batch(batch), key)
            return (params, optimizer_state), metrics

        draws = jax.random.randint(key, self._draws, 0, len(expert.action))
        start = policy.params, state.optimizer_state
        (params, optimizer_state), metrics = jax.lax.scan(update, start, draws)
        policy = Policy(params, policy.normalizer, policy.steps + trajectory.is_transition.sum())
        metrics = reduce_metrics(metrics) | {"updates": len(draws)}
        return State(policy, optimizer_state, expert), metrics

    def estimates(self, policy: Policy, memory: Tree, step: Step, key: Array) -> dict[str, Array]:
        return super().estimates(policy, memory, step, key) | {"value": None}  # it learns none

    def loss(self, params: Tree, batch: Examples, key: Array) -> tuple[Array, Metrics]:
        params = params | {"head": jax.lax.stop_gradient(params["head"])}
        loss = -batch.mean(self.predict_batch(params, batch)[0].log_prob(batch.action))
        return loss, {"loss": loss}

    def _cut(self, x: Array) -> Array:
        padding = [(0, -len(x) % self.sequence_length)] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding).reshape(-1, self.sequence_length, *x.shape[1:])

    def _see(self, policy: Policy, raw: Seen, memory: Tree) -> Seen:
        return Seen(self.inputs.normalize(policy.normalizer, raw.observation), raw.is_first, memory)

    def _starting_states(self, policy: Policy, sequences: Seen) -> Tree:
        """What the network remembers at each sequence's start, having watched all before it."""

        def watch(memory: Tree, raw: Seen) -> tuple[Tree, Tree]:
            seen = self._see(policy, raw, memory)
            after = self.predict(policy.params, seen, None, self.sequence_length)[2]
            return after, jax.tree.map(lambda x: x[0], memory)

        return jax.lax.scan(watch, self.initial_memory(1).state, sequences)[1]
