"""`dopa.JaxEnv`, and the adapters for other libraries, each with the real package."""

import sys

import gin
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import dopa
from dopa.envs.batch import EnvRules
from dopa.trainers.jax_environments import JaxEnvironments
from tests.stored import observe
from tests.support.runs import ROOT, at_step, execute, python_path, small, train, train_until
from tests.support.tiers import tiered

KEY = jax.random.key(0)
NEW_GYMNAX = ROOT / ".venv" / "gymnax-1"


@gin.configurable
class Walk(dopa.JaxEnv):
    """It moves on by `params` from a random start, and ends at random."""

    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)
    max_episode_steps = 9

    def __init__(self, has_costly_reset=False, stride=1.0):
        self.has_costly_reset, self.params, self.resets = has_costly_reset, stride, []

    def reset(self, key, params):
        place = jax.random.uniform(key, (1,))
        return dopa.JaxStep(place, place)

    def step(self, key, state, action, params):
        ends = jax.random.uniform(key) < 0.05
        return dopa.JaxStep(state + params, state + params, reward=params, terminated=ends)


def play(env, length, num_envs=1, action=0):
    envs = JaxEnvironments(env, num_envs, EnvRules(0, "train"))
    shape = () if isinstance(env.action_space, spaces.Discrete) else env.action_space.shape

    def advance(states, key):
        states, _ = envs.advance(states, jnp.full((num_envs, *shape), action), key)
        return states, states.row

    return lambda key: jax.lax.scan(advance, envs.start(key), jax.random.split(key, length))[1]


def endings(env, length, action=0):
    """One environment's timesteps, from its first step on."""
    return jax.tree.map(lambda x: np.array(x[:, 0]), jax.jit(play(env, length, 1, action))(KEY))


def test_a_costly_reset_gives_the_same_and_is_computed_only_where_needed():
    class Counted(Walk):
        def reset(self, key, params):
            jax.debug.callback(self.resets.append, key)
            return super().reset(key, params)

    keys, envs = jax.random.split(KEY), (Counted(False), Counted(True))
    cheap, costly = (jax.jit(jax.vmap(play(env, 8, 32)))(keys) for env in envs)
    jax.tree.map(np.testing.assert_array_equal, cheap, costly)
    jax.effects_barrier()
    needed, counts = int(costly.is_first.sum()), [len(env.resets) - 2 * 32 for env in envs]
    assert counts[0] == 2 * 8 * 32 and 10 < needed <= counts[1] <= 2.5 * needed


def test_the_parameters_and_the_time_limit_hold_when_it_steps_in_python_too(tmp_path):
    bindings = "Runner.create_environment_fn = @Walk", "Walk.stride = 2.0"
    policy = dopa.load_policy(train(tmp_path, *small("dqn", bindings)))
    assert max(policy.evaluate(4)) == 18
    returns = dopa.record_episodes(
        tmp_path / "a.npz", policy.create_environment(), policy, episodes=4
    )
    assert max(returns) == 18


def check_gymnax():
    short = endings(dopa.create_gymnax_environment("CartPole-v1", max_steps_in_episode=3), 4)
    long = endings(dopa.create_gymnax_environment("CartPole-v1"), 14)
    check_time_limit(short, long)
    assert long.discount[long.is_last].tolist() == [0]
    # This one keeps its time limit's flag in its state.
    steps = endings(dopa.create_gymnax_environment("Breakout-MinAtar", max_steps_in_episode=3), 4)
    assert steps.is_last.tolist() == [0, 0, 1, 0] and steps.discount.all()


def check_time_limit(short, long):
    """After three steps, it shows what the environment without that limit does."""
    assert short.is_last[:4].tolist() == [0, 0, 1, 0] and short.is_first[3] and short.discount.all()
    assert not long.is_last[:3].any()
    for limited, unlimited in zip(*map(jax.tree.leaves, (short[0], long[0])), strict=True):
        np.testing.assert_allclose(limited[:3], unlimited[:3], atol=1e-6)


