"""Evolution strategies (Salimans et al., 2017): a gradient from the returns of noisy weights."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from dopa.agents.action_head import ActionHead, probabilities
from dopa.agents.inputs import EXAMPLES, Inputs
from dopa.agents.optimizers import as_optimizer
from dopa.config.parameters import Count, NonNegative, Positive, configurable
from dopa.errors import DopaError
from dopa.inheritance import Declaring
from dopa.networks.actor_critics import ActorCriticNetwork
from dopa.networks.applying import apply
from dopa.networks.building import ModuleFactory, build, initialize
from dopa.rl.statistics import centered_ranks
from dopa.runtime.sharding import split_batch
from dopa.types import Array, EnvSpec, Metrics, Policy, Step, Trajectory, Tree


class State(NamedTuple):
    policy: Policy
    optimizer_state: Tree
    noise_seed: Array  # of this generation
    returns: Array  # of each member's episode so far
    next_normalizer: Tree  # takes over between generations, so that an episode sees only one


@configurable
class ESAgent(Declaring):
    """Each of the Runner's environments holds one member, which plays one episode a generation.

    Members i and i + num_envs / 2 add and subtract the same noise. With `Runner.num_actors`, the
    population is that many such groups.

    Args:
        network: As for PPO, so that the two can start from each other. Its values go unused.
        encoder: Replaces only the network's encoder.
        optimizer: Adam at 0.01 by default. A generation is one update.
        noise_std: Of the noise on every weight.
        weight_decay: The weight of half the squared norm in the loss. The authors' code does not
            divide its gradient by `noise_std`, so their coefficient is this times `noise_std`.
        sample_actions: Draws actions from the network's distribution, in training and evaluation.
            Otherwise both take the likeliest.
        initial_std: Of sampled Box actions, in units where the bounds are -1 and 1.
        rollout_length: Timesteps between looks at whether the generation is over.
    """

    learns_in_parts = True  # `observe` and `next_generation`, which actors call for themselves
    capabilities: ClassVar[Mapping[str, str]] = {"learns_in_parts": "learn"}

    greedy_settings: ClassVar[dict[str, Any]] = {"sample_actions": False}

    def __init__(
        self,
        spec: EnvSpec,
        *,
        network: ModuleFactory = ActorCriticNetwork,
        encoder: ModuleFactory | None = None,
        optimizer: Any = None,
        noise_std: Positive = 0.02,
        weight_decay: NonNegative = 0.005,
        sample_actions: bool = False,
        initial_std: Positive = 1.0,
        rollout_length: Count = 50,
        stack_size: Count | None = None,
        normalize_observations: bool = False,
    ) -> None:
        if spec.num_envs % 2:
            raise DopaError(
                f"ESAgent's population is Runner.num_envs = {spec.num_envs}, and its members come "
                "in pairs. Bind it to an even number, such as 64."
            )
        self.spec = spec
        self.inputs = Inputs(spec, stack_size, normalize_observations)
        self.head = ActionHead(spec, initial_std)
        self.network = build(network, spec=spec, num_outputs=self.head.num_outputs, encoder=encoder)
        self.optimizer = as_optimizer(optimizer, optax.adam(0.01))
        self.noise_std = noise_std
        self.weight_decay = weight_decay
        self.sample_actions = sample_actions
        self.rollout_length = rollout_length

    def init_params(self, key: Array, observations: Tree) -> Tree:
        shapes = (EXAMPLES, self.head.num_outputs), (EXAMPLES,)
        variables = initialize(self.network, key, observations, output_shapes=shapes)
        if others := sorted(variables.keys() - {"params"}):
            raise DopaError(
                f"The network keeps {others[0]!r} variables, and ES has no training pass that "
                "could update them. Use LayerNorm in place of BatchNorm, for example."
            )
        return {"network": variables, "head": self.head.init()}

    def init(self, key: Array, start_from: Policy | None = None) -> State:
        params_key, noise_key = jax.random.split(key)
        params = self.init_params(params_key, self.inputs.network_example())
        policy = self.inputs.first_policy(params, start_from)
        return State(
            policy,
            self.optimizer.init(policy.params),
            jax.random.key_data(noise_key),
            jnp.zeros(self.spec.num_envs),
            jax.tree.map(jnp.copy, policy.normalizer),
        )

    def policy(self, state: State) -> Policy:
        return state.policy

    def population_policy(self, state: State, group: Array = 0) -> Policy:
        center, to_params = ravel_pytree(state.policy.params)
        noise = self.noise_std * self._noise(state, group, len(center))
        members = jax.vmap(to_params)(jnp.concatenate([center + noise, center - noise]))
        return state.policy._replace(params=members)

    def initial_memory(self, num_envs: int) -> Tree:
        return self.inputs.initial_memory(num_envs)

    def act(
        self, policy: Policy, memory: Tree, step: Step, key: Array, *, training: bool
    ) -> tuple[Array, Tree, Tree]:
        def choose(params: Tree, observations: Tree, action_mask: Array, key: Array) -> Array:
            distribution = self._distribution(params, observations, action_mask)
            return distribution.sample(key) if self.sample_actions else distribution.mode()

        memory, observations = self.inputs.prepare(policy, memory, step)
        if not training:
            return choose(policy.params, observations, step.action_mask, key), memory, ()
        # Each member sees a batch of one.
        observations, masks = jax.tree.map(lambda x: x[:, None], (observations, step.action_mask))
        keys = jax.random.split(key, self.spec.num_envs)
        return jax.vmap(choose)(policy.params, observations, masks, keys)[:, 0], memory, ()

    def estimates(self, policy: Policy, memory: Tree, step: Step, key: Array) -> dict[str, Array]:
        _, observations = self.inputs.prepare(policy, memory, step)
        distribution = self._distribution(policy.params, observations, step.action_mask)
        return {"probabilities": probabilities(distribution)}

    def learn(self, state: State, trajectory: Trajectory, key: Array) -> tuple[State, Metrics]:
        state, is_over = self.observe(state, trajectory), trajectory.steps.is_last[-1].all()
        metrics = self.metrics(state.returns) | {"updates": is_over.astype(jnp.int32)}
        after = jax.lax.cond(
            is_over, lambda: self.next_generation(state, state.returns, key), lambda: state
        )
        return after, metrics

    def observe(self, state: State, trajectory: Trajectory) -> State:
        is_step = trajectory.is_transition
        return state._replace(
            policy=state.policy._replace(steps=state.policy.steps + is_step.sum()),
            returns=state.returns + jnp.where(is_step, trajectory.steps.reward[1:], 0).sum(0),
            next_normalizer=self.inputs.update_normalizer(state.next_normalizer, trajectory),
        )

    def metrics(self, returns: Array) -> Metrics:
        return {"mean_fitness": returns.mean(), "best_fitness": returns.max()}

    def gradient(self, state: State, returns: Array) -> Tree:
        """Of the loss. It is a mean over the members, so their number does not scale it."""
        center, to_params = ravel_pytree(state.policy.params)
        ranks = centered_ranks(returns).reshape(-1, 2, self.spec.num_envs // 2)

        def add_group(group: Array, ascent: Array) -> Array:
            noise = split_batch(self._noise(state, group, len(center)))
            # In full precision, since a GPU and the actors' CPUs must take the same step.
            return ascent + jnp.dot(ranks[group, 0] - ranks[group, 1], noise, precision="highest")

        ascent = jax.lax.fori_loop(0, len(ranks), add_group, jnp.zeros_like(center))
        return to_params(self.weight_decay * center - ascent / (len(returns) * self.noise_std))

    def next_generation(self, state: State, returns: Array, key: Array) -> State:
        """`returns` are those of all groups, one after another."""
        params, _, steps = state.policy
        updates, optimizer_state = self.optimizer.update(
            self.gradient(state, returns), state.optimizer_state, params
        )
        policy = Policy(optax.apply_updates(params, updates), state.next_normalizer, steps)
        blank = jnp.zeros_like(state.returns)
        return State(policy, optimizer_state, jax.random.key_data(key), blank, policy.normalizer)

    def _distribution(self, params: Tree, observations: Tree, action_mask: Array) -> Any:
        outputs, _ = apply(self.network, params["network"], observations)
        return self.head.distribution(params["head"], outputs, action_mask)

    def _noise(self, state: State, group: Array, size: int) -> Array:
        """[pairs, size], made anew from the seed wherever it is needed."""
        seed, pairs = jax.random.wrap_key_data(state.noise_seed), self.spec.num_envs // 2
        return jax.vmap(lambda pair: jax.random.normal(jax.random.fold_in(seed, pair), (size,)))(
            group * pairs + jnp.arange(pairs)
        )
