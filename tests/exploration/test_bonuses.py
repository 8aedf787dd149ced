import collections
import math

import jax
import numpy as np
import pytest
from gymnasium import spaces

import dopa
from dopa.datasets.demonstration import read
from dopa.examples.maze import PixelMaze
from dopa.exploration.cts import CTSBonus
from dopa.exploration.pixel_cnn import PixelCNNBonus, SlimPixelCNN
from dopa.exploration.rnd import RNDBonus
from tests.support.tiers import tiered


def walk(frames, is_last=False):
    """One environment that arrives at each frame in turn."""
    flags = np.zeros((len(frames) + 1, 1), bool)
    observations = np.concatenate([frames[:1], frames])[:, None]
    steps = dopa.Step(observations, flags + 2.0, flags + 1.0, flags, flags | is_last)
    return dopa.Trajectory(steps, np.zeros((len(frames), 1), int), (), None)


class SwitchingTree:
    """One pixel's model, node by node and in plain probabilities."""

    def __init__(self, levels):
        self.levels, self.time = levels, 0
        self.counts = collections.defaultdict(collections.Counter)
        self.stay = collections.defaultdict(lambda: 0.5)

    def predict(self, context, value, depth=0, learns=False):
        node = context[:depth]
        own = (self.counts[node][value] + 1 / self.levels) / (self.counts[node].total() + 1)
        self.counts[node][value] += learns
        if depth == len(context):
            return own
        deeper = self.predict(context, value, depth + 1, learns)
        mixed = self.stay[node] * own + (1 - self.stay[node]) * deeper
        if learns:
            posterior, rate = self.stay[node] * own / mixed, 1 / (self.time + 2)
            self.stay[node] = (1 - rate) * posterior + rate * (1 - posterior)
        return mixed


def test_cts_agrees_with_trees_written_out():
    frames = np.random.default_rng(0).integers(3, size=(3, 3, 4))[[0, 1, 0, 0, 2, 0, 1, 0, 0]]
    trees, expected = collections.defaultdict(lambda: SwitchingTree(3)), []
    for padded in np.pad(frames, ((0, 0), (1, 1), (1, 1))):
        ratio = 1.0
        for y, x in np.ndindex(3, 4):
            context = padded[y + 1, x], padded[y, x + 1], padded[y, x], padded[y, x + 2]
            tree, value = trees[y, x], padded[y + 1, x + 1]
            ratio /= tree.predict(context, value, learns=True)
            ratio *= tree.predict(context, value)
            tree.time += 1
        expected.append(0.05 / math.sqrt(1 / (ratio - 1) + 0.01))
    bonus = CTSBonus(dopa.EnvSpec(spaces.Box(0, 255, (3, 4), np.uint8), None), levels=3)
    pictures = (frames * 127).astype(np.uint8)
    _, rewards, metrics = jax.jit(bonus)(bonus.init(None), walk(pictures), None)
    np.testing.assert_allclose(rewards[:, 0] - 2, expected, rtol=1e-3)
    assert metrics["cts_bonus"] == pytest.approx(np.mean(expected), rel=1e-3)


def test_the_pixelcnn_is_a_distribution_over_frames():
    network, frames = SlimPixelCNN(2), np.array(list(np.ndindex(*[2] * 6))).reshape(-1, 2, 3)

    def total(key):
        params = network.init(key, frames[0])
        return jax.numpy.exp(jax.vmap(lambda frame: network.apply(params, frame))(frames)).sum()

    assert jax.jit(total)(jax.random.key(0)) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("create", "settings"),
    tiered([(CTSBonus, {"levels": 4}), (PixelCNNBonus, {}), (RNDBonus, {"width": 32})], [CTSBonus]),
)
def test_often_seen_atari_frames_earn_less_than_new_ones(create, settings):
    (frames,) = read("dopa:montezuma").episodes[0].observations  # ALE's; loading replays them
    seen, new = frames[:8], frames[-16::2]  # the same room, with the player elsewhere
    if create is PixelCNNBonus:  # which takes thousands of frames to notice those few pixels
        env = dopa.create_atari_environment("MsPacman")
        env.reset(seed=0)
        new = np.array([env.step(0)[0] for _ in seen])
    bonus = create(dopa.EnvSpec(spaces.Box(0, 255, (84, 84), np.uint8), None), **settings)
    key, learn = jax.random.key(0), jax.jit(bonus)
    state = jax.jit(bonus.init)(key)
    for _ in range(50):
        state, *_ = learn(state, walk(seen), key)
    rewards = learn(state, walk(np.stack([seen, new], 1).reshape(-1, 84, 84)[:8]), key)[1] - 2
    assert 0 <= rewards[::2].mean() < rewards[1::2].mean() / 1.5

    after, rewards, _ = learn(state, walk(new, is_last=True), key)  # none of which is a step
    assert (rewards == 2).all()
    if create is not RNDBonus:  # whose optimiser has momentum
        jax.tree.map(np.testing.assert_array_equal, after, state)


def test_counts_need_a_picture():
    with pytest.raises(dopa.DopaError, match="RNDBonus takes any space"):
        CTSBonus(dopa.EnvSpec(spaces.Box(0, 1, (4,)), None))


def test_the_maze_pays_only_after_its_26_steps():
    env, path = PixelMaze(), "RRDDLLDDRRRRUUUURRDDDDDDLL"
    env.reset()
    results = [env.step("URDL".index(move))[1:3] for move in path]
    assert results == [(0, False)] * (len(path) - 1) + [(1, True)]
