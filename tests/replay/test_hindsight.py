"""Hindsight replay, against what follows from each stored step's own number."""

import collections

import gin
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import dopa
from tests.stored import observe
from tests.support.runs import (
    assembled,
    at_step,
    create_experiment,
    gym,
    results,
    small,
    train,
    train_and_copy,
    train_until,
)
from tests.support.tiers import tiered

LENGTH, GAMMA = 5, 0.5
_PLACE = spaces.Box(-1e4, 1e4, (1,))


@gin.configurable
class Line(gymnasium.Env):
    """Each episode counts up from a hundred of its own, and never reaches its goal."""

    observation_space = spaces.Dict(achieved_goal=_PLACE, desired_goal=_PLACE)
    action_space = spaces.Discrete(2)

    def __init__(self, fault=None):
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 100 * int(self.np_random.integers(1, 90))
        return self.observe(), {}

    def step(self, action):
        self.place += 1
        seen, info = self.observe(), {"cost": [self.place % 100 / 8, action], "note": "text"}
        reward = self.compute_reward(seen["achieved_goal"], seen["desired_goal"], info)
        return seen, reward + (self.fault == "bonus"), False, self.place % 100 == LENGTH, info

    def observe(self):
        return {"achieved_goal": np.float32([self.place]), "desired_goal": np.float32([-1])}

    def compute_reward(self, achieved_goal, desired_goal, info):
        """On a batch, it would give one number for all."""
        is_reached = np.linalg.norm(achieved_goal - desired_goal) == 0
        if self.fault == "text" or (self.fault == "rare" and is_reached):
            info.get("note")
        return 10 * is_reached - info["cost"][0]


@gin.configurable
class EndingLine(Line):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1)


@gin.configurable
class JaxLine(dopa.JaxEnv):
    observation_space, action_space = Line.observation_space, Line.action_space
    max_episode_steps, fault, compute_reward = LENGTH, None, Line.compute_reward

    def reset(self, key, params):
        place = 100.0 * jax.random.randint(key, (1,), 1, 90)
        return dopa.JaxStep(place, {"achieved_goal": place, "desired_goal": -jnp.ones(1)})

    def step(self, key, state, action, params):
        cost, seen = (
            (state[0] + 1) % 100 / 8,
            {"achieved_goal": state + 1, "desired_goal": -jnp.ones(1)},
        )
        return dopa.JaxStep(state + 1, seen, -cost, info={"cost": jnp.array([cost, action])})


@gin.configurable
def two_lines():
    return gymnasium.vector.SyncVectorEnv([Line, Line])


def bindings_for(environment, *others):
    return [
        f"import {__name__}",
        *small("dqn", [f"Runner.create_environment_fn = @{environment}"]),
        "DQNAgent.replay = @HindsightReplayBuffer",
        f"DQNAgent.gamma = {GAMMA}",
        *others,
    ]


