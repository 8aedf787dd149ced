"""Deep Q-learning (Mnih et al., 2015), with n-step returns and double Q (van Hasselt, 2016)."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import optax

from dopa.agents.action_spaces import require_actions
from dopa.agents.augmentation import image_augmentation
from dopa.agents.inputs import EXAMPLES, Inputs
from dopa.agents.optimizers import as_optimizer, gradient_step
from dopa.agents.replay_agent import Learner, ReplayAgent
from dopa.config.parameters import Count, Fraction, Natural, Schedule, configurable
from dopa.errors import DopaError
from dopa.networks.applying import apply
from dopa.networks.building import ModuleFactory, build, initialize
from dopa.networks.q_networks import QNetwork
from dopa.replay.buffer import ReplayBuffer, ReplayState
from dopa.replay.interface import Batch
from dopa.replay.prioritized import PrioritizedReplayBuffer, priorities_from
from dopa.rl.distributions import decaying_epsilon, epsilon_greedy, greedy, mask_illegal, select
from dopa.rl.losses import huber
from dopa.runtime import counts
from dopa.runtime.platforms import by_platform
from dopa.types import Array, EnvSpec, Metrics, Policy, Step, Tree

ReplayScheme = Literal["uniform", "prioritized"]
_REPLAYS = {"uniform": ReplayBuffer, "prioritized": PrioritizedReplayBuffer}


@configurable
class DQNAgent(ReplayAgent):
    """The defaults are Dopamine's for Atari. Periods count agent steps, summed over environments.

    Args:
        network: A module from observations to [batch, num_actions].
        encoder: Replaces only the network's encoder.
        optimizer: Adam at 6.25e-5 with eps 1.5e-4 by default.
        gamma: A number, or a schedule over the updates.
        update_horizon: The n of n-step returns: a number, or a schedule whose values are rounded.
        monte_carlo_weight: The share of the target that is the return to the episode's end: the
            mixed Monte Carlo update of Bellemare et al. (2016).
        monte_carlo_horizon: That return bootstraps after this many steps.
        min_replay_history: Steps before the first update: the warm-up.
        updates_per_period: Updates in each `update_period`, each on a new batch.
        epsilon_start: Epsilon during the warm-up.
        epsilon_decay_period: Steps after the warm-up over which it falls to `epsilon_train`.
        double_dqn: The online network chooses the target's action.
        loss_type: For agents that learn a single value for each action.
        replay: A `dopa.Replay`, in place of the one that `replay_scheme` chooses.
        sequence_length: Each batch's `sequence` holds this many steps from its transitions on.
        burn_in: And this many timesteps before them.
        plugins: Each is a `dopa.Plugin`, which follows every update.
        data_augmentation: Shifts replayed images and varies their intensity.
        stack_size: Frames in a state; by default 4 for Atari screens and otherwise 1.
        normalize_observations: Standardises numeric fields by running statistics.
    """

    greedy_settings: ClassVar[dict[str, Any]] = {"epsilon_eval": 0.0}
    fixed_epsilon: float | None = None  # in place of the schedule
    draws_plain_batches = True  # but for Monte Carlo returns

    def __init__(
        self,
        spec: EnvSpec,
        *,
        network: ModuleFactory = QNetwork,
        encoder: ModuleFactory | None = None,
        optimizer: Any = None,
        gamma: Fraction | Schedule = 0.99,
        update_horizon: Count | Schedule = 1,
        monte_carlo_weight: Fraction = 0.0,
        monte_carlo_horizon: Count = 1_000,
        min_replay_history: Natural = 20_000,
        update_period: Count = 4,
        updates_per_period: Count = 1,
        target_update_period: Count = 8_000,
        epsilon_start: Fraction = 1.0,
        epsilon_train: Fraction = 0.01,
        epsilon_eval: Fraction = 0.001,
        epsilon_decay_period: Natural = 250_000,
        double_dqn: bool = False,
        loss_type: Literal["mse", "huber"] = "mse",
        replay_scheme: ReplayScheme = "uniform",
        replay: Callable[..., Any] | None = None,
        sequence_length: Natural = 0,
        burn_in: Natural = 0,
        plugins: tuple[Callable[..., Any], ...] = (),
        data_augmentation: bool = False,
        stack_size: Count | None = None,
        normalize_observations: bool = False,
    ) -> None:
        require_actions(self, spec, "Discrete")
        super().__init__(
            spec,
            Inputs(spec, stack_size, normalize_observations),
            gamma=gamma,
            update_horizon=update_horizon,
            min_replay_history=min_replay_history,
            update_period=update_period,
            updates_per_period=updates_per_period,
            create_replay=replay or _REPLAYS[replay_scheme],
            sequence_length=sequence_length,
            burn_in=burn_in,
            plugins=plugins,
        )
        if monte_carlo_weight and not isinstance(self.replay, ReplayBuffer):
            raise DopaError(
                "Monte Carlo returns are read from a ReplayBuffer. Make your replay a subclass of "
                "that, or leave DQNAgent.monte_carlo_weight unbound."
            )
        if monte_carlo_weight and getattr(self.replay, "relabels", False):
            raise DopaError(
                "A Monte Carlo return is that of pursuing the episode's own goal, which hindsight "
                "replay changes. Leave DQNAgent.monte_carlo_weight unbound."
            )
        self._create_network = functools.partial(build, network, spec=spec, encoder=encoder)
        self.network_settings: dict[str, Any] = {"num_actions": spec.num_actions}
        self.optimizer = as_optimizer(optimizer, optax.adam(6.25e-5, eps=1.5e-4))
        self.monte_carlo_weight = monte_carlo_weight
        self.draws_plain_batches = self.draws_plain_batches and not monte_carlo_weight
        self.monte_carlo_horizon = monte_carlo_horizon
        self.target_update_period = target_update_period
        self.epsilon_start = epsilon_start
        self.epsilon_train = epsilon_train
        self.epsilon_eval = epsilon_eval
        self.epsilon_decay_period = epsilon_decay_period
        self.double_dqn = double_dqn
        self.loss_type = loss_type
        self.augment = image_augmentation(spec) if data_augmentation else None

    @functools.cached_property
    def network(self) -> Any:
        """Created on first use, once a subclass has added its `network_settings`."""
        return self._create_network(**self.network_settings)

    def init_params(self, key: Array, observations: Tree) -> Tree:
        shape = [self.network_settings.get(name) for name in ("num_actions", "num_atoms")]
        return initialize(
            self.network, key, observations, output_shapes=(EXAMPLES, *filter(None, shape))
        )

    def outputs(self, params: Tree, observations: Tree, key: Array, training: bool = True) -> Array:
        """What the network says of each action: [batch, num_actions, ...]."""
        return apply(self.network, params, observations, rngs={"noise": key} if training else {})

    def expectation(self, outputs: Array) -> Array:
        return outputs

    def q_values(
        self, params: Tree, observations: Tree, key: Array, training: bool = True
    ) -> Array:
        return self.expectation(self.outputs(params, observations, key, training))

    def epsilon(self, steps: Array) -> Array:
        since_warmup, period = steps - self.min_replay_history, self.epsilon_decay_period
        return decaying_epsilon(since_warmup, period, self.epsilon_train, self.epsilon_start)

    def fix_epsilon(self, epsilon: float) -> None:
        """Each of Ape-X's actors explores at a constant rate of its own."""
        self.fixed_epsilon = self.epsilon_start = self.epsilon_train = epsilon

    def choose(
        self, policy: Policy, observations: Tree, action_mask: Array, key: Array, *, training: bool
    ) -> Array:
        network_key, choice_key = jax.random.split(key)
        q_values = self.q_values(policy.params, observations, network_key, training)
        epsilon = self.fixed_epsilon if training else self.epsilon_eval
        if epsilon is None:
            epsilon = self.epsilon(policy.steps)
        return epsilon_greedy(choice_key, q_values, action_mask, epsilon)

    def estimates(self, policy: Policy, memory: Tree, step: Step, key: Array) -> dict[str, Array]:
        _, observations = self.inputs.prepare(policy, memory, step)
        q_values = self.q_values(policy.params, observations, jax.random.split(key)[0], False)
        return {"q_values": q_values, "value": mask_illegal(q_values, step.action_mask).max(-1)}

    def best_next_action(self, learner: Learner, batch: Batch, key: Array) -> Array:
        """With the same key, this shares its pass through the target network with `target`."""
        params = learner.target_params
        if self.double_dqn:
            params, key = learner.params, jax.random.fold_in(key, 1)
        return greedy(self.q_values(params, batch.next_observation, key), batch.next_action_mask)

    def target(self, learner: Learner, batch: Batch, key: Array) -> Array:
        """What the network should say of each transition's action."""
        q_t = self.outputs(learner.target_params, batch.next_observation, key)
        return batch.backup(select(q_t, self.best_next_action(learner, batch, key)))

    def loss(self, params: Tree, batch: Batch, target: Array, key: Array) -> Array:
        """One loss for each transition; or those and their priorities, by default their roots."""
        error = target - select(self.outputs(params, batch.observation, key), batch.action)
        return huber(error) if self.loss_type == "huber" else error**2

    def draw(self, replay: ReplayState, key: Array, index: Array) -> Batch:
        batch = super().draw(replay, key, index)
        if not self.monte_carlo_weight:
            return batch
        assert isinstance(self.replay, ReplayBuffer)
        to_the_end = self.replay.gather(replay.ring, batch.slot, index, self.monte_carlo_horizon)
        return batch._replace(monte_carlo=to_the_end)

    def update(self, learner: Learner, batch: Batch, key: Array) -> tuple[Learner, Array, Metrics]:
        target_key, loss_key, *image_keys, auxiliary_key = jax.random.split(key, 6)
        if augment := self.augment:
            batch = batch.map_observations(lambda x, which: augment(x, image_keys[which]))
        target = self.target(learner, batch, target_key)
        far_target = batch.monte_carlo and self.target(learner, batch.monte_carlo, target_key)

        def weighted_loss(params: Tree) -> tuple[Array, tuple[Array, Metrics]]:
            def loss(target: Array) -> Any:
                return self.loss(params, batch, target, loss_key)

            def mix(both: Array) -> Array:
                return both[0] + self.monte_carlo_weight * (both[1] - both[0])

            if far_target is None:
                result = loss(target)
            else:  # mixing the losses mixes the targets, distributions too; vmap shares the network
                result = jax.tree.map(mix, jax.vmap(loss)(jnp.stack([target, far_target])))
            has_priorities = isinstance(result, tuple)
            losses, priorities = result if has_priorities else (result, priorities_from(result))
            added, metrics = self.auxiliary_loss(params, learner, batch, auxiliary_key)
            metrics = {"loss": losses.mean()} | metrics
            return (batch.weight * (losses + added)).mean(), (priorities, metrics)

        params, optimizer_state, (priorities, metrics) = gradient_step(
            self.optimizer, weighted_loss, learner.params, learner.optimizer_state, key
        )
        return learner._replace(params=params, optimizer_state=optimizer_state), priorities, metrics

    def sync_target(self, learner: Learner, steps: Array) -> Learner:
        due = counts.wrapped(steps // self.target_update_period)
        before, synced = (learner.target_params, learner.target_syncs), (learner.params, due)
        choose = functools.partial(jnp.where, due - learner.target_syncs > 0)
        target_params, target_syncs = by_platform(
            # A loop of no or one turn: unlike `cond`, it copies nothing when no sync is due.
            cpu=lambda: jax.lax.while_loop(lambda x: due - x[1] > 0, lambda _: synced, before),
            accelerator=lambda: jax.tree.map(choose, synced, before),
        )
        return learner._replace(target_params=target_params, target_syncs=target_syncs)
