"""Sequences and schedules, against a walk along the stream itself."""

import jax
import numpy as np
import pytest

import dopa
from dopa.replay.buffer import to_stored
from dopa.replay.segments import UNKNOWN, SegmentReplay
from tests.replay.model import Stream, check_batch

ENVS, STACK, BURN_IN, LENGTH = 2, 2, 3, 4


def create(kind=dopa.ReplayBuffer, **settings):
    sizes = {"num_envs": ENVS, "stack_size": STACK, "max_capacity": 20 * ENVS, "batch_size": 1000}
    return kind(**sizes | {"update_horizon": 1, "gamma": 0.9} | settings)


def check_sequences(batch, stream):
    """Returns the timesteps that they start from."""
    batch, starts = jax.device_get(batch), set()
    numbers, first_seen = np.unique(batch.observation["number"][:, -1], return_index=True)
    for number, index in zip(numbers, first_seen, strict=True):
        start, env = divmod(number - 1, ENVS)
        own, found = stream.streams[env], jax.tree.map(lambda x, i=index: x[i], batch.sequence)
        first = max(time for time in range(start + 1) if own[time]["first"])
        last = next((t for t in range(start, len(own)) if own[t]["last"]), len(own) - 1)
        for place, time in enumerate(range(start - BURN_IN, start + LENGTH + 1)):
            assert found.is_valid[place] == (first <= time <= last)
            assert found.is_transition[place] == (first <= time < last) or place == BURN_IN + LENGTH
            if found.is_valid[place]:
                assert found.observation["number"][place].tolist() == stream._stack(
                    own, time, STACK
                )
                assert found.is_first[place] == (time == first)
            if found.is_transition[place]:
                assert (
                    found.action[place]
                    == -7 * found.extras["note"][place]
                    == 7 * own[time]["number"]
                )
                after = own[time + 1]["reward"], own[time + 1]["discount"]
                assert (found.reward[place], found.discount[place]) == pytest.approx(after)
        starts.add((start, env))
    return starts


@pytest.mark.parametrize("kind", [dopa.ReplayBuffer, dopa.PrioritizedReplayBuffer])
def test_sequences_keep_to_their_episode_and_to_what_is_stored(kind):
    replay, stream = create(kind, sequence_length=LENGTH, burn_in=BURN_IN), Stream(0, ENVS)
    add, sample, state = jax.jit(replay.add), jax.jit(replay.sample), None
    for _ in range(12):  # three times around the ring
        trajectory = stream.trajectory(5)
        state = add(state or replay.init(trajectory), trajectory)
        newest = len(stream.streams[0]) - 1
        oldest = newest - 19 + BURN_IN + STACK - 1 if newest > 19 else 0
        assert check_sequences(sample(state, jax.random.key(0)), stream) == {
            (time, env)
            for time in range(oldest, newest)
            for env in range(ENVS)
            if not stream.streams[env][time]["last"]
        }


def test_an_actors_segments_hold_whole_sequences():
    settings = {"sequence_length": LENGTH, "burn_in": BURN_IN, "max_capacity": 200}
    replay, stream = (
        SegmentReplay(create(dopa.PrioritizedReplayBuffer, **settings), 8, 1),
        Stream(0, ENVS),
    )
    state = segment = None
    for _ in range(4):
        timesteps = jax.tree.map(lambda x: np.array(x[:-1]), to_stored(stream.trajectory(8)))
        state = state or replay.init(jax.tree.map(lambda x: x[0], timesteps), 0)
        segment = replay.join(segment, timesteps)
        state = jax.jit(replay.add)(state, segment, np.full((8, ENVS), UNKNOWN), False)
    starts = check_sequences(jax.jit(replay.sample)(state, jax.random.key(0)), stream)
    steps = {
        (t, env) for t in range(32 - LENGTH) for env in (0, 1) if not stream.streams[env][t]["last"]
    }
    assert starts == steps


def test_schedules_apply_when_sampling_in_one_program():
    replay = create(
        update_horizon=lambda update: 4.4 - update.clip(max=3), gamma=lambda x: 1 / (2.0 + x)
    )
    stream = Stream(1, ENVS)
    trajectory, sample = stream.trajectory(12), jax.jit(replay.sample)
    state = jax.jit(lambda: replay.add(replay.init(trajectory), trajectory))()
    for update, horizon in (0, 4), (2, 2), (8, 1):
        batch = jax.device_get(sample(state, jax.random.key(0), update))
        check_batch(batch, stream.transitions(20, STACK, horizon, 1 / (2 + update)))
    assert sample._cache_size() == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gamma": lambda update: 0.5 + (update == 70_000)}, "At update 70,000, .*gamma must be"),
        (
            {"update_horizon": lambda update: 0.4},
            "update_horizon must be a whole number of at least",
        ),
        ({"update_horizon": lambda update: 3 if update < 9 else 1}, "function in jax.numpy"),
    ],
)
def test_a_schedule_that_leaves_its_range_is_refused(settings, message):
    with pytest.raises(dopa.DopaError, match=message):
        create(**settings)
