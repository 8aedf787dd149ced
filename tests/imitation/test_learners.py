"""GAIL and behaviour cloning."""

import math

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
import scipy.optimize

import dopa
from dopa.checkpoint.policy_folder import read_policy
from dopa.envs.batch import EnvBatch, EnvRules
from dopa.envs.observations import stack
from dopa.imitation.gail import GAILReward, squared_gradients
from dopa.networks import layers
from tests.support.environments import Counter, Recall
from tests.support.players import Script
from tests.support.runs import SHORT, assembled, create_experiment, small, toy, train


def gail(tmp_path, create, expert_actions, hidden_units=(16,), **settings):
    dopa.configure(gin_bindings=f"CriticNetwork.hidden_units = {hidden_units}")
    dopa.record_episodes(tmp_path / "x", create(), Script(expert_actions), episodes=5)
    spec = dopa.EnvSpec(create().observation_space, create().action_space, 1, 1, False, create)
    return GAILReward(spec, demonstration=str(tmp_path / "x"), **settings)


def rollout(create, actions):
    envs = EnvBatch(create, 1, EnvRules(0, "train"))
    actions, rows = np.array(actions)[:, None], [envs.timesteps()]
    for action in actions:
        envs.advance(action)
        rows.append(envs.timesteps())
    return dopa.Trajectory(stack(rows), actions, (), None)


def learned_rewards(tmp_path, **settings):
    """Of actions 0 and 1. The expert takes the second 3 times in 4, and the agent half the time."""

    def create():
        return Counter(length=4, reward=1000.0, clock=False)

    optimizer = optax.adam(optax.linear_schedule(0.02, 0, 1500))
    settings |= {"optimizer": optimizer, "batch_size": 500}
    transform = gail(tmp_path, create, [1, 1, 1, 0], **settings)
    trajectory, learn = rollout(create, [0, 1, 0, 1, 1] * 100), jax.jit(transform)
    state = jax.jit(transform.init)(jax.random.key(0))
    for index in range(1500):
        state, rewards, _ = learn(state, trajectory, jax.random.key(index))
    return rewards[:5, 0]


def test_the_reward_is_the_log_ratio_of_the_experts_visits_to_the_agents(tmp_path):
    expected = [math.log(0.25 / 0.5), math.log(0.75 / 0.5)] * 2 + [0]  # the fifth row is no step
    np.testing.assert_allclose(learned_rewards(tmp_path), expected, atol=0.05)


def test_the_gradient_penalty_draws_a_linear_discriminators_rewards_together(tmp_path):
    def loss(weights):
        bias, slopes = weights[0], weights[1:]
        of_expert, of_agent = np.logaddexp(0, -bias - slopes), np.logaddexp(0, bias + slopes)
        return of_expert @ [0.25, 0.75] + of_agent.mean() + 0.1 * slopes @ slopes

    bias, *slopes = scipy.optimize.minimize(loss, np.zeros(3)).x
    rewards = learned_rewards(tmp_path, hidden_units=(), gradient_penalty=0.1)
    np.testing.assert_allclose(rewards[:2], bias + np.array(slopes), atol=0.02)


def test_squared_gradients_are_taken_part_way_and_leave_whole_numbers_alone():
    def function(observations, actions):
        return observations["cell"] * (observations["place"] ** 2).sum(1) + 3 * actions[:, 0]

    starts = {"cell": np.int32([1, 2]), "place": np.float32([[0, 4], [1, 1]])}, np.zeros((2, 1))
    ends = {"cell": np.int32([9, 9]), "place": np.float32([[4, 0], [3, 1]])}, np.ones((2, 1))
    found = squared_gradients(function, starts, ends, np.float32([0.25, 0.5]))  # at (1, 3), (2, 1)
    np.testing.assert_allclose(found, [2**2 + 6**2 + 3**2, 8**2 + 4**2 + 3**2])


