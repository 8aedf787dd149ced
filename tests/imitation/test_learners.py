"""GAIL and behaviour cloning."""

import math

import jax
import numpy as np
import optax
import pytest

import dopa
from dopa.checkpoint.policy_folder import read_policy
from dopa.envs.batch import EnvBatch, EnvRules
from dopa.envs.observations import stack
from dopa.imitation.gail import GAILReward
from tests.support.environments import Counter, Recall
from tests.support.players import Script
from tests.support.runs import SHORT, assembled, create_experiment, small, toy, train


def gail(tmp_path, create, expert_actions, **settings):
    dopa.configure(gin_bindings="CriticNetwork.hidden_units = [16]")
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


def test_the_reward_is_the_log_ratio_of_the_experts_visits_to_the_agents(tmp_path):
    def create():
        return Counter(length=4, reward=1000.0, clock=False)

    optimizer = optax.adam(optax.linear_schedule(0.02, 0, 300))
    transform = gail(tmp_path, create, [1, 1, 1, 0], optimizer=optimizer, batch_size=500)
    trajectory, learn = rollout(create, [0, 1, 0, 1, 1] * 100), jax.jit(transform)
    state = jax.jit(transform.init)(jax.random.key(0))
    for index in range(300):
        state, rewards, _ = learn(state, trajectory, jax.random.key(index))
    expected = [math.log(0.25 / 0.5), math.log(0.75 / 0.5)] * 2 + [0]  # the fifth row is no step
    np.testing.assert_allclose(rewards[:5, 0], expected, atol=0.05)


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
