"""A size that cannot fit is refused before training, by its setting's name."""

import mmap

import pytest

import dopa
from dopa.runtime import memory
from tests.support.environments import Counter
from tests.support.resume_cases import PONG
from tests.support.runs import gym, small, train

FUSED = gym("phys2d/CartPole-v1")


@pytest.mark.parametrize(
    ("agent", "environment", "binding"),
    [
        ("dqn", None, "QNetwork.hidden_units = (100_000, 100_000)"),
        ("dqn", None, "QNetwork.hidden_units = (25_000, 25_000)"),  # it leaves the replay no room
        ("ppo", None, "ActorCriticNetwork.hidden_units = (100_000, 100_000)"),
        ("dqn", None, "ReplayBuffer.max_capacity = 1e12"),
        ("rainbow", None, "ReplayBuffer.max_capacity = 2e9"),
        ("rainbow", None, "ReplayBuffer.max_capacity = 1e30"),
        ("dqn", None, "ReplayBuffer.batch_size = 1e9"),
        ("dqn", None, "ReplayBuffer.batch_size = 1.5e8"),  # no one of its arrays is too large
        ("sac", None, "ReplayBuffer.batch_size = 1e12"),
        ("dqn", None, "DQNAgent.target_update_period = 1e12"),
        ("c51", None, "C51Agent.num_atoms = 1e12"),
        ("implicit_quantile", None, "ImplicitQuantileAgent.num_tau_samples = 1e8"),
        ("ppo", None, "PPOAgent.update_period = 1e9"),
        ("pqn", None, "PQNAgent.update_period = 1e13"),
        ("ppo", None, "PPOAgent.num_epochs = 1e9"),
        ("ppo", None, "Runner.num_envs = 1e6"),
        ("ppo", FUSED, "Runner.num_envs = 1e9"),
        ("ppo", FUSED, "Runner.num_seeds = 1e6"),
        ("dqn", PONG, "create_atari_environment.screen_size = 1e5"),
        ("impala", None, "Runner.num_actors = 1e5"),
    ],
)
def test_it_is_named(tmp_path, monkeypatch, agent, environment, binding):
    monkeypatch.setattr(memory, "free_host_bytes", lambda: (16 * 10**9, "memory"))
    with pytest.raises(dopa.DopaError) as refusal:
        train(tmp_path, *small(agent, environment), binding)
    message = refusal.value.message
    assert binding.partition(" ")[0] in message and "= 0 would" not in message
    assert "max_capacity" in binding or "max_capacity" not in message
    assert not (tmp_path / "metrics.jsonl").exists()


def test_too_many_workers(tmp_path):
    with pytest.raises(dopa.DopaError, match=r"Runner\.num_workers is 60,000.*do not fit"):
        train(tmp_path, *small("ppo"), num_envs=60_000, num_workers=60_000)


def test_environments_that_cannot_all_fit_are_refused_after_a_few(tmp_path):
    created = []

    def create():
        created.append(env := Counter())
        env.ballast = mmap.mmap(-1, 2 * 10**7)
        env.ballast[::4096] = bytes(len(env.ballast[::4096]))
        return env

    with pytest.raises(dopa.DopaError, match=r"takes \d+\.\d MB, so 60,000.*Runner\.num_envs"):
        train(tmp_path, *small("ppo"), num_envs=60_000, create_environment_fn=create)
    assert len(created) <= 17


def test_an_overflow_in_the_users_code_keeps_its_traceback(tmp_path):
    never = "Runner.max_steps_per_episode = 1e12"
    with pytest.raises(OverflowError):
        train(tmp_path, *small(), never, create_environment_fn=lambda: 2.0**9999)
