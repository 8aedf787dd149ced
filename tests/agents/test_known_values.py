"""Every agent, on tiny environments whose true values are known."""

import jax
import numpy as np
import pytest

import tests.support.jax_environments  # noqa: F401
from dopa.agents.actor_critic import Seen
from tests.support.agents import AGENTS, ONE_OF_EACH_BASE
from tests.support.environments import KnownValues
from tests.support.runs import assembled, create_experiment, toy
from tests.support.tiers import tiered

KEY = jax.random.key(0)


def learned(agent, environment, *bindings, steps=3000, **environment_settings):
    """The agent and its trained policy."""
    case = AGENTS[agent]
    if not case.discrete:
        environment_settings["continuous"] = True
    with assembled(
        *case.bindings,
        *toy(environment, **environment_settings),
        f"{case.name}.gamma = 0.9",
        f"{case.name}.optimizer = @optax.adam()",
        "optax.adam.learning_rate = @optax.linear_schedule()",
        "optax.linear_schedule.init_value = 0.03",
        "optax.linear_schedule.end_value = 0.001",
        f"optax.linear_schedule.transition_steps = {steps // 4}",
        "Runner.evaluation_steps = 0",
        *case.plain_values,
        *bindings,
    ) as assembly:
        training = create_experiment(assembly).training
        while training.steps < steps:
            training.advance()
    return assembly.agent, training.policy


def horizon(agent, n):
    case = AGENTS[agent]
    return (
        f"{case.name}.update_horizon = {n}" if case.n_step else f"{case.name}.lambda_ = {1 - 1 / n}"
    )


@pytest.mark.parametrize(
    ("agent", "n", "num_envs"),
    tiered(
        [(name, 2, 3) for name in AGENTS if AGENTS[name].value and name not in ONE_OF_EACH_BASE],
        quick=["c51", "pqn", "sac"],
    )
    + [(agent, 5, 16) for agent in ONE_OF_EACH_BASE]
    + tiered([(agent, 1, 1) for agent in ONE_OF_EACH_BASE], quick=[]),
)
def test_values_across_time_limits_terminals_and_illegal_actions(agent, n, num_envs):
    """The environment also fails if it is sent an illegal action."""
    bindings = horizon(agent, n), f"Runner.num_envs = {num_envs}"
    states = np.eye(len(KnownValues.VALUES), dtype=np.float32)
    values = AGENTS[agent].value(*learned(agent, "KnownValues", *bindings, steps=4000), states)
    assert values.tolist() == pytest.approx(KnownValues.VALUES, abs=0.2)


@pytest.mark.parametrize("agent", tiered(ONE_OF_EACH_BASE, quick=["dqn"]))
def test_the_same_values_in_a_jax_environment(agent):
    bindings = "Runner.num_envs = 3", "Runner.max_steps_per_episode = 3", horizon(agent, 2)
    states = np.eye(len(KnownValues.VALUES), dtype=np.float32)
    trained = learned(
        agent, "JaxKnownValues", *bindings, "Runner.training_steps = 4000", steps=4000
    )
    assert AGENTS[agent].value(*trained, states).tolist() == pytest.approx(
        KnownValues.VALUES, abs=0.2
    )


@pytest.mark.parametrize("agent", tiered(["a2c", "acktr"], quick=["a2c"]))
def test_the_best_continuous_action_is_found(agent):
    bindings = "Runner.num_envs = 8", "A2CAgent.update_period = 32", "A2CAgent.initial_std = 0.3"
    trained, policy = learned(agent, "Aim", *bindings)
    distribution, *_ = trained.predict(policy.params, Seen(np.ones((1, 1))), None)
    assert distribution.mean[0] == pytest.approx([0.6], abs=0.05)
    assert np.exp(distribution.log_std) < 0.2


@pytest.mark.exhaustive
def test_the_agent_learns_from_clipped_rewards():
    trained = learned("ppo", "Counter", "Runner.clip_rewards = True", reward=5.0, clock=False)
    assert AGENTS["ppo"].value(*trained, np.ones((1, 1))) == pytest.approx([10], abs=0.2)


TWO_POINT = (
    "TwoPoint",
    "Runner.num_envs = 8",
    "ReplayBuffer.max_capacity = 1e4",
    "ReplayBuffer.batch_size = 64",
)
EVEN_PLAY = "DQNAgent.epsilon_train = 1.0"


@pytest.mark.parametrize(
    ("agent", "scheme"),
    tiered(
        [("c51", "uniform"), ("rainbow", "prioritized"), ("full_rainbow", "uniform")],
        quick=["rainbow"],
    ),
)
def test_categorical_agents_learn_a_two_point_distribution(agent, scheme):
    bindings = EVEN_PLAY, "C51Agent.num_atoms = 13", f"DQNAgent.replay_scheme = {scheme!r}"
    trained, policy = learned(agent, *TWO_POINT, *bindings)
    logits = trained.outputs(policy.params, np.ones((1, 1)), KEY, False)[0]
    best = jax.nn.softmax(logits[trained.expectation(logits).argmax()])
    # Priority times weight is loss ** (1/4), which stresses the rarer outcome: it settles at 0.31.
    rare = 0.25
    for _ in range(20 if scheme == "prioritized" else 0):
        odds = 1 / 3 * (np.log(rare) / np.log(1 - rare)) ** 0.25
        rare = odds / (1 + odds)
    expected = (1 - rare) * (trained.support == -2) + rare * (trained.support == 4)
    assert best == pytest.approx(expected, abs=0.04)


def test_qr_dqn_learns_a_two_point_distribution():
    bindings = "QuantileAgent.kappa = 0", "QuantileAgent.num_atoms = 4"
    trained, policy = learned("quantile", *TWO_POINT, EVEN_PLAY, *bindings)
    quantiles = trained.outputs(policy.params, np.ones((1, 1)), KEY)[0]
    np.testing.assert_allclose(quantiles, [[-2, -2, -2, 4]] * 2, atol=0.2)


@pytest.mark.exhaustive
@pytest.mark.parametrize("agent", ["implicit_quantile", "munchausen_iqn"])
def test_iqn_learns_a_two_point_distribution(agent):
    trained, policy = learned(agent, *TWO_POINT, EVEN_PLAY, "ImplicitQuantileAgent.kappa = 0")
    quantiles = trained.network.apply(
        policy.params, np.ones((1, 1)), np.array([[0.1, 0.4, 0.65, 0.9]])
    )
    np.testing.assert_allclose(quantiles[0], [[-2, -2, -2, 4]] * 2, atol=0.2)
