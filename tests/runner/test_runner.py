import json

import gin
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import dopa
from dopa.checkpoint.policy_folder import read_policy
from dopa.trainers.rewards import ClipRewards, NormalizeRewards
from tests.support.environments import Counter
from tests.support.resume_cases import tensorboard_curve
from tests.support.runs import SHORT, read_lines, results, small, toy, train


@gin.configurable
class ShortOrLong(Counter):
    """An episode takes 1 step or 39, evenly, and pays 1 for each: the mean return is 20."""

    def reset(self, **kwargs):
        result = super().reset(**kwargs)
        self.length = self.np_random.choice([1, 39])
        return result


@gin.configurable
class KeyRecorder:
    """An agent written from nothing: it acts at random, and keeps what its keys drew."""

    rollout_length = 4

    def __init__(self, spec):
        self.num_envs = spec.num_envs

    def init(self, key):
        return {"draws": jnp.zeros((50, 5)), "rollouts": 0, "own key": key, "nothing": jnp.zeros(0)}

    def policy(self, state):
        return dopa.Policy(state["draws"], None, state["rollouts"])

    def initial_memory(self, num_envs):
        return None

    def act(self, policy, memory, step, key, *, training):
        return jnp.zeros(len(step.reward), int), None, jax.random.uniform(key, step.reward.shape)

    def learn(self, state, trajectory, key):
        draws = jnp.append(trajectory.extras[:, 0], jax.random.uniform(key))
        draws = state["draws"].at[state["rollouts"]].set(draws)
        return state | {"draws": draws, "rollouts": state["rollouts"] + 1}, {}


def test_the_run_folder(tmp_path, capsys):
    run = train(tmp_path, *small("dqn", toy("Counter", reward=5.0)), "Runner.clip_rewards = True")
    output = capsys.readouterr().out
    assert output.startswith("Device: ")
    assert "\x1b" not in output and "\r" not in output
    assert (run / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert (run / "checkpoints" / "ckpt.0").is_dir()
    assert (run / "checkpoints" / "sentinel_checkpoint_complete.0").is_file()
    facts = json.loads((run / "run.json").read_text())
    assert (facts["seed"], facts["versions"]["jax"]) == (0, jax.__version__)
    assert facts["protocol"]["clip_rewards"]

    metrics = read_lines(run / "metrics.jsonl")
    assert [(line["iteration"], line["env_steps"], line["updates"]) for line in metrics] == [
        (0, 60, 10),
        (1, 120, 15),
    ]
    for line in metrics:
        assert line["train_average_return"] == line["eval_average_return"] == 15  # not clipped
        assert line["train_steps_per_second"] > 0 < line["loss"]
    episodes = read_lines(run / "episodes.jsonl")
    assert episodes[0] == {"phase": "train", "env_steps": 3, "return": 15, "length": 3}
    assert [line["phase"] for line in episodes] == (["train"] * 20 + ["eval"] * 4) * 2
    assert tensorboard_curve(run) == [(60, 15), (120, 15)]


def test_returns_are_null_where_no_episode_ended(tmp_path):
    endless = small("dqn", toy("Counter", length=10**6, clock=False))
    train(tmp_path, *endless, "Runner.max_steps_per_episode = None", "Runner.evaluation_steps = 0")
    metrics = read_lines(tmp_path / "metrics.jsonl")
    assert [(line["env_steps"], line["updates"]) for line in metrics] == [(60, 10), (120, 15)]
    for line in metrics:
        assert line["train_average_return"] is line["eval_average_return"] is None
    assert read_lines(tmp_path / "episodes.jsonl") == []


def test_one_seed_fixes_the_run_and_evaluation_leaves_training_alone(tmp_path):
    bindings = *small(), "DQNAgent.normalize_observations = True"
    first = results(train(tmp_path / "a", *bindings))
    unevaluated = results(train(tmp_path / "b", *bindings, "Runner.evaluation_steps = 0"))
    assert unevaluated["weights"] == first["weights"]
    training = [line for line in first["episodes"].splitlines() if "train" in line]
    assert unevaluated["episodes"].splitlines() == training
    other = results(train(tmp_path / "c", *bindings, "Runner.seed = 1"))
    assert other["weights"] != first["weights"]
    assert other["episodes"] != first["episodes"]


def test_evaluation_does_not_favour_short_episodes(tmp_path):
    bindings = [
        "Runner.create_agent_fn = @KeyRecorder",
        *toy("ShortOrLong"),
        "Runner.num_envs = 50",
    ]
    bindings += [
        "Runner.num_iterations = 10",
        "Runner.training_steps = 1",
        "Runner.evaluation_steps = 200",
    ]
    episodes = read_lines(train(tmp_path, *bindings) / "episodes.jsonl")
    returns = [line["return"] for line in episodes if line["phase"] == "eval"]
    assert set(returns) == {1, 39}  # whole episodes
    assert np.mean(returns) == pytest.approx(20, abs=2)


def test_no_key_is_used_twice_even_across_a_resume(tmp_path):
    bindings = *SHORT, "Runner.create_agent_fn = @KeyRecorder", *toy("Counter")
    train(tmp_path, *bindings, "Runner.num_iterations = 1")
    draws = read_policy(train(tmp_path, *bindings)).weights["params"][:40]
    assert len(np.unique(draws)) == 40 * 5


def test_rewards_are_scaled_by_the_spread_of_each_episodes_own_returns():
    transform = NormalizeRewards(dopa.EnvSpec(spaces.Discrete(2), spaces.Discrete(2)), gamma=0.5)
    rewards, is_last = (
        np.float32([[9], [4], [6], [0], [2]]),
        np.array([[0], [0], [1], [0], [0]], bool),
    )
    trajectory = dopa.Trajectory(dopa.Step(None, rewards, None, None, is_last), None, None, None)
    _, scaled, _ = transform(transform.init(None), trajectory, None)
    assert scaled[:, 0] == pytest.approx(np.array([4, 6, 0, 2]) / np.std([4, 8, 2]))


@pytest.mark.parametrize(("bounds", "clipped"), [({}, [-1, 0.5, 1]), ({"high": 0}, [-1, 0, 0])])
def test_rewards_are_clipped(bounds, clipped):
    steps = dopa.Step(None, np.float32([9, -3, 0.5, 2]), None, None, None)
    trajectory = dopa.Trajectory(steps, None, None, None)
    assert ClipRewards(None, **bounds)(None, trajectory, None)[1].tolist() == clipped


def test_a_runner_keeps_the_config_that_it_was_made_with(tmp_path):
    dopa.configure(gin_bindings=small("dqn", toy("Counter", length=3)))
    first = dopa.Runner(tmp_path / "first")
    train(tmp_path / "second", *small("dqn", toy("Counter", length=4)))
    first.run_experiment()
    for name, length in ("first", 3), ("second", 4):
        assert read_lines(tmp_path / name / "metrics.jsonl")[0]["eval_average_return"] == length
