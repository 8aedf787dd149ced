"""Every kind of run on a platform that is not the CPU's, each in a process of its own."""

import json
from pathlib import Path

import gin
import gymnasium
import jax
import numpy as np
import pytest

import dopa
from dopa.checkpoint.policy_folder import read_policy
from dopa.runtime import memory
from dopa.runtime.platforms import cpu_devices, is_accelerator
from tests.research.test_labs import LABS
from tests.support.runs import (
    SHORT,
    at_step,
    execute,
    gym,
    read_lines,
    results,
    small,
    train,
    train_and_copy,
    train_command,
)
from tests.support.stand_in import CPU_HIDDEN, CPU_PRESENT, call_on, variables
from tests.support.tiers import tiered


@gin.configurable
def three_cartpoles():
    return gymnasium.make_vec("CartPole-v1", 3, "sync")


THREE, ACTOR = "Runner.num_envs = 3", "Runner.num_actors = 1"
KINDS = {
    "stepped": small("sac"),
    "workers": [*small("ppo"), THREE, "Runner.num_workers = 2"],
    "vector": small("pqn", ["Runner.create_environment_fn = @three_cartpoles"]),
    "fused": [*small("dqn", gym("phys2d/CartPole-v1")), THREE],
    "host replay": [*small("rainbow"), THREE, "Runner.replay_memory = 'host'"],
    "overlap": [*small(), THREE, "Runner.overlap_updates = True", "Runner.deterministic = True"],
    "actors": [*small("impala"), ACTOR, "A2CAgent.stack_size = 2"],
    "Ape-X": [*small("rainbow"), ACTOR],
    "ES on actors": [*small("es"), ACTOR],
    "several seeds": [*small("dqn", gym("phys2d/CartPole-v1")), THREE, "Runner.num_seeds = 2"],
    "periodic work": [*small("dqn"), *LABS["bbf"], *LABS["redo"], THREE],
    "plain Python": [
        "import tests.compat.test_adapter",
        "Runner.create_agent_fn = @DopamineAdapter",
        "DopamineAdapter.agent = @Tabular",
        *gym("FrozenLake-v1"),
        *SHORT,
    ],
}
INEXACT = "vector", "actors", "Ape-X", "ES on actors"


def train_resume_and_load(kind, folder):
    (device,), bindings = jax.devices(), KINDS[kind]
    assert is_accelerator(device)
    unbroken, broken = Path(folder, "unbroken"), Path(folder, "broken")
    if kind == "host replay" and not cpu_devices():
        with pytest.raises(dopa.DopaError, match=rf"'host' needs JAX's CPU.*={CPU_PRESENT};"):
            train(unbroken, *bindings)
        assert not unbroken.exists()
        bindings = [*bindings, "Runner.replay_memory = 'auto'"]

    def is_halfway(experiment):
        state = experiment.training.state
        if kind == "host replay" and cpu_devices():
            assert state.agent.replay.ring.rows.observation.devices() == {*cpu_devices()}
        assert kind == "plain Python" or jax.tree.leaves(state)[0].devices() == {device}
        return experiment.training.steps >= 40

    train_and_copy(is_halfway, unbroken, broken, *bindings)
    train(broken, *bindings)
    if kind == "several seeds":
        unbroken, broken = unbroken / "seed_0", broken / "seed_0"
    if kind == "plain Python":  # it has no policy
        assert read_lines(broken / "episodes.jsonl") == read_lines(unbroken / "episodes.jsonl")
        return
    assert kind in INEXACT or results(broken) == results(unbroken)
    assert sum(line["updates"] for line in read_lines(broken / "metrics.jsonl")) > 0
    policy = dopa.load_policy(broken)
    assert jax.tree.leaves(policy._policy)[0].devices() == {device}
    assert np.isfinite(policy.evaluate(2)).tolist() == [True, True]


SLOW = {"Ape-X", "actors", "vector", "workers", "ES on actors", "several seeds", "periodic work"}
SLOW |= {"overlap", "host replay"}


@pytest.mark.parametrize(
    ("kind", "platforms"),
    tiered([(kind, CPU_HIDDEN) for kind in KINDS], quick=KINDS.keys() - SLOW)
    + tiered([(kind, CPU_PRESENT) for kind in KINDS], quick=["host replay"]),
)
def test_it_trains_resumes_and_loads(kind, platforms, tmp_path):
    assert "Resuming from checkpoint" in call_on(platforms, train_resume_and_load, kind, tmp_path)


@pytest.mark.exhaustive
def test_a_checkpoint_moves_from_the_cpu_to_an_accelerator_and_back(tmp_path):
    bindings, unbroken, moved = [*small("rainbow"), THREE], tmp_path / "cpu", tmp_path / "moved"
    train_and_copy(at_step(40), unbroken, moved, *bindings, "Runner.num_iterations = 3")
    command = train_command(moved, *bindings, "Runner.deterministic = True")
    assert "Resuming" in execute(command, **variables(CPU_HIDDEN)).stdout
    record = json.loads((moved / "run.json").read_text())
    assert record["device"] != "cpu" and record["deterministic"] is True
    train(moved, *bindings, "Runner.num_iterations = 3")
    assert json.loads((moved / "run.json").read_text())["deterministic"] is False
    assert results(moved)["episodes"] == results(unbroken)["episodes"]
    for name, weights in read_policy(unbroken).weights.items():
        np.testing.assert_allclose(read_policy(moved).weights[name], weights, atol=1e-6)


def ask_for_the_cpu(folder):
    with pytest.raises(dopa.DopaError, match="device = 'cpu' needs JAX's CPU platform"):
        train(folder, *small(), "Runner.device = 'cpu'")
    memory.free_bytes = lambda _: (20_000, "the GPU")
    with pytest.raises(
        dopa.DopaError, match=rf"would fit\. Keeping it in the host's.*={CPU_PRESENT}"
    ):
        train(folder, *small())


def test_what_needs_the_hidden_cpu_says_so_before_training(tmp_path):
    call_on(CPU_HIDDEN, ask_for_the_cpu, tmp_path)
    assert not (tmp_path / "metrics.jsonl").exists()


@pytest.mark.exhaustive
@pytest.mark.parametrize("config", ["dqn", "rainbow", "ppo", "pqn"])
def test_a_gpu_config_trains_on_pong(config, tmp_path):
    shorter = "Runner.num_iterations = 1", "Runner.training_steps = 96", "Runner.evaluation_steps=0"
    shorter += "DQNAgent.min_replay_history = 64", "ReplayBuffer.max_capacity = 10_000"
    command = train_command(tmp_path, *shorter, "PQNAgent.update_period = 128")
    result = execute([*command, f"--gin_files={config}_gpu.gin"], **variables(CPU_HIDDEN))
    assert result.returncode == 0, result.stdout
    assert read_lines(tmp_path / "metrics.jsonl")[0]["updates"] > 0
