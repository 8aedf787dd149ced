"""The targets and losses of DQN's relatives, against values worked out by hand."""

import flax.linen as nn
import gin
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces
from scipy import special

import dopa
from dopa.agents.augmentation import image_augmentation
from dopa.agents.replay_agent import Learner
from dopa.checkpoint.trees import by_name
from tests.agents.test_mathematics import DISCRETE, KEY, Table, table, transition
from tests.rl.test_distributional import QUANTILE_LOSSES


class Lines(nn.Module):
    """Quantile functions that are straight lines: the table holds intercepts and slopes."""

    @nn.compact
    def __call__(self, x, taus):
        intercept, slope = self.get_variable("params", "table")
        return intercept[:, None] + slope[:, None] * taus[:, None]


@pytest.mark.parametrize(
    ("double_dqn", "target"), [(False, [0.05, 0.5, 0.45]), (True, [0.4, 0.55, 0.05])]
)
def test_c51_target_and_loss(double_dqn, target):
    # Atoms 0, 2 and 4 move to 1, 2 and 3.
    agent = dopa.C51Agent(
        DISCRETE, network=Table, num_atoms=3, vmin=0, vmax=4, double_dqn=double_dqn
    )
    online = table(np.log([[0.1, 0.2, 0.7], [0.5, 0.25, 0.25], [0.9, 0.05, 0.05]]))
    frozen = table(np.log([[0.8, 0.1, 0.1], [0.4, 0.3, 0.3], [0.1, 1e-9, 0.9]]))
    actual = agent.target(Learner(online, frozen, None, 0), transition(1), KEY)
    assert actual[0] == pytest.approx(target, abs=1e-6)
    loss = -np.dot(target, np.log([0.5, 0.25, 0.25]))
    assert agent.loss(online, transition(1), actual, KEY) == pytest.approx([loss], rel=1e-5)


@pytest.mark.parametrize(("kappa", "undivided"), QUANTILE_LOSSES.items())
def test_iqn_divides_its_loss_by_kappa_and_qr_dqn_does_not(kappa, undivided, monkeypatch):
    target = np.float32([[-0.25, 3]])
    qr = dopa.QuantileAgent(DISCRETE, network=Table, num_atoms=2, kappa=kappa)
    assert qr.loss(table([[9, 9], [0, 1], [9, 9]]), transition(1), target, KEY) == pytest.approx(
        [undivided]
    )

    monkeypatch.setattr(jax.random, "uniform", lambda *_: jnp.array([[0.25, 0.75]]))
    iqn = dopa.ImplicitQuantileAgent(DISCRETE, network=Lines, kappa=kappa, num_tau_samples=2)
    loss = iqn.loss(table([9, -0.5, 9], [0, 2, 0]), transition(1), target, KEY)
    assert loss == pytest.approx([undivided / kappa if kappa else undivided])


@pytest.mark.parametrize(("weight", "target"), [(0.25, 0.75 * 5 + 0.25 * 9), (1, 9)])
def test_the_mixed_monte_carlo_update_aims_between_the_two_targets(weight, target):
    agent = dopa.DQNAgent(
        DISCRETE, network=Table, optimizer=optax.sgd(0.5), monte_carlo_weight=weight
    )
    near, online = transition(1), table([0, 0, 0])
    batch = near._replace(
        monte_carlo=near._replace(reward=9 * near.reward, discount=0 * near.reward)
    )
    learner = Learner(online, table([8, 4, 6]), agent.optimizer.init(online), 0)
    learned = agent.update(learner, batch, KEY)[0].params["params"]["table"]
    assert learned == pytest.approx([0, target, 0])


@pytest.mark.parametrize(("horizon", "first"), [(9, (2.75, 0)), (2, (2, 0.25))])
def test_the_monte_carlo_return_runs_to_the_episodes_end_or_its_horizon(horizon, first):
    agent = dopa.DQNAgent(DISCRETE, gamma=0.5, monte_carlo_weight=0.1, monte_carlo_horizon=horizon)
    column = np.arange(5, dtype=np.float32)[:, None]
    steps = dopa.Step(column[..., None], column, 1.0 * (column != 3), column % 4 == 0, column == 3)
    trajectory = dopa.Trajectory(steps, np.zeros((4, 1), np.int32), (), None)

    def draw(trajectory):
        return agent.draw(agent.replay.add(agent.replay.init(trajectory), trajectory), KEY, 0)

    batch = jax.jit(draw)(trajectory)
    far = batch.monte_carlo
    found = np.stack([batch.observation[:, 0], batch.reward, far.reward, far.discount], 1)
    assert set(map(tuple, found.tolist())) == {(0, 1, *first), (1, 2, 3.5, 0), (2, 3, 3, 0)}


def test_quantile_targets_are_those_of_the_legal_action_with_the_best_mean():
    batch = transition(0, np.array([[False, True, True]]))
    qr = dopa.QuantileAgent(DISCRETE, network=Table, num_atoms=2)
    frozen = table([[50, 50], [-9, 11], [2, 4]])
    assert qr.target(Learner(None, frozen, None, 0), batch, KEY).tolist() == [[2, 3]]
    iqn = dopa.ImplicitQuantileAgent(DISCRETE, network=Lines, num_tau_prime_samples=3)
    frozen = table([50, -19, 4], [0, 30, 0])
    assert iqn.target(Learner(None, frozen, None, 0), batch, KEY).tolist() == [[3, 3, 3]]


