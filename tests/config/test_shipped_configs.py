"""Every config in gin_configs/ is as long as it claims, and learns when it is run."""

import json
import math
import re

import gin
import numpy as np
import pytest

import dopa
from tests.benchmarks.learning import TARGETS
from tests.stored import observe
from tests.support.opengl import require_opengl
from tests.support.players import RandomPlayer
from tests.support.runs import ROOT, read_lines, train

CONFIGS = sorted(path.stem for path in (ROOT / "gin_configs").glob("*.gin"))
FULL_ATARI_RUN = 50_000_000  # 200M frames
OTHER_LENGTHS = {  # of the configs that have no shipped curve either
    100_000: [
        "bbf",
        "der",
        "drq_eps",
        "spr",
        "droq_hopper",
    ],
    200_000: ["ppo_brax", "ppo_jumanji", "ppo_xminigrid"],
    1_000_000: [
        *(f"{agent}_hopper" for agent in ("ddpg", "iql", "sac", "simba_v2", "td3", "td3_bc")),
        "sac_pixels_dmc",
    ],
    10_000_000: ["a2c", "acktr", "ppo", "ppo_gpu"],
    250_000_000: ["es"],
    1_000_000_000: ["apex"],
}
STEPS = 16  # in each of two iterations
SIZES = [
    "Runner.num_iterations = 2",
    f"Runner.training_steps = {STEPS}",
    "Runner.num_envs = 2",
    "Runner.max_steps_per_episode = 6",
    "ReplayBuffer.max_capacity = 1000",
    "ReplayBuffer.batch_size = 4",
    *("DQNAgent.min_replay_history = 8", "DQNAgent.update_period = 4"),
    *("SACAgent.min_replay_history = 8", "SACAgent.update_period = 2"),
    *("TD3Agent.min_replay_history = 8", "IQLAgent.min_replay_history = 8"),
    *("PQNAgent.update_period = 8", "PQNAgent.batch_size = 8", "PQNAgent.num_epochs = 1"),
    *("PPOAgent.update_period = 8", "PPOAgent.batch_size = 8", "PPOAgent.num_epochs = 1"),
    *("BCAgent.update_period = 8", "BCAgent.num_updates = 1"),
    *("BBFAgent.update_period = 4", "BTREncoder.channels = [4]"),
    *("R2D2Agent.min_replay_history = 8", "R2D2Agent.update_period = 4"),
    *("R2D2Agent.sequence_length = 3", "R2D2Agent.burn_in = 1", "SPRAgent.jumps = 1"),
    *("RNDBonus.warmup_steps = 4", "RNDBonus.batch_size = 8"),
    *("A2CAgent.update_period = 8", "ImpalaAgent.update_period = 8"),
    *("SimbaV2ActorNetwork.width = 8", "SimbaV2CriticNetwork.width = 8"),
    *("SimbaV2CriticNetwork.num_blocks = 1", "DroQAgent.updates_per_period = 2"),
    *("ImpalaResNet.width = 1", "SPRNetwork.width = 64", "LSTM.size = 16"),
    *("ExpertsNetwork.width = 16", "QNetwork.hidden_units = [16]"),
    *("ESAgent.rollout_length = 4", "ApeX.rollout_length = 8", "CTSBonus.size = 9"),
]


def bound(name, default=None):
    try:
        return gin.query_parameter(name)
    except ValueError:
        return default


@pytest.mark.parametrize("name", CONFIGS)
def test_every_config_is_as_long_as_its_curve_or_its_protocol(name):
    dopa.configure(f"{name}.gin")
    iterations, steps = bound("Runner.num_iterations"), bound("Runner.training_steps")
    assert name not in TARGETS or iterations * steps <= TARGETS[name][1]
    if (path := ROOT / "baselines_data" / "curves" / f"{name}.json").exists():
        for run in json.loads(path.read_text())["runs"]:
            assert len(run["env_steps"]) == iterations
            assert run["env_steps"][-1] == pytest.approx(iterations * steps, rel=0.05)
    else:
        lengths = [length for length, names in OTHER_LENGTHS.items() if name in names]
        assert [iterations * steps] == (lengths or [FULL_ATARI_RUN])


def smaller(name):
    """Only sizes and warm-ups: actors, workers, bonuses and curricula all stay."""
    dopa.configure(f"{name}.gin")
    bindings = list(SIZES)
    if bound("Runner.num_actors"):
        bindings += ["Runner.num_actors = 1", "ApeX.num_shards = 1", "ApeX.updates_per_fetch = 1"]
        # Actors may run ahead of the learner by a round or two.
        bindings += ["RolloutQueue.rollouts_per_update = 1", f"Runner.training_steps = {4 * STEPS}"]
    if "eval/" in gin.config_str():
        bindings.append("Runner.evaluation_episodes = 1")
    else:  # it would only repeat training's environment
        bindings += ["Runner.evaluation_steps = 0", "Runner.evaluation_episodes = None"]
    if not re.search("backward|pitfall", name):  # a demonstration fixes the size
        bindings.append("create_atari_environment.screen_size = 36")
    return bindings


def own_data(folder):
    """In place of a dataset that would have to be downloaded."""
    if bound("Runner.dataset", "dopa:").startswith("dopa:"):
        return []
    gin.bind_parameter("create_atari_environment.screen_size", 36)
    env = bound("Runner.create_environment_fn").scoped_configurable_fn()
    path = str(folder / "data.npz")
    dopa.record_episodes(path, env, RandomPlayer(env.action_space), episodes=10, max_steps=6)
    return [f"Runner.dataset = {path!r}"]


@pytest.mark.parametrize("name", CONFIGS)
def test_every_config_takes_real_updates_and_uses_all_its_bindings(name, tmp_path, capsys):
    if name.endswith(("miniworld", "pixels_dmc")):
        require_opengl()
    bindings = *smaller(name), *own_data(tmp_path), "Checkpointer.keep_policy_every = 1"
    train(tmp_path, f"include '{name}.gin'", *bindings)
    assert not re.findall(r"(?m)^    \S+ \(.*\.gin.*", capsys.readouterr().out)

    _, last = read_lines(tmp_path / "metrics.jsonl")
    assert last["env_steps"] >= 2 * STEPS and last["updates"] > 0
    assert all(math.isfinite(value) for key, value in last.items() if "return" not in key)
    before, after = (
        observe.parameters(tmp_path / "policies" / f"iteration_{index}") for index in (0, 1)
    )
    assert np.isfinite(after).all() and (after != before).any()
