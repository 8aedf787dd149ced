import collections

import jax
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

import dopa
from dopa.replay.buffer import ReplayBuffer
from dopa.runtime.platforms import for_accelerator
from tests.replay.model import Stream, check_batch


@pytest.mark.parametrize(
    ("num_envs", "stack_size", "horizon", "rollout"),
    [(1, 1, 1, 4), (1, 4, 3, 1), (3, 4, 5, 2), (5, 2, 2, 7)],
)
@pytest.mark.parametrize("attempts", [None, 0, 1], ids=["cpu", "by rank", "mixed"])
def test_samples_match_a_plain_model_through_wrap_around(
    num_envs, stack_size, horizon, rollout, attempts, monkeypatch
):
    """An accelerator's last resort is rare, but for so few attempts."""
    monkeypatch.setattr("dopa.replay.buffer._ATTEMPTS", attempts)
    rows = 13
    buffer = ReplayBuffer(
        num_envs=num_envs,
        stack_size=stack_size,
        update_horizon=horizon,
        gamma=0.9,
        max_capacity=rows * num_envs,
        batch_size=2000,
    )
    state = buffer.init(Stream(0, num_envs).trajectory(rollout))
    add, sample, stream = jax.jit(buffer.add), jax.jit(buffer.sample), Stream(1, num_envs)
    for turn in range(45):
        state = add(state, stream.trajectory(rollout))
        expected = stream.transitions(rows, stack_size, horizon, 0.9)
        with for_accelerator(attempts is not None):
            batch = jax.device_get(sample(state, jax.random.key(turn)))
        drawn = collections.Counter(check_batch(batch, expected).tolist())
        assert len(drawn) == 1 or stats.chisquare(list(drawn.values())).pvalue > 1e-5


def test_a_million_atari_frames_take_at_most_7_3_gb():
    spec = dopa.EnvSpec(spaces.Box(0, 255, (84, 84), np.uint8), spaces.Discrete(18), stack_size=4)
    state = jax.eval_shape(dopa.DQNAgent(spec).init, jax.random.key(0))
    assert state.replay.ring.length == 1_000_000
    assert sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state)) <= 7.3e9
