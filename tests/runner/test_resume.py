"""An interruption leaves no trace. Every agent in AGENTS joins this suite."""

import itertools
import random
import signal
import time

import gin
import numpy as np
import pytest

import dopa
from dopa.checkpoint.policy_folder import read_policy
from tests.support.agents import AGENTS, CORE, ONE_OF_EACH_BASE
from tests.support.environments import Counter
from tests.support.resume_cases import ENVIRONMENTS, tensorboard_curve
from tests.support.runs import (
    at_step,
    contents,
    execute,
    read_lines,
    results,
    small,
    start,
    toy,
    train,
    train_and_copy,
    train_command,
    train_until,
)
from tests.support.tiers import tiered

OWN_CASES = {
    "dqn": [("Pong", 2), ("LunarLander", 1)],
    "sac": [("BipedalWalker", 3)],
    "ppo": [("Hopper", 1)],
    "acktr": [("Pendulum", 3)],
    "recurrent_ppo": [("MiniGrid", 3)],
    "es": [("CartPole", 4)],
}
CASES = [
    (name, *case)
    for name, agent in AGENTS.items()
    for case in OWN_CASES.get(name, [("CartPole" if agent.discrete else "Pendulum", 3)])
]
QUICK = "LunarLander", "Hopper"


def after_evaluation_rows(count):
    rows = itertools.count(1)
    return lambda experiment: experiment.is_evaluating and next(rows) == count


@pytest.mark.parametrize(
    ("agent", "environment", "num_envs"), tiered(CASES, [*QUICK, "rainbow", "es"])
)
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, capsys, agent, environment, num_envs):
    bindings = [*small(agent, ENVIRONMENTS[environment]), f"Runner.num_envs = {num_envs}"]
    bindings += ["ReplayBuffer.max_capacity = 50", "Runner.reward_transforms = [@NormalizeRewards]"]
    if environment == "Pong":
        bindings.append("create_atari_environment.screen_size = 36")
    elif environment != "MiniGrid":
        bindings.append(f"{AGENTS[agent].name}.normalize_observations = True")
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    moment = at_step(103)  # inside an episode and a rollout
    if agent in CORE:
        train(unbroken, *bindings)
        train_until(after_evaluation_rows(4), broken, *bindings)
        train_until(moment, broken, *bindings)
    else:
        train_and_copy(moment, unbroken, broken, *bindings)
    train(broken, *bindings)
    assert results(broken) == results(unbroken)
    assert "truncated" not in capsys.readouterr().out


def test_sigkill_at_each_stage_of_saving_and_at_random(tmp_path):
    bindings = [*small(), "Runner.num_envs = 3", "Runner.num_iterations = 12"]
    unbroken, broken = train(tmp_path / "unbroken", *bindings), tmp_path / "broken"
    bindings += ["Checkpointer.interval_seconds = 0.005", "Checkpointer.keep_last = 2"]
    for moment in (
        r"os.rename sentinel_checkpoint_complete\.0",  # the first checkpoint is all but complete
        r"os.rename replay/2\.",
        r"shutil.rmtree ckpt\.1$",  # clean-up
    ):
        command = train_command(broken, *bindings, launcher=("-m", "tests.support.killed_train"))
        assert execute(command, KILL_AT=moment).returncode == -signal.SIGKILL
    process = start(train_command(broken, *bindings))
    time.sleep(random.Random(0).uniform(1, 3))
    process.kill()
    process.communicate()
    train(broken, *bindings, "Checkpointer.interval_seconds = 300")
    assert results(broken) == results(unbroken)
    assert tensorboard_curve(broken) == tensorboard_curve(unbroken)
    assert len(tensorboard_curve(broken)) == 12
    kept = sorted(path.name.partition(".")[0] for path in (broken / "checkpoints").iterdir())
    assert kept == ["ckpt"] * 2 + ["replay"] + ["sentinel_checkpoint_complete"] * 2


