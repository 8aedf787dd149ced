import jax
import numpy as np
import pytest

from dopa.replay import sum_tree
from dopa.replay.buffer import ReplayBuffer, StoredTimestep
from dopa.replay.prioritized import PrioritizedReplayBuffer
from dopa.replay.segments import SegmentReplay

NUM_ENVS, STACK, HORIZON, LENGTH, GAMMA = 2, 3, 2, 5, 0.5
REPLAY = SegmentReplay(
    PrioritizedReplayBuffer(
        num_envs=NUM_ENVS, stack_size=STACK, update_horizon=HORIZON, gamma=GAMMA, max_capacity=80
    ),
    LENGTH,
    shares=2,
)
ADD, GATHER = jax.jit(SegmentReplay.add, static_argnums=0), jax.jit(REPLAY.replay.gather)


def stream(number):
    """A row's observation is a number that no other has; each env's episodes have 7 or 4 rows."""
    time, env = np.mgrid[:40, :NUM_ENVS]
    name = np.int32(1000 * (number + 1) + 100 * env + time)
    period = np.array([7, 4])
    is_last = time % period == period - 1
    reward, discount = np.float32(name % 11), np.ones(name.shape, np.float32)
    return StoredTimestep(name, None, time % period == 0, is_last, name % 3, (), reward, discount)


def expected(name):
    """The transition from that row, by walking along its own stream."""
    rows, env, time = stream(name // 1000 - 1), name // 100 % 10, name % 100
    first = time - time % [7, 4][env]

    def stacked(end):
        return [rows.observation[t, env] if t >= first else 0 for t in range(end - 2, end + 1)]

    end, reward = time, 0.0
    while end < time + HORIZON and not rows.is_last[end, env]:
        reward, end = reward + GAMMA ** (end - time) * rows.next_reward[end, env], end + 1
    return stacked(time), name % 3, reward, GAMMA ** (end - time), stacked(end)


def filled(arrivals, replay=REPLAY):
    """Each arrival is (stream, rollout). A transition's priority is its own name."""
    state, last = REPLAY.init(jax.tree.map(lambda x: x[0], stream(0)), position=0), {}
    for number, rollout in arrivals:
        rows = jax.tree.map(lambda x: x[rollout * LENGTH :][:LENGTH], stream(number))  # noqa: B023
        earlier = last.pop((number, rollout - 1), None)
        segment = REPLAY.join(earlier, rows)
        last[number, rollout] = REPLAY.ending(segment)
        names = REPLAY.transitions(segment, np.arange(LENGTH * NUM_ENVS)).observation[:, -1]
        is_gap = rollout > 0 and earlier is None
        state = ADD(replay, state, segment, np.float32(names).reshape(LENGTH, NUM_ENVS), is_gap)
    return state


def drawable(state):
    """By name, with their slots; each is checked against `expected`."""
    slots = np.arange(state.ring.length * NUM_ENVS)
    priorities = np.array(sum_tree.get(state.priorities.tree, slots))
    batch, found = jax.device_get(GATHER(state.ring, slots)), {}
    for slot in priorities.nonzero()[0]:
        name = int(batch.observation[slot, -1])
        parts = batch.observation, batch.action, batch.reward, batch.discount
        assert tuple(x[slot].tolist() for x in (*parts, batch.next_observation)) == expected(name)
        assert name not in found
        found[name] = slot, priorities[slot]
    return found


def steps_of(number, first, end):
    rows = stream(number)
    return set(rows.observation[first:end][~rows.is_last[first:end]].tolist())


def test_interleaved_streams_give_each_of_their_own_transitions_once():
    found = drawable(filled([(0, 0), (1, 0), (1, 1), (0, 1)]))
    assert found.keys() == steps_of(0, 0, 8) | steps_of(1, 0, 8)  # two more await their returns
    assert all(name == priority for name, (_, priority) in found.items())


def test_the_ring_keeps_its_share_of_the_capacity_as_it_wraps():
    found = drawable(filled([(number, rollout) for rollout in range(7) for number in (0, 1)]))
    assert found.keys() == steps_of(0, 23, 33) | steps_of(1, 23, 33)


def test_nothing_reaches_across_a_lost_rollout():
    found = drawable(filled([(0, 0), (0, 2), (0, 3)]))
    assert found.keys() == steps_of(0, 0, 3) | steps_of(0, 12, 18)


def test_uniform_replay_draws_each_transition_alike_whatever_its_priority():
    settings = {"stack_size": STACK, "update_horizon": HORIZON, "gamma": GAMMA, "max_capacity": 80}
    uniform = SegmentReplay(ReplayBuffer(num_envs=NUM_ENVS, batch_size=2600, **settings), LENGTH, 2)
    batch = uniform.sample(filled([(0, 0), (0, 1)], uniform), jax.random.key(0))
    names, counts = np.unique(batch.observation[:, -1], return_counts=True)
    assert set(names.tolist()) == steps_of(0, 0, 8) and (batch.weight == 1).all()
    assert counts == pytest.approx(2600 / 13, rel=0.25)


def test_late_priorities_leave_what_has_been_overwritten():
    arrivals = [(0, rollout) for rollout in range(6)]
    before, after = filled(arrivals[:4]), filled(arrivals)
    drawn = drawable(before)
    slots = np.int32([slot for slot, _ in drawn.values()])
    changed = REPLAY.set_priorities(after, slots, np.full(len(slots), 0.5), before.ring.cursor)
    found = drawable(changed)
    assert found.keys() == drawable(after).keys()
    assert 0 < len(found.keys() & drawn.keys()) < len(drawn)
    for name, (_, priority) in found.items():
        assert priority == pytest.approx(0.5 if name in drawn else name)
