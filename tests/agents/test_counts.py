import jax
import numpy as np
import pytest

from tests.support.runs import assembled, create_experiment, read_lines, small, toy, train


def rollouts(assembly, count):
    training = create_experiment(assembly).training
    for _ in range(count):
        for _ in range(assembly.agent.rollout_length):
            training.advance()
        yield training


@pytest.mark.parametrize("num_envs", [1, 3, 16])
def test_steps_updates_and_target_syncs_are_exact(num_envs):
    bindings = [
        *small("dqn", toy("Counter")),
        f"Runner.num_envs = {num_envs}",
        "DQNAgent.min_replay_history = 21",
        "DQNAgent.update_period = 4",
        "DQNAgent.target_update_period = 7",  # no multiple of the update period
        "DQNAgent.normalize_observations = True",
    ]
    with assembled(*bindings) as assembly:
        for number, training in enumerate(rollouts(assembly, 60), 1):
            rows = number * assembly.agent.rollout_length
            steps = num_envs * (rows - rows // 4)  # every fourth row is a jump to the next episode
            state = training.state.agent
            assert training.steps == state.steps == state.normalizer.samples == steps
            assert state.updates == max(steps - 21, 0) // 4
            assert state.learner.target_syncs == max(steps - 21, 0) // 7
            assert state.learner.optimizer_state[0].count == state.updates
        assert state.normalizer.mean == pytest.approx([1])  # of 0, 1 and 2; the last row shows 3
        assert training.take_metrics()["updates"] == state.updates


def test_the_target_changes_at_syncs_only_and_then_equals_the_network():
    periods = "DQNAgent.update_period = 1", "DQNAgent.target_update_period = 5"
    with assembled(*small("dqn", toy("Counter")), *periods) as assembly:
        expected = None
        for training in rollouts(assembly, 80):
            learner = jax.tree.map(np.array, training.state.agent.learner)
            if training.steps <= 20 or training.steps % 5 == 0:
                expected = learner.params
            jax.tree.map(np.testing.assert_array_equal, learner.target_params, expected)
        assert learner.target_syncs == 8


@pytest.mark.parametrize(("agent", "updates"), [("sac", (189 - 20) // 2), ("ppo", 2 * 2 * 3)])
def test_the_other_agents_count_steps_not_rows(agent, updates):
    bindings = *small(agent, toy("Counter", continuous=True)), "Runner.num_envs = 3"
    with assembled(*bindings) as assembly:
        *_, training = rollouts(assembly, 84 if agent == "sac" else 2)
        rows = 84 if agent == "sac" else 22
        assert training.policy.steps == training.steps == 3 * (rows - rows // 4)
        assert training.take_metrics()["updates"] == updates


@pytest.mark.parametrize(("period", "updates"), [(2, 30), (12, 5)])
def test_a_changed_update_period_applies_from_the_resume_on(tmp_path, period, updates):
    bindings = *small("dqn", toy("Counter")), "DQNAgent.min_replay_history = 12"
    train(tmp_path, *bindings, "Runner.num_iterations = 1")
    train(tmp_path, *bindings, f"DQNAgent.update_period = {period}", allow_config_change=True)
    assert [line["updates"] for line in read_lines(tmp_path / "metrics.jsonl")] == [12, updates]