@pytest.mark.parametrize("name", ["MunchausenDQNAgent", "MunchausenIQNAgent"])
@pytest.mark.parametrize(("action", "legal"), [(0, [1, 1, 1]), (2, [1, 1, 1]), (0, [1, 0, 1])])
def test_munchausen_target(name, action, legal):
    dopa.configure(gin_bindings="Munchausen.tau = 0.5")
    q, legal = np.array([1.0, 1.2, -3.0]), np.array(legal, bool)
    network, frozen = (Table, table(q)) if "DQN" in name else (Lines, table(q, [0, 0, 0]))
    batch = transition(action, legal[None])._replace(action_mask=legal[None])
    target = getattr(dopa, name)(DISCRETE, network=network).target(
        Learner(None, frozen, None, 0), batch, KEY
    )
    soft_value = 0.5 * special.logsumexp(q[legal] / 0.5)
    np.testing.assert_allclose(
        target, 1 + 0.9 * max(q[action] - soft_value, -1) + 0.5 * soft_value, rtol=1e-5
    )


def test_importance_weights_scale_the_step_but_not_the_priority():
    agent, online = (
        dopa.DQNAgent(DISCRETE, network=Table, optimizer=optax.sgd(1.0)),
        table([1, 3, 2]),
    )
    learner = Learner(online, table([8, 4, 6]), agent.optimizer.init(online), 0)
    learner, priorities, _ = agent.update(
        learner, transition(0)._replace(weight=np.float32([0.25])), KEY
    )
    assert (learner.params["params"]["table"][0], priorities[0]) == (1 + 8 * 0.25, 4)


def test_pqn_targets_are_pengs_q_lambda_over_legal_actions():
    agent = dopa.PQNAgent(DISCRETE, network=Table, layer_norm=False, gamma=0.5, lambda_=0.25)
    ones, never = np.ones((3, 1), np.float32), np.zeros((3, 1), bool)
    masks = np.tile([False, True, True], (3, 1, 1))
    steps = dopa.Step(ones[..., None], np.float32([[0], [1], [2]]), ones, never, never, masks)
    trajectory = dopa.Trajectory(steps, np.zeros((2, 1), int), (np.float32([[7], [8]]), ()), None)
    examples = agent._examples(dopa.Policy(table([99, 4, 3]), None, 0), trajectory, KEY)
    last = 2 + 0.5 * 4
    assert (examples.value + examples.advantage).tolist() == [
        1 + 0.5 * (0.75 * 8 + 0.25 * last),
        last,
    ]


@pytest.mark.parametrize(("noisy", "dueling"), [(True, True), (True, False), (False, True)])
def test_full_rainbows_switches(noisy, dueling):
    gin.bind_parameter("QNetwork.hidden_units", ())
    agent = dopa.FullRainbowAgent(DISCRETE, noisy=noisy, dueling=dueling, num_atoms=2)
    x, other_key = np.float32([[2], [2]]), jax.random.key(1)
    params = jax.jit(agent.init_params)(KEY, x)
    weights = list(by_name(params).items())
    layers = [w for name, w in weights if "sigma" not in name]
    expected = (x @ layers[1] + layers[0]).reshape(2, 3, 2)
    if dueling:
        expected += (x @ layers[3] + layers[2])[:, None] - expected.mean(1, keepdims=True)
    np.testing.assert_allclose(agent.outputs(params, x, KEY, training=False), expected, atol=1e-6)
    assert (agent.outputs(params, x, KEY) != agent.outputs(params, x, other_key)).any() == noisy
    assert agent.epsilon(0) == (0 if noisy else 1)


def test_noise_has_the_papers_spread():
    gin.parse_config(
        ["QNetwork.hidden_units = ()", "QNetwork.noisy = True", "QNetwork.initial_noise = 0.5"]
    )
    agent, x = dopa.DQNAgent(DISCRETE), np.float32([[3], [3]])
    params = jax.jit(agent.init_params)(KEY, x)
    values = jax.jit(jax.vmap(lambda key: agent.q_values(params, x, key)[0, 0]))(
        jax.random.split(KEY, 20_000)
    )
    size = np.sqrt(2 / np.pi)  # the mean square of sign(e) * sqrt(|e|)
    assert values.var() == pytest.approx(0.5**2 * (3**2 * size + 1) * size, rel=0.05)


def test_augmentation_shifts_each_stack_as_one_by_up_to_four_pixels():
    augment = image_augmentation(
        dopa.EnvSpec(spaces.Box(0, 255, (11, 11), np.uint8), spaces.Discrete(2))
    )
    images = np.full((2000, 11, 11, 2), 10, np.uint8)
    images[:, 5, 5] = 100
    result = np.array(jax.jit(augment)(images, KEY)).reshape(2000, 121, 2)
    assert (result[..., 0] == result[..., 1]).all()
    assert {divmod(at, 11) for at in result[..., 0].argmax(1)} == set(np.ndindex(10, 10)) - {
        place for place in np.ndindex(10, 10) if 0 in place
    }
    intensity = result.max((1, 2)) / 100
    np.testing.assert_allclose(result.min((1, 2)), 10 * intensity, rtol=1e-5)  # the edge repeats
    assert (intensity.min(), intensity.max()) == pytest.approx((0.9, 1.1))
