"""Tiny environments whose true values are known."""

import os
import signal
import time

import gin
import gymnasium
import numpy as np
from gymnasium import spaces

DISCRETE, CONTINUOUS = spaces.Discrete(2), spaces.Box(-1, 1, (1,))


@gin.configurable
class Counter(gymnasium.Env):
    """Pays `reward` at every step and ends after `length`. It shows the time only if `clock`."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, continuous=False, length=3, terminates=False, reward=1.0, clock=True):
        self.action_space = CONTINUOUS if continuous else DISCRETE
        self.length, self.terminates, self.reward, self.clock = length, terminates, reward, clock

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        over = self.time >= self.length
        return (
            self.observe(),
            self.reward,
            over and self.terminates,
            over and not self.terminates,
            {},
        )

    def observe(self):
        return np.array([self.time if self.clock else 1], np.float32)


@gin.configurable
class Faulty(Counter):
    """From its `after`th step on, returns one kind of bad result."""

    def __init__(self, fault, after=30, **kwargs):
        super().__init__(**kwargs)
        self.fault, self.steps_left = fault, after

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps_left -= 1
        if self.steps_left > 0:
            return observation, reward, *rest
        if self.fault == "own error":
            raise ZeroDivisionError("in the user's own step")
        if self.fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "hang":
            time.sleep(600)
        return {
            "nan observation": (observation * np.nan, reward, *rest),
            "infinite reward": (observation, np.inf, *rest),
            "huge reward": (observation, 1e30, *rest),
            "shape": (np.zeros(2, np.float32), reward, *rest),
        }[self.fault]


class Sampler(gymnasium.Env):
    """Random observations of any space. It fails on an action that is not of its own space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space, action
        assert (action.dtype, action.shape) == (self.action_space.dtype, self.action_space.shape)
        return self.observation_space.sample(), 1.0, self.np_random.random() < 0.2, False, {}


@gin.configurable
class Masked(gymnasium.Env):
    """Two of actions 1 to 3 are legal, at random, and pay -1. Action 0 never is."""

    action_space = spaces.Discrete(4)

    def __init__(self, in_observation=False):
        self.in_observation = in_observation
        self.observation_space = spaces.Box(0, 1, (1,))
        if in_observation:
            fields = {"x": self.observation_space, "action_mask": spaces.MultiBinary(4)}
            self.observation_space = spaces.Dict(fields)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe()

    def step(self, action):
        assert self.mask[action], f"{action} is illegal under {self.mask}"
        self.time += 1
        observation, info = self.observe()
        return observation, -1.0, False, self.time >= 5, info

    def observe(self):
        self.mask = np.array([0, *self.np_random.permutation([0, 1, 1])], np.int8)
        x = np.ones(1, np.float32)
        if self.in_observation:
            return {"x": x, "action_mask": self.mask}, {}
        return x, {"action_mask": self.mask}


@gin.configurable
class KnownValues(Masked):
    """Each episode follows one of four paths for three steps, whatever the legal action.

    With gamma 0.9, the states' values are VALUES. The observation is the state, one-hot.
    """

    VALUES = 10, 9, 10, 2.71, 1.9, 1, -10
    PATHS = (  # states, rewards, and whether the end is a terminal rather than a time limit
        ([0, 0, 0, 0], [1, 1, 1], False),
        ([1, 2, 2, 2], [0, 1, 1], False),  # the next episode's first state would give less
        ([3, 4, 5, 0], [1, 1, 1], True),
        ([6, 6, 6, 6], [-1, -1, -1], False),  # the illegal action, never trained, would give more
    )

    def __init__(self, continuous=False):
        super().__init__()
        self.observation_space = spaces.Box(0, 1, (len(self.VALUES),))
        self.continuous = continuous
        if continuous:
            self.action_space = CONTINUOUS

    def step(self, action):
        observation, *_, info = super().step(self.mask.argmax() if self.continuous else action)
        _, rewards, terminates = self.path
        over = self.time == 3
        return (
            observation,
            rewards[self.time - 1],
            over and terminates,
            over and not terminates,
            info,
        )

    def observe(self):
        if self.time == 0:
            self.path = self.PATHS[self.np_random.integers(len(self.PATHS))]
        _, info = super().observe()
        state = np.eye(len(self.VALUES), dtype=np.float32)[self.path[0][self.time]]
        return state, {} if self.continuous else info


@gin.configurable
class TwoPoint(Counter):
    """One step, which pays 4 with probability 1/4 and otherwise -2."""

    def observe(self):
        return np.ones(1, np.float32)

    def step(self, action):
        return self.observe(), 4.0 if self.np_random.random() < 0.25 else -2.0, True, False, {}


@gin.configurable
class Aim(Counter):
    """Each of two steps costs the action's distance from 0.6."""

    def __init__(self):
        super().__init__(continuous=True, length=2, terminates=True, clock=False)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, -abs(action[0] - 0.6), *rest


@gin.configurable
class Recall(gymnasium.Env):
    """Shows a cue of -1 or 1 and then zeros. The third action pays 1 if it names the cue."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), DISCRETE

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.cue = 0, self.np_random.integers(2)
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.time += 1
        over = self.time == 3
        return np.float32([0]), float(over and action == self.cue), over, False, {}


@gin.configurable
class Lock(gymnasium.Env):
    """Pays `prize` for the whole of CODE. A wrong action ends the episode. It shows the place."""

    CODE = 2, 0, 3, 1, 1, 2, 0, 3
    observation_space, action_space = spaces.Box(0, 1, (len(CODE) + 1,)), spaces.Discrete(4)

    def __init__(self, prize=1.0, stack_size=1):
        self.prize, self.metadata = prize, {"stack_size": stack_size}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.observe(), {}

    def step(self, action):
        is_right = action == self.CODE[self.place]
        self.place += int(is_right)
        is_open = self.place == len(self.CODE)
        return self.observe(), self.prize * is_open, bool(is_open or not is_right), False, {}

    def observe(self):
        return np.eye(len(self.CODE) + 1, dtype=np.float32)[self.place]


@gin.configurable
class Reporting(Counter):
    """Its episodes have 2 to 5 steps, and succeed if that number is even."""

    def reset(self, *, seed=None, options=None):
        first = super().reset(seed=seed)
        self.length = self.np_random.integers(2, 6)
        return first

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"time": self.time, "is_success": self.time % 2 == 0, "success": "maybe"}


@gin.configurable
def reporting_vector():
    return gymnasium.vector.SyncVectorEnv([Reporting] * 2, autoreset_mode="SameStep")
