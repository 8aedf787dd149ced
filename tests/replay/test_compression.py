import gc

import gin
import gymnasium
import jax
import numpy as np
import pytest

import dopa
from dopa.replay import compression, ring
from dopa.replay.buffer import ReplayBuffer
from dopa.replay.prioritized import PrioritizedReplayBuffer
from tests.replay.model import Stream
from tests.support.runs import at_step, gym, read_lines, results, small, train, train_until
from tests.support.tiers import tiered

COMPRESS = "ReplayBuffer.compress = True"


def with_frames(trajectory):
    """Noise that LZ4 cannot shorten, and floats with every bit in use."""
    number = trajectory.steps.observation["number"]
    noise = np.sin(number[..., None, None] * np.arange(1, 201).reshape(10, 20))
    frames = {"bytes": (noise * 1e4).astype(int).astype(np.uint8), "floats": np.float32(noise)}
    return trajectory._replace(steps=trajectory.steps._replace(observation=frames | {"n": number}))


def batches(create, turns=25, **settings):
    buffer = create(
        num_envs=2, stack_size=3, update_horizon=3, gamma=0.9, max_capacity=40, **settings
    )
    state, stream = buffer.init(with_frames(Stream(0, 2).trajectory(4))), Stream(1, 2)
    add, sample, found = jax.jit(buffer.add), jax.jit(buffer.sample), []
    for turn in range(turns):
        state = add(state, with_frames(stream.trajectory(4)))
        found.append(jax.device_get(sample(state, jax.random.key(turn))))
    return found, buffer, state


@pytest.mark.parametrize("create", [ReplayBuffer, PrioritizedReplayBuffer])
def test_batches_are_the_plain_replays_and_overwritten_frames_are_freed(create):
    settings = {"sequence_length": 3, "burn_in": 2}
    plain, _, _ = batches(create, **settings)
    packed, buffer, _ = batches(create, compress=True, **settings)
    jax.tree.map(np.testing.assert_array_equal, packed, plain)
    assert 40 * 900 < buffer.frame_store.num_bytes < 40 * 1200  # a timestep has 1,000 bytes


@pytest.mark.parametrize("create", [ReplayBuffer, PrioritizedReplayBuffer])
def test_rewinding_the_cursor_changes_no_batch(create, monkeypatch):
    plain, _, _ = batches(create)
    monkeypatch.setattr(ring, "_REWIND", 30)
    rewound, _, state = batches(create)
    jax.tree.map(np.testing.assert_array_equal, rewound, plain)
    assert (state.ring.position, state.ring.cursor, state.ring.rewinds) == (100, 20, 2)
    assert state.ring.at_position(100)[1:] == (20, 2) and state.ring.rows_since(55) == 5


@gin.configurable
def wide_cartpole():
    space = gymnasium.spaces.Box(-np.inf, np.inf, (40,), np.float32)
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"), lambda x: np.repeat(x, 10), space
    )


WIDE = [f"import {__name__}", "Runner.create_environment_fn = @wide_cartpole"]
WAYS = {
    "stepped": ["DQNAgent.replay_scheme = 'prioritized'", "DQNAgent.monte_carlo_weight = 0.1"],
    "seeds": ["Runner.num_seeds = 2"],
    "host": ["Runner.replay_memory = 'host'"],
    "overlap": ["Runner.overlap_updates = True"],
    "devices": ["Runner.num_devices = 2"],
    "fused": ["Runner.num_seeds = 2", *gym("phys2d/CartPole-v1")],
}


@pytest.mark.parametrize("way", tiered(WAYS, quick=["stepped"]))
def test_a_resumed_run_equals_the_plain_one_and_may_switch(tmp_path, monkeypatch, way):
    monkeypatch.setattr(compression, "_SMALLEST_FRAME", 16)
    bindings = *small("dqn", WIDE), "ReplayBuffer.max_capacity = 50", *WAYS[way]
    bindings += ("DQNAgent.monte_carlo_horizon = 5",)
    plain, packed = train(tmp_path / "plain", *bindings), tmp_path / "packed"
    train_until(at_step(30), packed, *bindings)
    train_until(at_step(70), packed, *bindings, COMPRESS)
    train(packed, *bindings, COMPRESS)
    for seed in ["seed_0", "seed_1"] if "Runner.num_seeds = 2" in bindings else [""]:
        assert results(packed / seed) == results(plain / seed)


def test_the_frames_go_when_the_run_does(tmp_path):
    train(tmp_path, *small("dqn", WIDE), COMPRESS, "Runner.num_iterations = 1")
    gin.clear_config()
    gc.collect()
    assert not compression._STORES


@pytest.mark.exhaustive
def test_it_works_with_actors_and_as_a_dataset(tmp_path):
    bindings = *small("dqn", WIDE), COMPRESS, "ApeX.rollout_length = 5"
    for count in 2, 3:
        train(
            tmp_path / "actors",
            *bindings,
            "Runner.num_actors = 1",
            f"Runner.num_iterations = {count}",
        )
    assert read_lines(tmp_path / "actors" / "metrics.jsonl")[2]["updates"] > 0
    offline = *small("dqn", WIDE), f"Runner.dataset = '{train(tmp_path / 'data', *bindings)}'"
    packed = train(tmp_path / "packed", *offline, COMPRESS)
    assert results(packed) == results(train(tmp_path / "plain", *offline))


def test_a_replay_that_does_not_fit_is_offered_it(tmp_path):
    with pytest.raises(dopa.DopaError, match=r"would fit.*ReplayBuffer\.compress = True"):
        train(tmp_path, *small("dqn", WIDE), "ReplayBuffer.max_capacity = 2_000_000_000")


def test_it_says_where_it_cannot_help_or_will_not_be_enough(monkeypatch):
    with pytest.warns(UserWarning, match="does nothing for observations of less than 128 bytes"):
        compression.FrameStore().empty(np.zeros((3, 4), np.float32), 10)
    monkeypatch.setattr(compression, "_FORECAST_AT", 10)
    monkeypatch.setattr(compression, "free_host_bytes", lambda: (10**7, "memory"))
    store, frames = compression.FrameStore(), np.random.default_rng(0).random((9, 250), np.float32)
    store.empty(frames[:1], 10**5)
    with pytest.warns(UserWarning, match=r"will need 0\.10 GB, but 0\.01 GB"):
        store.replace(np.zeros(9, np.int32), frames)
