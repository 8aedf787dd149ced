"""The agents that the shared suites run. A new agent joins them all with one entry here."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

import dopa
from dopa.agents.actor_critic import Seen

_REPLAY = ["ReplayBuffer.max_capacity = 400", "ReplayBuffer.batch_size = 16"]
_DQN = [
    *_REPLAY,
    "DQNAgent.min_replay_history = 20",
    "DQNAgent.target_update_period = 10",
    "DQNAgent.epsilon_decay_period = 100",
    "QNetwork.hidden_units = [16]",
]


_ATOMS = ("C51Agent.vmin = -12", "C51Agent.vmax = 12")
_IQN = [
    *_DQN,
    "ImplicitQuantileAgent.num_tau_samples = 4",
    "ImplicitQuantileAgent.num_tau_prime_samples = 4",
    "ImplicitQuantileNetwork.hidden_units = [16, 16]",
    "ImplicitQuantileNetwork.quantile_embedding_dim = 8",
]
_SAC = [
    *_REPLAY,
    "SACAgent.min_replay_history = 20",
    "SACAgent.update_period = 2",
    "GaussianActorNetwork.hidden_units = [16]",
]
_SAC_CRITIC = [*_SAC, "CriticNetwork.hidden_units = [16]"]
_NO_ENTROPY = "SACAgent.initial_temperature = 0"
_QUICK_TARGETS = _NO_ENTROPY, "SACAgent.target_smoothing_coefficient = 0.2"
_ACTOR_AND_CRITIC = [
    *_REPLAY,
    "DeterministicActorNetwork.hidden_units = [16]",
    "CriticNetwork.hidden_units = [16]",
]
_TD3 = [*_ACTOR_AND_CRITIC, "TD3Agent.min_replay_history = 20", "TD3Agent.update_period = 2"]
_NARROW = "ActorCriticNetwork.hidden_units = [16]"
_PPO = [
    "PPOAgent.update_period = 32",
    "PPOAgent.batch_size = 16",
    "PPOAgent.num_epochs = 2",
    _NARROW,
]
_A2C = ["A2CAgent.update_period = 9", _NARROW]
_NO_BONUS = ("Munchausen.alpha = 0", "Munchausen.tau = 1e-3")


def _best_q(agent, policy, observations):
    """Of the actions that are ever legal in `KnownValues`."""
    return agent.q_values(policy.params, observations, jax.random.key(0), False)[:, 1:].max(-1)


def _sac_value(agent, policy, observations):
    actions = jnp.tanh(agent.distribution(policy.params, observations).mean)
    return agent.worth(policy.params["critics"], observations, actions)


def _estimated_value(agent, policy, observations):
    step = dopa.Step(observations, None, None, None, None)
    return agent.estimates(policy, None, step, jax.random.key(0))["value"]


def _critic_value(agent, policy, observations):
    return agent.predict(policy.params, Seen(observations), None)[1]


@dataclasses.dataclass(frozen=True)
class AgentCase:
    name: str
    small: list[str]  # bindings that make it learn from the first few dozen steps
    value: Callable | None  # (agent, policy, observations) -> the states' values
    discrete: bool = True
    continuous: bool = False
    n_step: bool = True
    plain_values: tuple[str, ...] = ()  # bindings under which its values are the task's own

    @property
    def bindings(self):
        return [f"Runner.create_agent_fn = @{self.name}", *self.small]


CORE = ["dqn", "sac", "ppo"]  # enough for what does not depend on an agent's own mathematics
ONE_OF_EACH_BASE = ["dqn", "ppo"]  # enough for what ReplayAgent and RolloutAgent do for them all
_BOX_ONLY = {"discrete": False, "continuous": True}
_ON_POLICY = {"continuous": True, "n_step": False}
AGENTS = {
    "dqn": AgentCase("DQNAgent", _DQN, _best_q),
    "c51": AgentCase("C51Agent", _DQN, _best_q, plain_values=_ATOMS),
    "rainbow": AgentCase("RainbowAgent", _DQN, _best_q, plain_values=_ATOMS),
    "full_rainbow": AgentCase("FullRainbowAgent", _DQN, _best_q, plain_values=_ATOMS),
    "quantile": AgentCase("QuantileAgent", [*_DQN, "QuantileAgent.num_atoms = 8"], _best_q),
    "implicit_quantile": AgentCase("ImplicitQuantileAgent", _IQN, _best_q),
    "munchausen_dqn": AgentCase("MunchausenDQNAgent", _DQN, _best_q, plain_values=_NO_BONUS),
    "munchausen_iqn": AgentCase("MunchausenIQNAgent", _IQN, _best_q, plain_values=_NO_BONUS),
    "pqn": AgentCase(
        "PQNAgent",
        [
            "PQNAgent.update_period = 32",
            "PQNAgent.batch_size = 16",
            "PQNAgent.epsilon_decay_period = 100",
            "PQNAgent.epsilon_train = 0.2",
            "QNetwork.hidden_units = [16]",
        ],
        _best_q,
        n_step=False,
        plain_values=("PQNAgent.num_epochs = 8",),
    ),
    "sac": AgentCase("SACAgent", _SAC_CRITIC, _sac_value, **_BOX_ONLY, plain_values=_QUICK_TARGETS),
    "tqc": AgentCase(
        "TQCAgent",
        [*_SAC_CRITIC, "TQCAgent.num_atoms = 4", "TQCAgent.dropped_atoms = 1"],
        _sac_value,
        **_BOX_ONLY,
        plain_values=(*_QUICK_TARGETS, "TQCAgent.dropped_atoms = 0"),
    ),
    "crossq": AgentCase(
        "CrossQAgent",
        [*_SAC, "RenormCriticNetwork.hidden_units = [16]"],
        _sac_value,
        **_BOX_ONLY,
        plain_values=(  # the values wander with the running statistics, so those move slowly
            _NO_ENTROPY,
            "RenormCriticNetwork.momentum = 0.999",
            "RenormCriticNetwork.warmup_updates = 0",
            "optax.linear_schedule.transition_steps = 2000",
            "optax.adam.b1 = 0.5",
        ),
    ),
    "droq": AgentCase(
        "DroQAgent",
        [*_SAC, "DropoutCriticNetwork.hidden_units = [16]", "DroQAgent.updates_per_period = 2"],
        _sac_value,
        **_BOX_ONLY,
        plain_values=(*_QUICK_TARGETS, "DropoutCriticNetwork.rate = 0.001"),
    ),
    "simba_v2": AgentCase(
        "SimbaV2Agent",
        [
            *_SAC[:-1],
            *(f"SimbaV2{part}Network.width = 16" for part in ("Actor", "Critic")),
            *(f"SimbaV2{part}Network.num_blocks = 1" for part in ("Actor", "Critic")),
            "SimbaV2Agent.num_atoms = 25",
        ],
        _sac_value,
        **_BOX_ONLY,
        plain_values=(
            *_QUICK_TARGETS,
            "SimbaV2Agent.initial_temperature = 0",
            "SimbaV2Agent.normalize_rewards = False",
            "SimbaV2Agent.vmax = 12",
        ),
    ),
    **{
        name: AgentCase(
            agent,
            _TD3,
            _estimated_value,
            **_BOX_ONLY,
            plain_values=("TD3Agent.target_smoothing_coefficient = 0.4",),
        )
        for name, agent in {"td3": "TD3Agent", "td3_bc": "TD3BCAgent"}.items()
    },
    "iql": AgentCase(
        "IQLAgent",
        [*_ACTOR_AND_CRITIC, "IQLAgent.min_replay_history = 20", "IQLAgent.update_period = 2"],
        _estimated_value,
        **_BOX_ONLY,
        plain_values=("IQLAgent.target_smoothing_coefficient = 0.2", "IQLAgent.expectile = 0.5"),
    ),
    "ppo": AgentCase(
        "PPOAgent", _PPO, _critic_value, **_ON_POLICY, plain_values=("PPOAgent.num_epochs = 8",)
    ),
    "rnd": AgentCase(
        "RNDAgent",
        [*_PPO, "RNDBonus.width = 8"],
        lambda *arguments: _critic_value(*arguments)[:, 0],
        **_ON_POLICY,
        plain_values=("PPOAgent.num_epochs = 8", "RNDBonus.scale = 0"),
    ),
    "a2c": AgentCase("A2CAgent", _A2C, _critic_value, **_ON_POLICY),
    "impala": AgentCase("ImpalaAgent", _A2C, _critic_value, **_ON_POLICY),
    "acktr": AgentCase(
        "ACKTRAgent",
        _A2C,
        _critic_value,
        **_ON_POLICY,
        plain_values=("ACKTRAgent.optimizer = None", "ACKTRAgent.trust_region = 0.05"),
    ),
    # These two have no value for a state alone, and tests of their own instead.
    "recurrent_ppo": AgentCase(
        "PPOAgent",
        [*_PPO, "PPOAgent.recurrent = @LSTM", "LSTM.size = 8", "PPOAgent.sequence_length = 4"],
        None,
        **_ON_POLICY,
    ),
    "es": AgentCase(
        "ESAgent",
        ["Runner.num_envs = 4", "ESAgent.rollout_length = 4", "ESAgent.noise_std = 0.5", _NARROW],
        None,
        **_ON_POLICY,
    ),
}
