"""IQL, TD3+BC, CQL and SimbaV2, against their papers' formulas in NumPy."""

import jax
import numpy as np
import optax
import pytest
from gymnasium import spaces
from scipy import special, stats

import dopa

KEY, SIZE = jax.random.key(0), 16
BOX = dopa.EnvSpec(spaces.Box(-9, 9, (3,)), spaces.Box(-1, 1, (2,)))
FROZEN = optax.sgd(0.0)


def prepared(create, spec=BOX, **settings):
    """An agent, a learner whose targets differ from its weights, and a batch."""
    names = "DeterministicActorNetwork", "CriticNetwork", "QNetwork"
    dopa.configure(
        gin_bindings=[
            *(f"{name}.hidden_units = [8]" for name in names),
            *(f"SimbaV2{name}Network.width = 8" for name in ("Actor", "Critic")),
            "SimbaV2CriticNetwork.num_blocks = 1",
            "ReplayBuffer.max_capacity = 30_000",
        ]
    )
    agent, random = create(spec, **settings), np.random.default_rng(0)
    state, other = (jax.jit(agent.init)(jax.random.key(seed)) for seed in (0, 1))
    learner = state.learner._replace(target_params=other.learner.target_params, updates=1)
    seen, later = random.normal(size=(2, SIZE, 3)).astype("f4")
    action = random.uniform(-1, 1, (SIZE, 2)).astype("f4")
    reward, discount = random.normal(size=SIZE), 0.9 * (np.arange(SIZE) % 4 > 0)
    batch = dopa.Batch(seen, None, action, (), reward, discount, later, None, np.ones(SIZE), None)
    return agent, state._replace(learner=learner), batch


def network(variables, *inputs):
    first, second = (variables["params"][f"Dense_{index}"] for index in (0, 1))
    hidden = np.maximum(np.hstack(inputs) @ first["kernel"] + first["bias"], 0)
    return np.array(hidden @ second["kernel"] + second["bias"]).squeeze()


def test_iqls_three_losses():
    agent, state, batch = prepared(dopa.IQLAgent, optimizer=FROZEN, beta=40, reward_scale_factor=2)
    params, targets, seen = *state.learner[:2], batch.observation
    q = np.min([network(each, seen, batch.action) for each in targets], 0)
    params["value"]["params"]["Dense_1"]["bias"] += np.median(q - network(params["value"], seen))
    advantage = q - network(params["value"], seen)
    weights, mean = np.exp(40 * advantage), np.tanh(network(params["actor"]["mean"], seen))
    assert (advantage < 0).any() and (weights > 100).any()
    target = 2 * batch.reward + batch.discount * network(params["value"], batch.next_observation)
    errors = [target - network(each, seen, batch.action) for each in params["critics"]]
    expected = {
        "value_loss": np.mean(np.abs(0.7 - (advantage < 0)) * advantage**2),
        "actor_loss": -np.mean(weights.clip(0, 100) * stats.norm(mean).logpdf(batch.action).sum(1)),
        "critic_loss": np.square(errors).sum(0).mean(),
    }
    assert jax.jit(agent.update)(state.learner, batch, KEY)[2] == pytest.approx(expected, rel=1e-4)


def test_td3_bcs_actor_loss_and_that_its_scale_has_no_gradient():
    agent, state, batch = prepared(dopa.TD3BCAgent, optimizer=FROZEN, policy_delay=1)
    params = state.learner.params
    action = np.tanh(network(params["actor"], batch.observation))
    q = network(params["critics"][0], batch.observation, action)
    expected = -2.5 / np.abs(q).mean() * q.mean() + np.mean((action - batch.action) ** 2)
    found = jax.jit(agent.update)(state.learner, batch, KEY)[2]["actor_loss"]
    assert found == pytest.approx(expected, rel=1e-4)
    slopes = jax.grad(agent.actor_loss, 1)(action, q, batch)
    assert slopes == pytest.approx([-2.5 / np.abs(q).sum()] * SIZE, rel=1e-4)


@pytest.mark.parametrize("base", ["DQNAgent", "QuantileAgent"])
def test_cql_adds_the_gap_among_legal_actions_on_expected_values(base):
    spec = dopa.EnvSpec(BOX.observation_space, spaces.Discrete(3), has_action_mask=True)
    agent, state, batch = prepared(dopa.create_cql_agent, spec, agent=getattr(dopa, base), alpha=4)
    batch = batch._replace(
        action=np.arange(SIZE) % 2, action_mask=np.tile([True, True, False], (SIZE, 1))
    )
    q = np.array(agent.outputs(state.learner.params, batch.observation, KEY))
    q = q.reshape(SIZE, 3, -1).mean(2)
    gaps = special.logsumexp(q[:, :2], 1) - q[np.arange(SIZE), batch.action]
    added, metrics = agent.auxiliary_loss(state.learner.params, state.learner, batch, KEY)
    assert added == pytest.approx(4 * gaps, abs=1e-5) and type(agent).__name__ == f"CQL{base}"
    assert metrics["cql_loss"] == pytest.approx(gaps.mean(), abs=1e-5)


def test_cql_over_an_agent_without_replay_is_refused():
    with pytest.raises(
        dopa.DopaError, match="is PQNAgent, and CQL needs a value agent with replay"
    ):
        dopa.create_cql_agent(BOX, agent=dopa.PQNAgent)


def test_simba_scales_rewards_takes_the_lower_critics_distribution_and_stays_on_the_sphere():
    settings = {"initial_temperature": 0, "num_atoms": 11, "vmax": 1, "optimizer": optax.sgd(1.0)}
    agent, state, batch = prepared(dopa.SimbaV2Agent, gamma=0.5, **settings)
    is_last, rewards = np.array([[0], [0], [1], [0], [0]], bool), np.float32([0, 4, 4, 99, -1])
    steps = dopa.Step(np.zeros((5, 1, 3)), rewards[:, None], None, None, is_last)
    learner = agent.observe(state, dopa.Trajectory(steps, None, (), None)).learner
    first = learner.target_params[0]  # and its mirror image, so that each is sometimes the lower
    mirror = jax.tree.map(lambda x: x, first)
    last = mirror["params"]["Head_0"]["UnitDense_1"]["Dense_0"]
    last["kernel"] = last["kernel"][:, ::-1]
    batch = batch._replace(next_observation=30 * batch.next_observation)
    learner = learner._replace(target_params=[first, mirror])
    sums = [4, 4 * 0.5 + 4, -1]
    assert learner.own_state.moments.variance == pytest.approx(np.var(sums))
    stepped, _, metrics = jax.jit(agent.update)(learner, batch, KEY)

    action, _ = agent.next_action(learner, batch, jax.random.split(KEY, 3)[0])
    values, support = jax.jit(agent.action_values), np.linspace(-1, 1, 11)
    later = special.softmax(values(learner.target_params, batch.next_observation, action), -1)
    now = special.log_softmax(values(learner.params["critics"], *batch[0:3:2]), -1).sum(0)
    lower, loss = (later @ support).argmin(0), 0
    for index in range(SIZE):
        atoms = batch.reward[index] / max(np.std(sums), 6 / 1) + batch.discount[index] * support
        loss -= later[lower[index], index] @ np.interp(atoms, support, now[index]) / SIZE
    assert set(lower) == {0, 1} and metrics["critic_loss"] == pytest.approx(loss, rel=1e-4)
    for before, after in zip(*map(jax.tree.leaves, (learner.params, stepped.params)), strict=True):
        if before.ndim == 2:
            assert np.linalg.norm([before, after], axis=1) == pytest.approx(1, abs=1e-5)
            assert np.abs(before - after).max() > 0