def test_gymnax_tells_a_time_limit_from_a_terminal():
    check_gymnax()


@pytest.mark.skipif(not NEW_GYMNAX.exists(), reason="`make test` installs gymnax 1 beside the old")
def test_gymnax_with_its_new_step_does_too():
    script = (
        f"import gymnax, {__name__} as tests\n"
        "assert hasattr(gymnax.make('CartPole-v1')[0], 'is_truncated')\ntests.check_gymnax()"
    )
    result = execute([sys.executable, "-c", script], PYTHONPATH=python_path(NEW_GYMNAX, ROOT))
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("name", tiered(["fast", "inverted_pendulum"], quick=["fast"]))
def test_brax_tells_a_time_limit_from_a_terminal(name):
    short, long = (
        endings(dopa.create_brax_environment(name, max_episode_steps=limit), 40, action=0.1)
        for limit in (3, 100)
    )
    check_time_limit(short, long)
    assert not long.discount[long.is_last].any() and long.is_last.any() == (name != "fast")


def test_jumanji_tells_a_time_limit_from_a_terminal():
    def snake(**settings):
        return dopa.create_jumanji_environment("Snake-v1", **settings)

    short, long = endings(snake(time_limit=3), 4, action=1), endings(snake(), 14, action=1)
    check_time_limit(short, long)
    assert long.is_last.any() and not long.discount[long.is_last].any()  # it has hit the wall


@pytest.mark.exhaustive
def test_jumanjis_joint_choices_become_one_masked_choice():
    env = dopa.create_jumanji_environment("Minesweeper-v0")
    assert env.action_space == spaces.Discrete(100)
    after = env.step(KEY, env.reset(jax.random.PRNGKey(0), None).state, jnp.int32(37), None)
    assert np.flatnonzero(~after.observation["action_mask"]).tolist() == [37]


def test_xminigrid_tells_a_time_limit_from_a_terminal():
    def empty(**settings):
        return dopa.create_xminigrid_environment("MiniGrid-Empty-5x5", view_size=3, **settings)

    check_time_limit(endings(empty(max_steps=3), 4, action=1), endings(empty(), 4, action=1))
    env = empty()
    step, after = jax.jit(lambda *x: env.step(None, *x, env.params)), env.reset(KEY, env.params)
    for action in 0, 0, 1, 0, 0:
        after = step(after.state, action)
    assert after.terminated and after.reward > 0


LIBRARIES = {
    "gymnax": "CartPole-v1",
    "brax": "inverted_pendulum",
    "jumanji": "Snake-v1",
    "xminigrid": "XLand-MiniGrid-R1-9x9",
}


def library(name):
    return [
        f"Runner.create_environment_fn = @create_{name}_environment",
        f"create_{name}_environment.environment_name = {LIBRARIES[name]!r}",
    ]


@pytest.mark.parametrize("name", tiered(LIBRARIES, quick=["gymnax"]))
def test_several_seeds_train_fused_and_resume(tmp_path, name):
    bindings = *small("ppo", library(name)), "Runner.num_seeds = 2", "Runner.num_envs = 2"
    train_until(at_step(60), tmp_path / "broken", *bindings)
    one, other = (observe.seed_folders(train(tmp_path / x, *bindings)) for x in ("broken", "whole"))
    assert [*map(observe.weights, one)] == [*map(observe.weights, other)]
    assert observe.weights(one[0]) != observe.weights(one[1])
    assert len(dopa.load_policy(one[0]).evaluate(2)) == 2


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_wrong_name_or_parameter_is_refused(name):
    create = getattr(dopa, f"create_{name}_environment")
    with pytest.raises(dopa.DopaError, match=f"unknown. Did you mean '{LIBRARIES[name]}'"):
        create(LIBRARIES[name] + "x")
    with pytest.raises(dopa.DopaError, match=f"Correct or remove create_{name}_environment.colour"):
        create(LIBRARIES[name], colour=1)
