"""Parallelised Q-learning (Gallici et al., 2025): no replay and no target network.

Many environments stand in for the replay, and layer normalisation for the target network.
"""

from typing import Any, ClassVar

import jax
import optax

from dopa.agents.action_spaces import require_actions
from dopa.agents.inputs import EXAMPLES, Inputs
from dopa.agents.optimizers import as_optimizer
from dopa.agents.rollout_agent import Examples, RolloutAgent
from dopa.config.parameters import Count, Fraction, Natural, Positive, configurable
from dopa.networks.applying import apply
from dopa.networks.building import ModuleFactory, build, initialize
from dopa.networks.q_networks import QNetwork
from dopa.rl.distributions import decaying_epsilon, epsilon_greedy, greedy, mask_illegal, select
from dopa.types import Array, EnvSpec, Metrics, Policy, Step, Tree


@configurable
class PQNAgent(RolloutAgent):
    """The defaults are the authors' for Atari, with 128 environments and 10M steps.

    Their network is not the default one: `pqn.gin` binds its encoder and initial weights.

    Args:
        network: A module from observations to [batch, num_actions].
        optimizer: RAdam at 2.5e-4 by default.
        layer_norm: Passed to the network. Turn it off for one that normalises in its own way.
        update_period: Timesteps in a rollout, summed over the environments.
    """

    greedy_settings: ClassVar[dict[str, Any]] = {"epsilon_eval": 0.0}

    def __init__(
        self,
        spec: EnvSpec,
        *,
        network: ModuleFactory = QNetwork,
        encoder: ModuleFactory | None = None,
        optimizer: Any = None,
        layer_norm: bool = True,
        gamma: Fraction = 0.99,
        lambda_: Fraction = 0.65,
        update_period: Count = 4096,
        num_epochs: Count = 2,
        batch_size: Count = 128,
        max_gradient_norm: Positive | None = 10.0,
        epsilon_train: Fraction = 0.001,
        epsilon_eval: Fraction = 0.0,
        epsilon_decay_period: Natural = 1_000_000,
        stack_size: Count | None = None,
        normalize_observations: bool = False,
    ) -> None:
        require_actions(self, spec, "Discrete")
        super().__init__(
            spec,
            Inputs(spec, stack_size, normalize_observations),
            as_optimizer(optimizer, optax.radam(2.5e-4)),
            gamma=gamma,
            lambda_=lambda_,
            update_period=update_period,
            num_epochs=num_epochs,
            batch_size=batch_size,
            max_gradient_norm=max_gradient_norm,
        )
        self.network = build(
            network, spec=spec, num_actions=spec.num_actions, encoder=encoder, layer_norm=layer_norm
        )
        self.epsilon_train = epsilon_train
        self.epsilon_eval = epsilon_eval
        self.epsilon_decay_period = epsilon_decay_period

    def init_params(self, key: Array, observations: Tree) -> Tree:
        shape = EXAMPLES, self.spec.num_actions
        return initialize(self.network, key, observations, output_shapes=shape)

    def q_values(
        self, params: Tree, observations: Tree, key: Array, training: bool = True
    ) -> Array:
        return apply(self.network, params, observations, rngs={"noise": key} if training else {})

    def choose(
        self, policy: Policy, observations: Tree, action_mask: Array, key: Array, *, training: bool
    ) -> tuple[Array, Array, Tree]:
        network_key, choice_key = jax.random.split(key)
        q_values = self.q_values(policy.params, observations, network_key, training)
        epsilon = decaying_epsilon(policy.steps, self.epsilon_decay_period, self.epsilon_train)
        action = epsilon_greedy(
            choice_key, q_values, action_mask, epsilon if training else self.epsilon_eval
        )
        # With the best action's value as the state's, the lambda-return is Peng's Q(lambda).
        return action, select(q_values, greedy(q_values, action_mask)), ()

    def estimates(self, policy: Policy, memory: Tree, step: Step, key: Array) -> dict[str, Array]:
        _, observations = self.inputs.prepare(policy, memory, step)
        q_values = self.q_values(policy.params, observations, jax.random.split(key)[0], False)
        return {"q_values": q_values, "value": mask_illegal(q_values, step.action_mask).max(-1)}

    def loss(self, params: Tree, batch: Examples, key: Array) -> tuple[Array, Metrics]:
        q = select(self.q_values(params, batch.observation, key), batch.action)
        loss = 0.5 * batch.mean((batch.value + batch.advantage - q) ** 2)
        return loss, {"loss": loss}
