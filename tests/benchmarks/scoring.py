"""Scores one final policy for the learning benchmark: `scoring CONFIG FOLDER SEED`."""

import json
import sys
from pathlib import Path

import numpy as np

import dopa
from dopa import files
from dopa.games.opponents import RandomOpponent, TicTacToeMinimax
from tests.support.players import RandomPlayer
from tests.support.runs import read_lines

EPISODES, GAMES = 100, 200
EXPERTS = files.shipped("baselines_data") / "demonstrations" / "experts.json"


def play(env, player, seed, info_key=None):
    observation, _ = env.reset(seed=seed)
    player.reset(seed)
    score, is_over = 0.0, False
    while not is_over:
        observation, reward, *endings, info = env.step(player.act(observation, None))
        score, is_over = score + reward, any(endings)
    return float(info[info_key]) if info_key else score


def mean_return(policy, config, seed):
    return np.mean(policy.evaluate(EPISODES)), ""


def success_rate(policy, config, seed):
    return np.mean(np.array(policy.evaluate(EPISODES)) > 0), ""


def goals_reached(policy, config, seed):
    """The share of episodes that end at their goal."""
    env = policy.create_environment()
    return np.mean([play(env, policy, seed + each, "is_success") for each in range(EPISODES)]), ""


def share_of_experts_gain(policy, config, seed):
    """Over a random policy, which meets the same episodes."""
    env, experts = policy.create_environment(), json.loads(EXPERTS.read_text())
    own, random = (
        np.mean([play(env, player, seed + number) for number in range(EPISODES)])
        for player in (policy, RandomPlayer(env.action_space))
    )
    expert = experts[config.partition("_")[2]]["mean_return"]
    detail = f"(return {own:.1f}, expert {expert:.1f}, random {random:.1f})"
    return (own - random) / (expert - random), detail


def share_of_cost_saved(policy, config, seed):
    """Against random play."""
    env = policy.create_environment()
    player, own = RandomPlayer(env.action_space), np.mean(policy.evaluate(EPISODES))
    random = np.mean([play(env, player, seed + number) for number in range(EPISODES)])
    return 1 - own / random, f"(return {own:.1f}, random {random:.1f})"


def wins_if_unbeaten(policy, config, seed):
    """The share of games won against a random player, or 0 after any loss to a perfect one."""

    def results(opponent, seat):
        env = dopa.create_two_player_environment("tictactoe_v3", opponent=opponent, seat=seat)
        return np.array([play(env, policy, seed + number) for number in range(GAMES)])

    losses = [int((results(TicTacToeMinimax, seat) < 0).sum()) for seat in (0, 1)]
    wins = [float((results(RandomOpponent, seat) > 0).mean()) for seat in (0, 1)]
    return np.mean(wins) * (not any(losses)), f"(by seat: losses {losses}, wins {wins})"


def measure_of(config):
    if config.startswith(("gail_", "bc_")) and not config.endswith("_mixed"):
        return share_of_experts_gain
    if config.endswith("_simple_spread"):
        return share_of_cost_saved
    if config.endswith(("_bitflip", "_fetchreach")):
        return goals_reached
    if config.endswith(("_maze", "_multiroom", "_backward_minigrid")):
        return success_rate
    return wins_if_unbeaten if config.endswith("_tictactoe") else mean_return


if __name__ == "__main__":
    config, folder, seed = sys.argv[1], sys.argv[2], int(sys.argv[3])
    score, detail = measure_of(config)(dopa.load_policy(folder, seed=seed), config, seed)
    if "dormant_fraction" in (last := read_lines(Path(folder) / "metrics.jsonl")[-1]):
        score, detail = last["dormant_fraction"], f"(return {score:.1f})"
    print(json.dumps([score, detail]))
