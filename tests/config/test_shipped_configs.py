import pytest

import dopa
from dopa.config.operative import unused_bindings
from dopa.config.sources import SHIPPED
from tests.benchmarks.learning import TARGETS
from tests.support.opengl import require_opengl
from tests.support.runs import assembled, create_experiment
from tests.support.tiers import tiered

SHORTER = {
    "DQNAgent": ["min_replay_history = 8", "update_period = 4"],
    "PQNAgent": ["update_period = 8", "batch_size = 8", "num_epochs = 1"],
    "A2CAgent": ["update_period = 8"],
    "BCAgent": ["update_period = 8", "num_updates = 1"],
    "ESAgent": ["rollout_length = 4"],
    "SACAgent": ["min_replay_history = 11", "update_period = 1"],
    "PPOAgent": ["update_period = 8", "batch_size = 8", "num_epochs = 1"],
}


CONFIGS = sorted(path.stem for path in SHIPPED.glob("*.gin"))
TRACED = "apex_cartpole", "c51", "crossq_pendulum", "dqn_cts_maze", "dqn_tictactoe", "drq_eps"
TRACED += "es_cartpole_fused", "gail_pendulum", "impala", "munchausen_iqn", "pong_cpu", "pqn"
TRACED += "acktr_cartpole", "ppo_backward_montezuma", "ppo_miniworld", "quantile", "tqc_pendulum"


@pytest.mark.parametrize("name", CONFIGS)
def test_every_config_parses_and_keeps_to_its_steps(name, tmp_path):
    dopa.configure(f"{name}.gin")
    assert 0 < dopa.Runner(tmp_path)._settings.total_steps <= TARGETS.get(name, (0, 2**31))[1]


@pytest.mark.parametrize("name", tiered(CONFIGS, quick=["dqn"]))
def test_every_config_takes_real_updates(name):
    with shortened(name, "Runner.num_actors = 0") as assembly:
        training = create_experiment(assembly).training
        while training.steps < 12 or not training.is_between_rollouts:
            training.advance()
        metrics = training.take_metrics()
    assert metrics["updates"] > 0 and None not in metrics.values()


@pytest.mark.parametrize("name", tiered(CONFIGS, TRACED))
def test_every_config_traces_an_update_and_uses_all_its_bindings(name):
    with shortened(name) as assembly:
        assert all("--gin_bindings" in each for each in unused_bindings(assembly.bindings))


def shortened(name, *more):
    if "miniworld" in name:
        require_opengl()
    bindings = [f"{agent}.{line}" for agent, lines in SHORTER.items() for line in lines]
    bindings += ["ReplayBuffer.max_capacity = 1000", "ReplayBuffer.batch_size = 4"]
    bindings += ["Runner.num_envs = 1", "Runner.num_workers = 0", "CTSBonus.size = 9"]
    bindings += more
    if "backward" not in name:  # a demonstration fixes the size
        bindings.append("create_atari_environment.screen_size = 36")
    if name.partition("_")[0] == "es":
        bindings += ["Runner.num_envs = 2", "Runner.max_steps_per_episode = 6"]
        bindings.append("Runner.training_steps = 12")  # where a fused call stops
    if "eval/" not in (SHIPPED / f"{name}.gin").read_text():  # it would only repeat training's
        bindings.append("Runner.evaluation_steps = 0")
    return assembled(f"include '{name}.gin'", *bindings)