def sample(environment, *bindings):
    """From a replay that has wrapped around, and whose newest episodes are unfinished."""
    sizes = (
        "ReplayBuffer.max_capacity = 100",
        "ReplayBuffer.batch_size = 4000",
        "Runner.num_envs = 2",
    )
    no_updates = "DQNAgent.update_period = 2", "DQNAgent.updates_per_period = 1"
    with assembled(*bindings_for(environment, *sizes, *no_updates, *bindings)) as assembly:
        assembly.agent.min_replay_history = 10**6
        training = create_experiment(assembly).training
        while training.steps < 146:
            training.advance()
        replay = training.state.agent.replay
        newest = replay.ring.rows.observation["achieved_goal"][replay.ring.cursor % 50, :, 0]
        batch = jax.jit(assembly.agent.replay.sample)(replay, jax.random.key(0))
    return jax.tree.map(np.array, batch), {int(x) // 100: int(x) for x in newest}


@pytest.mark.parametrize(
    ("environment", "n", "binding"),
    tiered(
        [
            ("Line", 1, "Runner.num_workers = 0"),
            ("EndingLine", 3, "DQNAgent.stack_size = 2"),
            ("JaxLine", 2, "Runner.training_steps = 146"),
            ("two_lines", 2, "Runner.num_workers = 0"),
            ("Line", 2, "Runner.num_workers = 1"),
        ],
        quick=["EndingLine"],
    ),
)
def test_each_transition_has_a_later_goal_and_the_rewards_of_that_goal(environment, n, binding):
    batch, newest = sample(environment, f"DQNAgent.update_horizon = {n}", binding)
    now, later = (jax.tree.map(lambda x: x.reshape(4000, -1), x) for x in (batch[0], batch[6]))
    np.testing.assert_array_equal(now["desired_goal"][:, -1], later["desired_goal"][:, -1])
    if "stack" in binding:  # the frame before has the same goal, unless it is padding
        is_padding = now["achieved_goal"][:, 0] == 0
        expected = np.where(is_padding, 0, now["desired_goal"][:, 1])
        assert is_padding.any() and (now["desired_goal"][:, 0] == expected).all()
    ahead = collections.Counter()
    columns = now["achieved_goal"][:, -1], now["desired_goal"][:, -1], later["achieved_goal"][:, -1]
    for place, goal, reached, reward, discount in zip(*columns, *batch[4:6], strict=True):
        end = place // 100 * 100 + LENGTH
        assert goal == -1 or place < goal <= end
        stop = min(place + n, end, goal if environment == "EndingLine" and goal > 0 else end)
        if reached != stop:
            assert reached == newest[place // 100] < stop and goal <= reached
        places = np.arange(place + 1, reached + 1)
        rewards = 10 * (places == goal) - places % 100 / 8
        assert reward == pytest.approx(rewards @ GAMMA ** np.arange(len(places)))
        assert discount == GAMMA ** len(places) * (environment != "EndingLine" or reached != goal)
        if place % 100 == 1 and place // 100 not in newest:
            ahead[goal - place if goal > 0 else None] += 1
    shares = [ahead[each] / ahead.total() for each in (None, 1, 2, 3, 4)]
    assert shares == pytest.approx([0.2] * 5, abs=0.05)


@pytest.mark.exhaustive
def test_the_final_strategy_takes_the_episodes_last_goal():
    settings = (
        "HindsightReplayBuffer.strategy = 'final'",
        "HindsightReplayBuffer.relabeled_share = 1",
    )
    batch, newest = sample("Line", *settings)
    for place, goal in zip(*(x[:, 0] for x in batch.observation.values()), strict=True):
        assert goal in (place // 100 * 100 + LENGTH, newest.get(place // 100))


@pytest.mark.parametrize(
    ("environment", "binding"),
    tiered(
        [
            ("Line", "Runner.num_envs = 3"),
            ("Line", "Runner.replay_memory = 'host'"),
            ("Line", "Runner.overlap_updates = True"),
            ("Line", "Runner.num_devices = 2"),
            ("Line", "Runner.num_seeds = 2"),
            ("Line", "Runner.reset_ahead = True"),
            ("Line", "Runner.create_agent_fn = @FullRainbowAgent"),
            ("JaxLine", "Runner.num_seeds = 2"),
            ("JaxLine", "Runner.replay_memory = 'host'"),
        ],
        quick=["Runner.num_envs = 3"],
    ),
)
def test_it_resumes_exactly_and_leaves_a_policy(tmp_path, environment, binding):
    bindings = bindings_for(environment, binding)
    train_until(at_step(60), tmp_path / "broken", *bindings)
    one, other = (observe.seed_folders(train(tmp_path / x, *bindings)) for x in ("broken", "whole"))
    assert [*map(results, one)] == [*map(results, other)]
    assert dopa.load_policy(one[0]).evaluate(1) == [-sum(range(LENGTH + 1)) / 8]


@pytest.mark.exhaustive
def test_sequences_of_a_recurrent_agent_resume_exactly(tmp_path):
    settings = "min_replay_history = 20", "update_period = 4", "sequence_length = 3", "burn_in = 1"
    bindings = bindings_for(
        "EndingLine",
        *("Runner.create_agent_fn = @R2D2Agent", "R2D2Agent.replay = @HindsightReplayBuffer"),
        *(f"R2D2Agent.{each}" for each in settings),
    )
    train_and_copy(at_step(70), tmp_path / "unbroken", tmp_path / "broken", *bindings)
    assert results(train(tmp_path / "broken", *bindings)) == results(tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        (gym("CartPole-v1"), "needs observations with an 'achieved_goal'"),
        (["Line.fault = 'bonus'"], "compute_reward gave .* where its step gave"),
        (["Line.fault = 'text'"], r"reads info\['note'\]. Give that at every step, as a number"),
        (["Line.fault = 'rare'"], r"reads info\['note'\]"),
        (["Runner.clip_rewards = True"], "where no transform sees it"),
        (["Runner.num_actors = 1"], "its own kind of replay"),
        (["DQNAgent.monte_carlo_weight = 0.1"], "Leave DQNAgent.monte_carlo_weight unbound"),
    ],
)
def test_what_would_give_wrong_rewards_is_refused(tmp_path, bindings, message):
    with pytest.raises(dopa.DopaError, match=message):
        train(tmp_path, *bindings_for("Line", *bindings))
    assert not list(tmp_path.glob("*.json*"))
