from pathlib import Path

import gin
import numpy as np
import pytest

import dopa
from tests.support.runs import SHORT, at_step, gym, read_lines, toy, train, train_until

ADAPTED = ["Runner.create_agent_fn = @DopamineAdapter", *SHORT]


@gin.configurable
class Recorder:
    calls = None

    def __init__(self, num_actions, action=0):
        self.action, Recorder.calls = action, []

    def begin_episode(self, observation):
        self.calls.append(("begin", self.eval_mode, observation))
        return self.action

    def step(self, reward, observation):
        self.calls.append(("step", reward, observation))
        return self.action

    def end_episode(self, reward, terminal):
        self.calls.append(("end", reward, terminal))


@gin.configurable
class Tabular:
    """Q-learning, with its table in a file and its episode count in the bundle."""

    def __init__(self, spec):
        self.q, self.episodes = np.zeros((spec.observation_space.n, spec.num_actions)), 0

    def begin_episode(self, observation):
        explores = not self.eval_mode and np.random.random() < 1 / (1 + self.episodes / 10)
        self.last = observation, np.random.randint(4) if explores else self.q[observation].argmax()
        return self.last[1]

    def step(self, reward, observation):
        if not self.eval_mode:
            self.q[self.last] = reward + self.q[observation].max()
        return self.begin_episode(observation)

    def end_episode(self, reward):
        self.episodes += not self.eval_mode

    def bundle_and_checkpoint(self, checkpoint_dir, iteration_number):
        np.save(Path(checkpoint_dir, "q.npy"), self.q)
        return {"episodes": self.episodes}

    def unbundle(self, checkpoint_dir, iteration_number, bundle):
        self.q, self.episodes = np.load(Path(checkpoint_dir, "q.npy")), bundle["episodes"]
        return True


def test_the_calls_come_as_in_dopamine(tmp_path, capsys):
    bindings = [*ADAPTED, "DopamineAdapter.agent = @Recorder", *gym("CliffWalking-v1")]
    bindings += ["Runner.max_steps_per_episode = 2", "Runner.clip_rewards = True"]
    bindings += ["Runner.training_steps = 3", "Runner.evaluation_steps = 1", "Recorder.action = 1"]
    bindings += ["ClipRewards.low = -5"]
    train(tmp_path, *bindings, "Runner.num_iterations = 1")

    def episode(eval_mode):  # off the cliff, which costs 100, twice; then the time limit
        return [("begin", eval_mode, 36), ("step", -5.0, 36), ("end", -5.0, False)]

    assert Recorder.calls == episode(False) * 2 + episode(True)
    (record,) = read_lines(tmp_path / "metrics.jsonl")
    assert (record["env_steps"], record["eval_average_return"]) == (4, -200)
    assert "cannot be resumed" in capsys.readouterr().out
    with pytest.raises(dopa.DopaError, match=r"start from nothing.*bundle_and_checkpoint"):
        train(tmp_path, *bindings)


def test_a_lost_life_ends_the_agents_episode_but_not_the_games(tmp_path):
    bindings = ["Runner.create_environment_fn = @create_atari_environment"]
    bindings += ["create_atari_environment.game_name = 'Breakout'", "Recorder.action = 1"]
    bindings += ["create_atari_environment.terminal_on_life_loss = True"]
    bindings += ["Runner.num_iterations = 1", "Runner.evaluation_steps = 0"]
    train(tmp_path, *ADAPTED, "DopamineAdapter.agent = @Recorder", *bindings)
    assert [call[0] for call in Recorder.calls if call[0] != "step"] == ["begin", "end"] * 5
    assert len(read_lines(tmp_path / "episodes.jsonl")) == 1


def test_it_learns_and_resumes_exactly(tmp_path):
    bindings = [*ADAPTED, "DopamineAdapter.agent = @Tabular", *gym("CliffWalking-v1")]
    bindings += ["Runner.max_steps_per_episode = 100", "Runner.training_steps = 3000"]
    unbroken = train(tmp_path / "unbroken", *bindings)
    assert read_lines(unbroken / "metrics.jsonl")[-1]["eval_average_return"] == -13  # the best
    broken = train(train_until(at_step(1234), tmp_path / "broken", *bindings), *bindings)
    assert read_lines(broken / "episodes.jsonl") == read_lines(unbroken / "episodes.jsonl")


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("Recorder.action = 2", r"chose 2\. Make it choose from Discrete\(2\)"),
        ("Recorder.action = 0.5", "chose 0.5"),
        ("Recorder.action = None", "chose None"),
        ("Runner.create_agent_fn = @Recorder", "DopamineAdapter.agent = @Recorder"),
    ],
)
def test_mistakes(tmp_path, binding, message):
    with pytest.raises(dopa.DopaError, match=message):
        train(tmp_path, *ADAPTED, "DopamineAdapter.agent = @Recorder", *gym("CartPole-v1"), binding)


def rewards_seen(folder, *bindings):
    """In training's two episodes of three steps, and then in evaluation's one."""
    lengths = (
        "Runner.num_iterations = 1",
        "Runner.training_steps = 6",
        "Runner.evaluation_steps = 1",
    )
    agent = "DopamineAdapter.agent = @Recorder"
    train(folder, *ADAPTED, agent, *toy("Counter", reward=2.0), *lengths, *bindings)
    assert [line["return"] for line in read_lines(folder / "episodes.jsonl")] == [6] * 3
    return [call[1] for call in Recorder.calls if call[0] != "begin"]


def test_reward_transforms_apply_in_order_and_in_training_only(tmp_path):
    transforms = "Runner.reward_transforms = [@half/ClipRewards]", "half/ClipRewards.high = 0.5"
    assert rewards_seen(tmp_path, *transforms) == [0.5] * 6 + [2] * 3


def test_normalised_rewards_follow_a_return_that_starts_anew_with_each_episode(tmp_path):
    transforms = "Runner.reward_transforms = [@NormalizeRewards]", "NormalizeRewards.gamma = 0.5"
    returns = [2, 3, 3.5] * 2
    expected = [10] + [2 / np.std(returns[:count]) for count in range(2, 7)]  # 10 is the limit
    assert rewards_seen(tmp_path, *transforms)[:6] == pytest.approx(expected, rel=1e-4)


def test_a_bonus_reaches_the_agent_and_the_metrics(tmp_path):
    bonus = "Runner.reward_transforms = [@RNDBonus]", "RNDBonus.warmup_steps = 0"
    rewards = rewards_seen(tmp_path, *bonus, "RNDBonus.width = 8", "RNDBonus.batch_size = 2")
    assert max(rewards[:6]) > 2 == min(rewards[6:])
    (line,) = read_lines(tmp_path / "metrics.jsonl")
    assert "updates" not in line and any("rnd" in name or "bonus" in name for name in line)
