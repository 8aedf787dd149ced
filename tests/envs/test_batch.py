import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from dopa.checkpoint import plain_data
from dopa.envs.actions import action_converter
from dopa.envs.observations import ObservationReader
from dopa.errors import DopaError
from tests.support.environments import Counter
from tests.support.streams import batch, stream


class Reusing(Counter):
    array = np.zeros(1, np.float32)  # even shared between instances

    def observe(self):
        self.array[0] = self.time
        return self.array


@pytest.mark.parametrize("terminates", [False, True])
def test_the_final_observation_is_a_row_of_its_own(terminates):
    envs = batch(lambda: Reusing(length=2, terminates=terminates))
    rows = stream(envs, 4)
    assert rows.observation.ravel().tolist() == [0, 1, 2, 0, 1]
    assert rows.reward.ravel().tolist() == [0, 1, 1, 0, 1]
    assert rows.discount.ravel().tolist() == [1, 1, not terminates, 1, 1]
    assert rows.is_first.ravel().tolist() == [1, 0, 0, 1, 0]
    assert rows.is_last.ravel().tolist() == [0, 0, 1, 0, 0]
    assert envs.steps == 3


def test_the_runners_own_time_limit_is_no_terminal():
    rows = stream(batch(lambda: Counter(length=99, terminates=True), max_steps_per_episode=2), 2)
    assert (rows.is_last[2], rows.discount[2]) == (True, 1)


def test_every_episode_of_every_lane_phase_and_seed_starts_differently():
    def starts(seed, phase):
        envs = batch(lambda: gymnasium.make("CartPole-v1"), 3, seed, phase, max_steps_per_episode=1)
        return stream(envs, 4).observation[::2, :, 0].ravel().tolist()

    everything = [
        x for seed in (0, 1, 2) for phase in ("train", "eval") for x in starts(seed, phase)
    ]
    assert len(set(everything)) == 3 * 2 * 9
    assert starts(0, "train") == everything[:9]


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (
            spaces.Box(0, 2**50, (1,), np.int64),
            [2**40 + 5],
            "1099511627781, which does not fit int32",
        ),
        (spaces.Box(-np.inf, np.inf, (1,), np.float64), [1e300], "too large for float32"),
        (spaces.Box(0, 255, (1,), np.uint8), [0.5], "0.5, which does not fit uint8"),
        (spaces.Box(0, 1, (2,)), [0.5], r"has shape \(1,\), not \(2,\)"),
        (spaces.Box(0, 1, (1,)), None, "not an array of numbers"),
        (spaces.Discrete(3, start=1), 0, "outside its space"),
        (spaces.MultiDiscrete([2, 3]), [2, 0], "outside its space"),
        (spaces.Dict(a=spaces.Box(0, 1, (1,))), {"a": [np.inf]}, r"\['a'\] holds NaN or infinity"),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 1}, r"\['a'\] is missing"),
        (spaces.Dict(a=spaces.Graph(spaces.Discrete(2), None)), {}, r"\['a'\] is a Graph"),
    ],
)
def test_observations_that_would_mislead_are_refused(space, observation, message):
    with pytest.raises(DopaError, match=message):
        ObservationReader(space).read(observation)


@pytest.mark.parametrize(
    ("space", "action", "expected"),
    [
        (spaces.Box(np.float32([0, -8]), np.float32([1, 2])), [-1, 0.5], [0, -0.5]),
        (spaces.Box(np.float32([0, -8]), np.float32([1, 2])), [7, -7], [1, -8]),
        (spaces.Box(0, np.inf, (2,)), [-3, 300], [0, 300]),
        (spaces.Box(-np.finfo("f").max, np.finfo("f").max, (1,)), [0.5], [0.5]),
        (spaces.Box(0, 10, (2,), np.int32), [0.15, 5], [6, 10]),
        (spaces.Box(2, 4, ()), [0.5], 3.5),
    ],
)
def test_box_actions_map_minus_one_and_one_to_the_bounds(space, action, expected):
    converted = action_converter(space)(np.float32(action))
    assert (converted.tolist(), converted.dtype) == (expected, space.dtype)


class OldStep(Counter):
    def step(self, action):
        return self.observe(), 0.0, False, {}


class OldReset(Counter):
    def reset(self):
        return np.zeros(1)


class NoInfo(Counter):
    def reset(self, **kwargs):
        return super().reset(**kwargs)[0]


class NotGymnasium:
    step = reset = None


@pytest.mark.parametrize(
    "create",
    [OldStep, lambda: gymnasium.wrappers.TimeLimit(OldStep(), 9), OldReset, NoInfo, NotGymnasium],
)
def test_an_old_gym_environment_is_told_what_to_change(create):
    with pytest.raises(DopaError, match=r"old gym interface.*terminated, truncated"):
        stream(batch(create), 1)


def test_a_creator_that_returns_one_instance_is_refused():
    env = Counter()
    with pytest.raises(DopaError, match="same environment twice"):
        batch(lambda: env, 2)


class Saveable(Counter):
    """Its observations depend on earlier episodes, so only its own state can restore it."""

    total = 0

    def observe(self):
        self.total += 1
        return np.float32([self.total])

    def get_state(self):
        return {"counts": (self.time, self.total)}

    def set_state(self, state):
        self.time, self.total = state["counts"]


@pytest.mark.parametrize("rows_before", [6, 7, 8, 9])
@pytest.mark.parametrize(
    "inner", [lambda: Saveable(length=99), lambda: gymnasium.make("CartPole-v1")]
)
def test_a_restored_batch_goes_on_exactly_from_any_row(inner, rows_before):
    original, restored = (batch(lambda: gymnasium.wrappers.TimeLimit(inner(), 3), 2) for _ in "ab")
    stream(original, rows_before)
    assert restored.set_state(plain_data.unpack(plain_data.pack(original.get_state())), True) == 0
    np.testing.assert_equal(stream(restored, 9), stream(original, 9))


def test_methods_that_only_share_the_names_are_not_trusted():
    class Physics(Counter):
        def get_state(self):
            return self.time

        def set_state(self, position, velocity):
            raise AssertionError

    original, restored = batch(Physics), batch(Physics)
    stream(original, 2)
    assert restored.set_state(original.get_state(), True) == 0
    assert restored.runners[0].env.time == 2


def test_an_episode_without_steps_needs_no_restoring():
    original, restored = (
        batch(lambda: gymnasium.make("CartPole-v1"), max_steps_per_episode=2) for _ in "ab"
    )
    stream(original, 3)
    assert restored.set_state(original.get_state(), restore_environments=False) == 0
    np.testing.assert_equal(stream(restored, 5), stream(original, 5))
