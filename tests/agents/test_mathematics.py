"""Each agent's targets and losses, with networks simple enough to work out by hand."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces

import dopa
from dopa.agents.actor_critic import Acted, Seen
from dopa.agents.replay_agent import Learner
from dopa.agents.rollout_agent import Examples
from dopa.replay.buffer import Batch

KEY = jax.random.key(0)
ONE = np.ones(1, np.float32)
DISCRETE = dopa.EnvSpec(spaces.Box(0, 1, (1,)), spaces.Discrete(3))
CONTINUOUS = dopa.EnvSpec(spaces.Box(0, 1, (1,)), spaces.Box(-1, 1, (1,)))


class Table(nn.Module):
    """Returns its parameters, whatever it sees."""

    @nn.compact
    def __call__(self, x, *_):
        return jax.tree.map(lambda row: row[None], self.get_variable("params", "table"))


def table(*entries):
    rows = tuple(jnp.array(entry, jnp.float32) for entry in entries)
    return {"params": {"table": rows if len(rows) > 1 else rows[0]}}


def transition(action, next_action_mask=None):
    x = ONE[None]
    return Batch(x, None, np.array([action]), (), ONE, 0.5 * ONE, x, next_action_mask, ONE, None)


@pytest.mark.parametrize(
    ("settings", "mask", "loss", "step"),
    [
        ({}, None, (1 + 0.5 * 8 - 1) ** 2, 8),
        ({"double_dqn": True}, None, (1 + 0.5 * 4 - 1) ** 2, 4),
        ({"loss_type": "huber"}, None, 4 - 0.5, 1),
        ({}, np.array([[False, True, True]]), (1 + 0.5 * 6 - 1) ** 2, 6),
        ({"double_dqn": True}, np.array([[True, False, True]]), (1 + 0.5 * 6 - 1) ** 2, 6),
    ],
)
def test_dqn_update(settings, mask, loss, step):
    agent = dopa.DQNAgent(DISCRETE, network=Table, optimizer=optax.sgd(1.0), **settings)
    online = table([1, 3, 2])
    learner = Learner(online, table([8, 4, 6]), agent.optimizer.init(online), 0)
    learner, priorities, metrics = agent.update(learner, transition(0, mask), KEY)
    assert metrics["loss"] == loss
    assert priorities == pytest.approx([loss**0.5])
    assert learner.params["params"]["table"].tolist() == [1 + step, 3, 2]


def test_epsilon_holds_at_one_through_the_warm_up_and_then_falls():
    settings = {"min_replay_history": 100, "epsilon_train": 0.1}
    steps = np.array([0, 99, 100, 150, 300, 10**9])
    falling = dopa.DQNAgent(DISCRETE, epsilon_decay_period=200, **settings).epsilon(steps)
    assert falling == pytest.approx([1, 1, 1, 0.775, 0.1, 0.1])
    at_once = dopa.DQNAgent(DISCRETE, epsilon_decay_period=0, **settings).epsilon(steps)
    assert at_once == pytest.approx([1, 1, 0.1, 0.1, 0.1, 0.1])


@pytest.mark.parametrize("target_entropy", [-20.0, 5.0])
def test_sac_update(target_entropy):
    agent = dopa.SACAgent(
        CONTINUOUS,
        network=Table,
        critic_network=Table,
        optimizer=optax.sgd(1.0),
        initial_temperature=0.25,
        target_entropy=target_entropy,
        target_smoothing_coefficient=0.5,
        reward_scale_factor=3.0,
    )
    params = {
        "actor": table([0.3], [-1.0]),
        "critics": [table(1), table(2)],
        "log_temperature_gain": jnp.float32(0),
    }
    learner = Learner(params, [table(9), table(6)], agent.optimizer.init(params), 0)
    learner, _, metrics = agent.update(learner, transition([0.0]), KEY)

    def log_prob(key):
        noise = float(jax.random.normal(key, (1, 1))[0, 0])
        density = np.exp(-(noise**2) / 2) / (np.exp(-1) * np.sqrt(2 * np.pi))
        return np.log(density / (1 - np.tanh(0.3 + np.exp(-1) * noise) ** 2))

    next_log_prob, own_log_prob = map(log_prob, jax.random.split(KEY))
    target = 3 * 1 + 0.5 * (6 - 0.25 * next_log_prob)
    # At rate 1 each critic lands on the target, so the actor's loss did not move it.
    assert jax.tree.leaves(learner.params["critics"]) == pytest.approx([target, target], rel=1e-5)
    assert jax.tree.leaves(learner.target_params) == pytest.approx(
        [(9 + target) / 2, (6 + target) / 2]
    )
    assert metrics["actor_loss"] == pytest.approx(0.25 * own_log_prob - 1, rel=1e-5)
    gain = learner.params["log_temperature_gain"]
    assert gain == pytest.approx(own_log_prob + target_entropy, rel=1e-5)


def test_sac_with_three_critics_and_a_fixed_temperature():
    agent = dopa.SACAgent(CONTINUOUS, num_critics=3)
    assert len(jax.eval_shape(agent.init_params, KEY, np.ones((2, 1)))["critics"]) == 3
    agent = dopa.SACAgent(CONTINUOUS, network=Table, critic_network=Table, learn_temperature=False)
    critics = [table(3), table(2), table(1)]
    params = {"actor": table([0.3], [-1.0]), "critics": critics, "log_temperature_gain": 0.0}
    learner = Learner(params, critics, agent.optimizer.init(params), 0)
    learner, _, metrics = jax.jit(agent.update)(learner, transition([0.0]), KEY)
    assert metrics["actor_loss"] == pytest.approx(-metrics["entropy"] - 1)
    assert learner.params["log_temperature_gain"] == 0


def test_tqc_drops_the_highest_of_all_critics_atoms_together():
    agent = dopa.TQCAgent(
        CONTINUOUS,
        network=Table,
        critic_network=Table,
        num_atoms=2,
        dropped_atoms=1,
        initial_temperature=0,
    )
    critics = [table([1.5, 4]), table([0, 3])]
    params = {"actor": table([0.3], [-1.0]), "critics": critics, "log_temperature_gain": 0.0}
    learner = Learner(params, [table([4, 2]), table([6, 8])], None, 0)
    losses, _ = agent.critic_losses(critics, learner, transition([0.0]), KEY)
    # The targets are 1 + (2, 4) / 2. Huber losses against them, at the fractions 1/4 and 3/4:
    first = 0.25 * (0.125 + 1) + (1 - 0.75) * (1.5 + 0.5)
    second = 0.25 * (1.5 + 2.5) + (1 - 0.75) * (0.5 + 0)
    assert losses == pytest.approx([(first + second) / 4])
    assert agent.worth(critics, ONE[None], ONE[None]) == pytest.approx([8.5 / 4])


def test_crossq_normalises_both_batches_together_and_delays_the_actor():
    class Standardized(nn.Module):
        @nn.compact
        def __call__(self, observations, actions, training):
            return nn.BatchNorm(not training, momentum=0.5, epsilon=0)(observations)[:, 0]

    agent = dopa.CrossQAgent(
        CONTINUOUS,
        network=Table,
        critic_network=Standardized,
        optimizer=optax.sgd(0.1, momentum=0.5),
        initial_temperature=1e-9,
    )
    critic = agent.init_critic(KEY, np.ones((2, 1)), np.ones((2, 1)))
    params = {"actor": table([0.3], [-1.0]), "critics": [critic] * 2, "log_temperature_gain": 0.0}
    batch = transition([0.0])._replace(next_observation=5 * ONE[None])  # -1 and 1, normalised
    update, gains = jax.jit(agent.update), [0]
    learner = Learner(params, None, agent.optimizer.init(params), 0)
    first, _, metrics = update(learner, batch, KEY)
    assert metrics["critic_loss"] == pytest.approx((1 + 0.5 * 1 + 1) ** 2)
    # In order: mean, variance, bias and scale. No gradient passes through the target.
    leaves = np.ravel(jax.tree.leaves(first.params["critics"][0]))
    assert leaves == pytest.approx([3 / 2, (1 + 4) / 2, 0.25, 1 - 0.25])
    for _ in range(7):
        learner = update(learner, batch, KEY)[0]
        gains.append(float(learner.params["log_temperature_gain"]))
    assert np.flatnonzero(np.diff(gains)).tolist() == [0, 3, 6]


class Rows(nn.Module):
    def __call__(self, x):
        return jnp.log(jnp.tile(jnp.array([0.5, 0.25, 0.25]), (3, 1))), jnp.full(3, 1.0)


def three_rows():
    return Examples(
        observation=Seen(np.ones((3, 1))),
        action_mask=None,
        action=np.array([0, 1, 2]),
        extras=Acted(np.log([0.25, 0.25, 1e-30])),  # ratios of 2 and 1
        value=np.array([0.0, 0.0, 1e9]),
        advantage=np.array([2.0, 1.0, 1e9]),  # 1 and -1 once normalised
        is_transition=np.array([True, True, False]),
    )


def test_a2c_loss():
    agent = dopa.A2CAgent(DISCRETE, network=Rows, entropy_coefficient=0.1)
    loss, _ = agent.loss({"network": {}, "head": {}}, three_rows(), KEY)
    actor_loss = -(2 * np.log(0.5) + 1 * np.log(0.25)) / 2
    assert loss == pytest.approx(actor_loss + 0.5 * 0.25 - 0.1 * 1.5 * np.log(2), rel=1e-5)


@pytest.mark.parametrize(("clip_critic_loss", "critic_loss"), [(False, 0.25), (True, 0.97)])
def test_ppo_loss_leaves_out_rows_that_are_no_transition(clip_critic_loss, critic_loss):
    agent = dopa.PPOAgent(
        DISCRETE, network=Rows, entropy_coefficient=0.1, clip_critic_loss=clip_critic_loss
    )
    loss, metrics = agent.loss({"network": {}, "head": {}}, three_rows(), KEY)
    assert metrics["actor_loss"] == pytest.approx((-1.2 + 1) / 2, rel=1e-5)
    assert metrics["critic_loss"] == pytest.approx(critic_loss)  # clipped: (1.8^2 + 0.8^2) / 4
    assert loss == pytest.approx(-0.1 + 0.5 * critic_loss - 0.1 * 1.5 * np.log(2), rel=1e-4)


def test_ppo_can_leave_advantages_as_they_are():
    agent = dopa.PPOAgent(DISCRETE, network=Rows, normalize_advantages=False)
    _, metrics = agent.loss({"network": {}, "head": {}}, three_rows(), KEY)
    assert metrics["actor_loss"] == pytest.approx(-(1.2 * 2 + 1) / 2, rel=1e-5)


@pytest.mark.parametrize(("share_torso", "layers"), [(None, 6), (True, 4)])
def test_a_shared_torso_has_its_two_layers_once(share_torso, layers):
    dopa.configure(gin_bindings=f"ActorCriticNetwork.share_torso = {share_torso}")
    params = jax.eval_shape(dopa.PPOAgent(DISCRETE).init_params, KEY, np.ones((2, 1)))
    assert len(params["network"]["params"]) == layers


def test_a_memory_that_the_agent_would_not_carry_is_refused():
    dopa.configure(gin_bindings="ActorCriticNetwork.recurrent = @GRU")
    with pytest.raises(dopa.DopaError, match=r"PPOAgent\.recurrent = @GRU"):
        jax.eval_shape(dopa.PPOAgent(DISCRETE).init, KEY)


def test_ppo_visits_every_row_once_an_epoch_even_if_minibatches_do_not_divide():
    agent = dopa.PPOAgent(DISCRETE, update_period=10, batch_size=4, num_epochs=2)
    epochs = np.array(agent._minibatches(KEY)).reshape(2, 3, 4)
    assert all(sorted(epoch.ravel()) == [-1, -1, *range(10)] for epoch in epochs)
    assert (epochs[0] != epochs[1]).any()
    assert (epochs < 0).sum(-1).max() == 1
