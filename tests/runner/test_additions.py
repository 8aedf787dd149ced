"""Curricula and reward transforms compose, resume exactly, and stay out of the scores."""

import pytest

from tests.games.test_games import GAME
from tests.support.players import record_lock
from tests.support.runs import at_step, read_lines, results, small, toy, train, train_and_copy
from tests.support.tiers import tiered

CASES = {
    "bonuses": [
        *small("dqn", ["Runner.create_environment_fn = @PixelMaze"]),
        "DQNAgent.encoder = @MLPEncoder",
        "DQNAgent.monte_carlo_weight = 0.1",
        "Runner.reward_transforms = [@CTSBonus, @PixelCNNBonus, @RNDBonus]",
        "CTSBonus.levels = 2",
        "PixelCNNBonus.size = 4",
        "RNDBonus.encoder = @MLPEncoder",
        "RNDBonus.width = 4",
        "MLPEncoder.hidden_units = []",
    ],
    "demonstration": [
        *small("recurrent_ppo", toy("Lock", stack_size=3)),
        "Runner.num_workers = 1",
        "Runner.curriculum = @BackwardCurriculum",
        "BackwardCurriculum.demonstration = %LOCK",
        "BackwardCurriculum.stride = 1",
        "BackwardCurriculum.window = 9",
        "BackwardCurriculum.threshold = 0",
        "Runner.reward_transforms = [@GAILReward]",
        "GAILReward.demonstration = %LOCK",
        "GAILReward.gradient_penalty = 0.1",
        "CriticNetwork.hidden_units = [4]",
    ],
    "self_play": [
        *small("ppo", GAME),
        "PPOAgent.encoder = @MLPEncoder",
        "PPOAgent.greedy_eval = False",
        "MLPEncoder.hidden_units = []",
        "Runner.curriculum = @SelfPlay",
        "SelfPlay.snapshot_period = 20",
        "SelfPlay.pool_size = 3",
    ],
    "cloning": [
        *small("ppo", toy("Lock")),
        "Runner.create_agent_fn = @BCAgent",
        "BCAgent.demonstration = %LOCK",
        "BCAgent.update_period = 12",
        "BCAgent.num_updates = 2",
    ],
}
METRICS = {
    "bonuses": ["cts_bonus", "pixelcnn_bonus", "rnd_bonus"],
    "demonstration": ["gail_loss"],
    "self_play": ["opponent_pool_size"],
    "cloning": ["loss"],
}


@pytest.mark.parametrize("case", tiered(CASES, quick=["self_play"]))
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, capsys, case):
    bindings = [*CASES[case], "Runner.num_envs = 3", f"LOCK = {record_lock(tmp_path)!r}"]
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    train_and_copy(at_step(70), unbroken, broken, *bindings)
    train(broken, *bindings)
    assert results(broken) == results(unbroken)
    assert "truncated" not in capsys.readouterr().out
    assert all(read_lines(broken / "metrics.jsonl")[-1][name] > 0 for name in METRICS[case])
    assert {episode["return"] for episode in read_lines(broken / "episodes.jsonl")} <= {-1, 0, 1}
