"""Training on a dataset: what it learns, streaming, resuming, and going on online."""

from pathlib import Path

import gin
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import dopa
from tests.stored import observe
from tests.support.agents import AGENTS
from tests.support.environments import Counter, KnownValues
from tests.support.players import RandomPlayer
from tests.support.runs import (
    SHORT,
    assembled,
    at_step,
    create_experiment,
    gym,
    read_lines,
    results,
    small,
    toy,
    train,
    train_until,
)
from tests.support.tiers import tiered

DATA = "Runner.dataset = 'data.npz'"
STREAMING = "ReplayBuffer.max_capacity = 70", "Runner.dataset_refresh_rate = 1"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(env, episodes=12, seed=0):
    env = gymnasium.make(env) if isinstance(env, str) else env
    player = RandomPlayer(env.action_space)
    dopa.record_episodes("data.npz", env, player, episodes=episodes, max_steps=25, seed=seed)


@gin.configurable
class Untouchable(Counter):
    def step(self, action):
        assert gin.current_scope() == [] and self.may_step
        return super().step(action)

    def __init__(self):
        super().__init__()
        self.may_step = gin.current_scope() == ["eval"]


@pytest.mark.parametrize("agent", tiered(["iql", "td3_bc", "sac"], quick=["iql"]))
def test_it_learns_the_true_values_from_the_data_alone(agent):
    record(KnownValues(continuous=True), episodes=60)
    case, states = AGENTS[agent], np.eye(len(KnownValues.VALUES), dtype=np.float32)
    with assembled(
        *case.bindings,
        *case.plain_values,
        DATA,
        f"{case.name}.gamma = 0.9",
        f"{case.name}.update_horizon = 2",
        f"{case.name}.optimizer = @optax.adam()",
        "optax.adam.learning_rate = @optax.linear_schedule()",
        *(f"optax.linear_schedule.{x}" for x in ("init_value = 0.03", "end_value = 0.001")),
        "optax.linear_schedule.transition_steps = 1000",
        "Runner.training_steps = 4000",
    ) as assembly:
        training = create_experiment(assembly).training
        while training.steps < 4000:
            training.advance()
        values = case.value(assembly.agent, training.policy, states)
    assert values.tolist() == pytest.approx(KnownValues.VALUES, abs=0.2)


def test_it_takes_no_step_and_no_warm_up_and_evaluates():
    record(Counter())
    environment = "Runner.create_environment_fn = @Untouchable"
    train("run", *small("dqn", [environment]), DATA, "DQNAgent.normalize_observations = True")
    lines = read_lines(Path("run/metrics.jsonl"))
    found = [[x[name] for name in ("env_steps", "updates", "eval_average_return")] for x in lines]
    assert found == [[60, 15, 3], [120, 15, 3]] and lines[0]["train_average_return"] is None
    moments = dopa.load_policy("run")._policy.normalizer
    assert [x.item() for x in moments] == pytest.approx([36, 1, 2 / 3])


def test_with_no_environment_it_leaves_a_policy_that_acts(capsys):
    record("CartPole-v1")
    train("run", *SHORT, *AGENTS["dqn"].bindings, DATA)
    assert "no environment, so it does not evaluate" in capsys.readouterr().out
    policy = dopa.load_policy("run")
    assert policy.act(np.zeros(4)) in spaces.Discrete(2)
    with pytest.raises(dopa.DopaError, match="learned from a dataset, with no environment"):
        policy.evaluate(1)


def test_data_that_does_not_fit_all_passes_through_the_replay_whole():
    record(Counter(length=7), episodes=40)
    bindings = *small("dqn", toy("Counter", length=7)), DATA, *STREAMING, "Runner.num_envs = 2"
    with assembled(*bindings, "Runner.training_steps = 400") as assembly:
        assert any("280 steps do not fit in the replay" in each for each in assembly.notices)
        training = create_experiment(assembly).training
        while training.steps < 400:
            training.advance()
        ring = training.state.agent.replay.ring
    assert int(ring.cursor) == 35 + 400 // 2 and ring.length == 35
    in_order = np.roll(ring.rows.observation[..., 0], -int(ring.cursor) - 1, axis=0)
    times = np.arange(int(ring.cursor) - 34, int(ring.cursor) + 1) % 8
    np.testing.assert_array_equal(in_order, np.stack([times, times], 1))


ONLINE = "Runner.offline_iterations = 1"
R2D2 = [
    "Runner.create_agent_fn = @R2D2Agent",
    *("R2D2Agent.min_replay_history = 20", "R2D2Agent.update_period = 4"),
    *("R2D2Agent.sequence_length = 3", "R2D2Agent.burn_in = 1"),
]
CQL = "Runner.create_agent_fn = @create_cql_agent"
CASES = {
    "streamed, then online": ("rainbow", [*STREAMING, ONLINE, "Runner.num_envs = 2"]),
    "fused seeds": ("dqn", [*gym("phys2d/CartPole-v1"), ONLINE, "Runner.num_seeds = 2"]),
    "host replay": ("rainbow", [*STREAMING, ONLINE, "Runner.replay_memory = 'host'"]),
    "fine curves": ("dqn", ["Runner.log_period = 25", ONLINE]),
    "only to fill the replay": ("dqn", ["Runner.offline_iterations = 0"]),
    "cql": ("quantile", [CQL]),
    "recurrent cql": ("dqn", [*R2D2, CQL, "create_cql_agent.agent = @R2D2Agent"]),
    **{name: (name, [ONLINE]) for name in ("iql", "td3_bc", "simba_v2", "droq", "tqc")},
}


@pytest.mark.parametrize("name", tiered(CASES, quick=["streamed, then online"]))
def test_it_resumes_exactly_while_loading_offline_and_online(name):
    agent, own = CASES[name]
    environment = "CartPole-v1" if AGENTS[agent].discrete else "Pendulum-v1"
    record("phys2d/CartPole-v1" if "fused" in name else environment)
    bindings = *small(agent), DATA, *own
    for steps in 0, 1, 70:
        train_until(at_step(steps), "broken", *bindings)
    one, other = (observe.seed_folders(train(Path(x), *bindings)) for x in ("broken", "whole"))
    assert [*map(results, one)] == [*map(results, other)]
    first, second = read_lines(one[0] / "metrics.jsonl")
    if ONLINE in own:
        assert first["train_average_return"] is None and second["train_average_return"]
        assert first["env_steps"] == 60 and 120 <= second["env_steps"] < 130
        assert first["updates"] == pytest.approx(second["updates"], abs=2)
    assert len(dopa.load_policy(one[0]).evaluate(1)) == 1


def test_going_online_ends_the_episode_that_was_streaming_in():
    record(Counter(length=7), episodes=40)
    with assembled(*small("dqn", toy("Counter", length=7)), DATA, *STREAMING, ONLINE) as assembly:
        training = create_experiment(assembly).training
        while training.steps < 70:
            training.advance()
        ring = training.state.agent.replay.ring
    rows = np.arange(int(ring.cursor) - 60, int(ring.cursor) + 1) % ring.length
    times, is_last = (
        np.array(ring.rows.observation)[rows, 0, 0],
        np.array(ring.rows.is_last)[rows, 0],
    )
    assert (np.diff(times)[~is_last[:-1]] == 1).all() and (times[is_last] < 7).any()


def test_a_resume_on_other_data_is_refused():
    record("CartPole-v1")
    train_until(at_step(1), "run", *small("dqn"), DATA)
    Path("data.npz").unlink()
    record("CartPole-v1", seed=1)
    with pytest.raises(dopa.DopaError, match="the dataset has changed"):
        train("run", *small("dqn"), DATA)