def test_sigterm_saves_and_a_second_process_is_refused(tmp_path):
    bindings = [*small(), "Runner.num_iterations = 1e6"]
    process = start(train_command(tmp_path, *bindings))
    try:
        assert any(line.startswith("Iteration") for line in process.stdout)
        with pytest.raises(dopa.DopaError, match="Another process is already training"):
            train(tmp_path, *bindings)
        process.terminate()
        output = process.communicate(timeout=60)[0]
    finally:
        process.kill()
    assert process.returncode == 128 + signal.SIGTERM
    assert "Run the same command again" in output
    assert "Traceback" not in output
    assert read_policy(tmp_path).weights["steps"] >= 60
    assert (tmp_path / "checkpoints" / "sentinel_checkpoint_complete.0").exists()


def test_a_finished_run_is_left_alone_and_can_be_extended(tmp_path, capsys):
    longer = train(tmp_path / "longer", *small(), "Runner.num_iterations = 3")
    run = train(tmp_path / "run", *small())
    before = contents(run)
    train(run, *small())
    assert "has already finished" in capsys.readouterr().out
    assert contents(run) == before
    train(run, *small(), "Runner.num_iterations = 3", "Checkpointer.keep_last = 1")
    assert results(run) == results(longer)


def test_other_settings_are_shown_and_refused_unless_allowed(tmp_path):
    train_until(at_step(30), tmp_path, *small())
    before, changed = contents(tmp_path), [*small(), "DQNAgent.gamma = 0.5"]
    with pytest.raises(
        dopa.DopaError, match=r"(?s)DQNAgent.gamma: 0.99 -> 0.5.*allow_config_change"
    ):
        train(tmp_path, *changed)
    for binding, message in [
        ("QNetwork.hidden_units = [8]", r"float32\[16\] there, but float32\[8\] here"),
        ("ReplayBuffer.max_capacity = 99", "400 rows there, but 99 here"),
        ("Runner.num_envs = 2", "num_envs is 1 there, but 2 here"),
    ]:
        with pytest.raises(dopa.DopaError, match=message):
            train(tmp_path, *small(), binding, allow_config_change=True)
    assert contents(tmp_path) == before
    train(tmp_path, *changed, allow_config_change=True)
    assert "DQNAgent.gamma = 0.5" in (tmp_path / "config.gin").read_text()


@gin.configurable
class Unrepeatable(Counter):
    """Never shows the same observation twice, and counts the steps of all instances."""

    observations = itertools.count()
    steps = 0

    def step(self, action):
        Unrepeatable.steps += 1
        return super().step(action)

    def observe(self):
        return np.float32([next(self.observations) / 1000])


@pytest.mark.parametrize("restore", [True, False])
def test_an_episode_that_cannot_be_restored_is_truncated_with_one_notice(tmp_path, capsys, restore):
    bindings = [*small("dqn", toy("Unrepeatable", length=7)), "Runner.num_envs = 2"]
    bindings += ["Runner.evaluation_steps = 0", f"Runner.restore_environments = {restore}"]
    Unrepeatable.steps = 0
    train_until(at_step(34), tmp_path, *bindings)  # three steps into each env's third episode
    train(tmp_path, *bindings)
    assert capsys.readouterr().out.count("2 episode(s) in progress were truncated") == 1
    assert {line["length"] for line in read_lines(tmp_path / "episodes.jsonl")} == {7}
    metrics = read_lines(tmp_path / "metrics.jsonl")
    assert sum(line["updates"] for line in metrics) == (metrics[-1]["env_steps"] - 20) // 4
    assert Unrepeatable.steps == metrics[-1]["env_steps"] + (6 if restore else 0)


@pytest.mark.parametrize("agent", ONE_OF_EACH_BASE)
def test_a_new_run_starts_from_anothers_weights(tmp_path, agent):
    source = train(tmp_path / "source", *small(agent))
    bindings = *small(agent), "Runner.seed = 1", f"Runner.initial_policy = {str(source)!r}"
    new = read_policy(train_until(at_step(1), tmp_path / "new", *bindings)).weights
    old = read_policy(source).weights
    assert new.pop("steps") == 0 < old.pop("steps")
    np.testing.assert_equal(new, old)