def test_the_penalty_is_differentiated_through_dopas_layers_as_through_flaxs():
    keys = jax.random.split(jax.random.key(0), 3)
    starts, ends = (jax.random.normal(key, (3, 16, 16, 2)) for key in keys[:2])

    def gradient(convolution, dense):  # 2**20 weights, which take the large product's path
        network = nn.Sequential([convolution, nn.tanh, lambda x: x.reshape(3, -1), dense, nn.tanh])

        def penalty(params):
            def function(images):
                return network.apply(params, images).sum(1)

            return squared_gradients(function, (starts,), (ends,), np.float32([0, 0.5, 1])).sum()

        return jax.tree.leaves(jax.jit(jax.grad(penalty))(network.init(keys[2], starts)))

    own = gradient(layers.Conv(16, 3, 2), layers.Dense(1024))
    for found, expected in zip(own, gradient(nn.Conv(16, (3, 3), 2), nn.Dense(1024)), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(("agents_length", "endings"), [(2, 10), (14, 2)])
def test_terminating_pays_if_the_expert_does_it_more_often(tmp_path, agents_length, endings):
    def ending_after(length):
        return lambda: Counter(length=length, terminates=True, clock=False)

    transform = gail(tmp_path, ending_after(4), [0] * 4, gamma=0.9)
    trajectory = rollout(ending_after(agents_length), [0] * 30)
    key = jax.random.key(0)
    rewards = jax.jit(lambda x: transform(transform.init(key), x, key)[1])(trajectory)[:, 0]
    odds = (5.5 / 20) / ((endings + 0.5) / (30 - endings))
    assert rewards[agents_length - 1] - rewards[0] == pytest.approx(9 * math.log(odds), rel=1e-4)


@pytest.mark.parametrize("learner", [GAILReward, dopa.BCAgent])
def test_the_check_by_replay_can_be_turned_off(tmp_path, learner):
    dopa.record_episodes(tmp_path / "x", Counter(length=2, reward=7.0), Script([0, 0]))
    env = Counter(length=2)
    spec = dopa.EnvSpec(env.observation_space, env.action_space, create_environment=lambda: env)
    with pytest.raises(dopa.DopaError, match="not the recorded 7"):
        learner(spec, demonstration=str(tmp_path / "x"))
    unchecked = learner(spec, demonstration=str(tmp_path / "x"), check_by_replay=False)
    assert unchecked._expert.is_transition.sum() == 2


class Recaller:
    def reset(self, seed):
        self.cue = None

    def act(self, observation, action_mask):
        self.cue = int(observation[0] > 0) if self.cue is None else self.cue
        return self.cue


@pytest.mark.exhaustive
def test_a_recurrent_clone_remembers_and_starts_ppo(tmp_path):
    dopa.record_episodes(tmp_path / "x", Recall(), Recaller(), episodes=9)
    network = "ActorCriticNetwork.hidden_units = [16]", "LSTM.size = 8"
    clone = train(
        tmp_path / "clone",
        *SHORT,
        *toy("Recall"),
        *network,
        "Runner.create_agent_fn = @BCAgent",
        f"BCAgent.demonstration = {str(tmp_path / 'x')!r}",
        "BCAgent.recurrent = @LSTM",
        "BCAgent.sequence_length = 3",  # so that sequences begin inside episodes
        "BCAgent.update_period = 30",
    )
    (tmp_path / "x").unlink()
    assert dopa.load_policy(clone).evaluate(20) == [1] * 20
    warm = *small("recurrent_ppo", toy("Recall")), f"Runner.initial_policy = {str(clone)!r}"
    with assembled(*warm) as assembly:
        params = create_experiment(assembly).training.policy.params
    kernel = read_policy(clone).weights["params/network/params/actor/kernel"]
    np.testing.assert_array_equal(params["network"]["params"]["actor"]["kernel"], kernel)


def test_a_clone_takes_the_mean_of_continuous_actions_in_the_environments_units(tmp_path):
    env = dopa.create_gym_environment("Pendulum-v1", fixed_seed=0)
    for_ever = Script(np.float32([[1.5]] * 5))
    dopa.record_episodes(tmp_path / "x", env, for_ever, max_steps=5)
    clone = train(
        tmp_path / "clone",
        "include 'bc_cartpole.gin'",
        *SHORT,
        "Runner.evaluation_steps = 0",
        "create_gym_environment.environment_name = 'Pendulum-v1'",
        "create_gym_environment.fixed_seed = 0",
        f"BCAgent.demonstration = {str(tmp_path / 'x')!r}",
        "BCAgent.update_period = 30",
    )
    assert dopa.load_policy(clone).act(env.reset()[0]) == pytest.approx([1.5], abs=0.05)
    assert read_policy(clone).weights["params/head/log_std"] == 0
