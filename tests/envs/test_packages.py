"""MiniGrid and MiniWorld, as they come."""

import contextlib
import sys

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

import dopa
from dopa.envs.text import number_words
from dopa.networks.encoders import DefaultEncoder, SymbolGridEncoder
from dopa.networks.layers import LayerStyle
from dopa.types import Words
from tests.support.environments import DISCRETE, Sampler
from tests.support.opengl import require_opengl
from tests.support.runs import execute, gym, small, train
from tests.support.streams import batch, stream, worker_batch

STYLE = LayerStyle(jax.nn.initializers.xavier_uniform(), jax.numpy.tanh)


def features(encoder, space, x):
    module = encoder(dopa.EnvSpec(space, DISCRETE), STYLE)
    return np.array(jax.jit(lambda x: module.init_with_output(jax.random.key(0), x)[0])(x))


def test_words_are_numbered_alike_everywhere():
    # Half of the CRC-32 check value, 0xCBF43926.
    assert number_words("123456789", 2).tolist() == [0x65FA1C93, 0]
    go, comma, again, *rest = number_words(" go,go\n", 5)
    assert go == again != comma and rest == [0, 0]


def test_the_text_encoder_reads_every_word_and_their_order_but_not_the_padding():
    texts = ["put red on blue", "put blue on red", "put red on grey", "put red on blue now", ""]
    short, padded = (
        features(DefaultEncoder, Words(room), np.array([number_words(x, room) for x in texts]))
        for room in (5, 9)
    )
    assert len(np.unique(short.round(3), axis=0)) == len(texts)
    np.testing.assert_allclose(padded, short, atol=1e-6)


def test_the_grid_encoder_tells_all_bytes_far_apart():
    grids = np.arange(256, dtype=np.uint8).repeat(9).reshape(256, 3, 3)
    codes = features(SymbolGridEncoder, spaces.Box(0, 255, (3, 3), np.uint8), grids)
    assert (np.linalg.norm(codes[:, None] - codes, axis=2) + np.eye(256)).min() > 0.5


def test_text_that_does_not_fit_is_refused_rather_than_cut():
    with pytest.raises(dopa.DopaError, match=r"room for 4\. Raise Runner\.max_words"):
        batch(lambda: dopa.create_gym_environment("MiniGrid-DoorKey-5x5-v0"), max_words=4)
    env = Sampler(spaces.Discrete(2), DISCRETE)
    env = gymnasium.wrappers.TransformObservation(env, int, spaces.Text(3))
    with pytest.raises(dopa.DopaError, match="is not text"):
        batch(lambda: env)


@pytest.mark.exhaustive
def test_a_loaded_policy_takes_minigrids_own_observations(tmp_path):
    bindings = *small("dqn", gym("BabyAI-GoToLocal-v0")), "Runner.max_words = 12"
    policy = dopa.load_policy(train(tmp_path, *bindings, "Runner.num_workers = 1"))
    observation, _ = policy.create_environment().reset(seed=0)
    states = {name: [value] * 2 for name, value in observation.items()}
    q_values = policy.q_values(states | {"mission": [observation["mission"], "go elsewhere"]})
    assert policy.act(observation) == q_values[0].argmax()
    assert (q_values[0] != q_values[1]).all()
    assert len(policy.evaluate(1)) == 1


@pytest.mark.exhaustive
def test_miniworlds_in_one_process_each_show_their_own_maze_as_in_a_worker():
    require_opengl()

    def create():
        return dopa.create_gym_environment("MiniWorld-MazeS2-v0")

    alone = stream(batch(create), 6).observation
    with contextlib.closing(worker_batch(create, 2)) as envs:
        together = stream(envs, 6).observation
    assert together.shape == (7, 2, 60, 80, 3) and (together[:, 0] != together[:, 1]).any()
    np.testing.assert_array_equal(together[:, :1], alone)
    with pytest.raises(dopa.DopaError, match="reset_ahead"):
        batch(create, reset_ahead=True)


def test_missing_opengl_names_the_system_packages():
    script = (
        "import ctypes, dopa, numpy, gymnasium\n"
        "def missing(name): raise OSError(f'{name}: cannot open shared object file')\n"
        "ctypes.cdll.LoadLibrary = missing\n"
        "dopa.create_gym_environment('MiniWorld-Hallway-v0')"
    )
    assert "apt-get install libegl1" in execute([sys.executable, "-c", script]).stdout
