"""The second critic, whose returns outlast the episode."""

import gin
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import dopa
from dopa.agents.actor_critic import Acted, Seen
from dopa.agents.rollout_agent import Examples
from dopa.exploration.rnd import RNDBonus
from dopa.rl.statistics import ReturnScale
from tests.agents.test_known_values import learned
from tests.support.environments import KnownValues

SPEC = dopa.EnvSpec(spaces.Box(-1, 1, (1,)), spaces.Discrete(2))


@gin.configurable
class SteadyBonus(RNDBonus):
    def pay(self, state, trajectory, key, *, episodic):
        assert not episodic
        return state, jnp.where(trajectory.is_transition, 1.0, 0.0), {}


def test_a_terminal_ends_the_rewards_advantage_and_not_the_bonuss():
    """A step into a terminal, the jump to the next episode, and a step there."""
    agent = dopa.RNDAgent(SPEC, gamma=0.9, lambda_=0.5, bonus=lambda x: RNDBonus(x, gamma=0.8))
    rewards = np.float32([[0, 0], [1, 2], [0, 0], [3, 4]])[:, None]
    values = np.float32([[5, 10], [6, 20], [7, 30], [8, 40]])[:, None]
    is_last = np.array([False, True, False, False])[:, None]
    steps = dopa.Step(None, rewards, 1.0 - is_last, np.roll(is_last, 1), is_last)
    found = agent._advantages(values, dopa.Trajectory(steps, None, None, None))[:, 0]

    np.testing.assert_allclose(found[:, 0], [1 - 5, 0, 3 + 0.9 * 8 - 7], rtol=1e-6)
    after = 4 + 0.8 * 40 - 30
    jump = 30 - 20 + 0.5 * after
    before = 2 + 0.8 * 20 - 10 + 0.8 * 0.5 * jump
    np.testing.assert_allclose(found[:, 1], [before, jump, after], rtol=1e-6)


def test_the_actor_weighs_both_advantages_and_each_critic_fits_its_own_return():
    """The rows are a step, a jump between episodes, and padding."""
    agent = dopa.RNDAgent(
        SPEC, normalize_advantages=False, bonus=lambda x: RNDBonus(x, reward_weight=2.0)
    )
    seen = np.zeros((3, 1), np.float32)  # so a new network gives even odds, and values of 0
    batch = Examples(
        observation=Seen(seen),
        action_mask=None,
        action=np.zeros(3, int),
        extras=(Acted(np.log([0.5] * 3)), np.array([True, False, True])),
        value=np.float32([[1, 2], [9, 3], [9, 9]]),
        advantage=np.float32([[3, 4], [9, 5], [9, 9]]),
        is_transition=np.array([True, True, False]),
    )
    key = jax.random.key(0)
    loss, metrics = jax.jit(lambda: agent.loss(agent.init_params(key, seen[:2]), batch, key))()
    actor, critic, bonus_critic = -(2 * 3 + 4), 4**2 / 2, (6**2 + 8**2) / 2 / 2
    assert metrics["actor_loss"] == pytest.approx(actor)
    assert metrics["bonus_critic_loss"] == pytest.approx(bonus_critic)
    assert loss == pytest.approx(actor + 0.5 * (critic + bonus_critic))


def test_the_sums_that_scale_the_bonus_can_outlast_the_episode():
    rewards, is_step = np.float32([[4], [9], [1]]), np.array([[True], [False], [True]])
    scale = ReturnScale.empty(1).update(rewards, is_step, 0.5, episodic=False)
    assert (scale.running[0], scale.moments.mean) == pytest.approx((3, 3.5), abs=1e-3)


def test_a_steady_bonus_is_worth_the_same_everywhere_however_episodes_end():
    bindings = "RNDAgent.bonus = @SteadyBonus", "RNDBonus.gamma = 0.75", "Runner.num_envs = 3"
    agent, policy = learned("rnd", "KnownValues", *bindings, steps=4000)
    states = Seen(np.eye(len(KnownValues.VALUES), dtype=np.float32))
    rewards, bonuses = agent.predict(policy.params, states, None)[1].T
    assert rewards.tolist() == pytest.approx(KnownValues.VALUES, abs=0.2)
    np.testing.assert_allclose(bonuses, 1 / (1 - 0.75), atol=0.2)
