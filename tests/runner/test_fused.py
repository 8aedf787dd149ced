import json
import re
import shutil

import av
import gin
import gymnasium
import jax
import numpy as np
import pytest

import dopa
from dopa.checkpoint.policy_folder import read_policy
from dopa.envs.actions import action_converter
from dopa.envs.batch import EnvRules
from dopa.trainers.fused import FusedLoop
from dopa.trainers.jax_collector import JaxRollouts
from dopa.trainers.jax_environments import JaxEnvironments
from tests.support.runs import (
    assembled,
    at_step,
    gym,
    read_lines,
    results,
    small,
    train,
    train_until,
)
from tests.support.tiers import tiered

CARTPOLE = [*small("ppo", gym("phys2d/CartPole-v1")), "Runner.num_envs = 4"]
STACKED = "ActorCriticNetwork.hidden_units = [96, 96]"  # a smaller one gets a call for each seed
KNOWN = ["import tests.support.jax_environments", "Runner.create_environment_fn = @JaxKnownValues"]


def test_timesteps_are_those_of_gymnasiums_own_shell():
    env = gymnasium.make("phys2d/Pendulum-v0", max_episode_steps=3)
    envs, key = JaxEnvironments(env, 2, EnvRules(0, "train")), jax.random.key(0)
    states, advance = jax.jit(envs.start)(key), jax.jit(envs.advance)
    env.reset()
    env.unwrapped.state, score = states.state[1], 0
    for action in np.float32([[0.25], [-3], [1]]):
        states, endings = advance(states, np.array([-action, action]), key)
        observation, reward, _, truncated, _ = env.step(action_converter(env.action_space)(action))
        score += reward
        assert np.array(states.row.observation[1]) == pytest.approx(np.array(observation), abs=1e-6)
        assert (states.row.reward[1], states.row.discount[1]) == pytest.approx((reward, 1))
        assert (states.row.is_last[1], endings.length[1]) == (truncated, 3 * truncated)
    assert endings.score[1] == pytest.approx(score)
    states, endings = advance(states, np.zeros((2, 1), np.float32), jax.random.key(1))
    assert np.array(states.row.is_first).all() and not np.array(endings.is_step).any()


@pytest.mark.parametrize("way", tiered(["stacked", "in threads"], quick=["stacked"]))
def test_each_of_many_seeds_is_a_run_of_its_own_that_resumes_exactly(tmp_path, way):
    cartpole = [*CARTPOLE, *[STACKED] * (way == "stacked")]
    bindings = [*cartpole, "Runner.seed = 5", "Runner.num_seeds = 2"]
    unbroken, broken = train(tmp_path / "unbroken", *bindings), tmp_path / "broken"
    train_until(lambda experiment: experiment.is_evaluating, broken, *bindings)
    # As if killed between the seeds' last checkpoints.
    shutil.rmtree(broken / "seed_5")
    shutil.copytree(unbroken / "seed_5", broken / "seed_5")
    train(broken, *bindings)
    assert results(broken / "seed_6") == results(unbroken / "seed_6")
    assert results(unbroken / "seed_5")["episodes"] != results(unbroken / "seed_6")["episodes"]
    assert json.loads((unbroken / "seed_6" / "run.json").read_text())["seed"] == 6
    assert dopa.read_experiment(unbroken).run.nunique() == 2

    alone = train_until(at_step(30), tmp_path / "alone", *cartpole, "Runner.seed = 6")
    train(alone, *cartpole, "Runner.seed = 6")
    assert results(alone)["episodes"] == results(unbroken / "seed_6")["episodes"]
    for name, weights in read_policy(unbroken / "seed_6").weights.items():
        np.testing.assert_allclose(read_policy(alone).weights[name], weights, atol=1e-5)

    episodes = read_lines(alone / "episodes.jsonl")
    assert all(line["return"] == line["length"] <= 25 for line in episodes)
    assert sum(line["phase"] == "eval" for line in episodes) >= 2 * 4
    policy = dopa.load_policy(alone)
    assert [4 <= score <= 25 for score in policy.evaluate(5)] == [True] * 5
    (score,) = policy.evaluate(1, video=tmp_path / "play.mp4")
    with av.open(tmp_path / "play.mp4") as video:
        assert len(list(video.decode(video=0))) == score + 1


def test_a_reward_that_is_nan_stops_the_run(tmp_path):
    bindings = *small("ppo", KNOWN), "Runner.use_action_mask = False", "Runner.evaluation_steps = 0"
    with pytest.raises(dopa.DopaError, match=r"train environment 0: .* reward is NaN"):
        train(tmp_path, *bindings, "Runner.max_steps_per_episode = 3")
    assert "NaN" not in (tmp_path / "episodes.jsonl").read_text()


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        ([*small(), "Runner.num_workers = 2"], r"more than Runner\.num_envs = 1"),
        ([*small(), "Runner.num_devices = 5"], "JAX sees 4 x cpu"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(tmp_path, bindings, message):
    with pytest.raises(dopa.DopaError, match=message):
        train(tmp_path / "run", *bindings)
    assert not (tmp_path / "run").exists()


def test_a_wrapper_is_not_left_out_in_silence():
    def create():
        return gymnasium.wrappers.ClipReward(gymnasium.make("phys2d/CartPole-v1"), 0, 0.5)

    with assembled(*small("ppo"), evaluation_steps=0, create_environment_fn=create) as assembly:
        assert "ClipReward cannot be compiled" in "".join(assembly.notices)
        assembly.envs.advance([0])
        assert assembly.envs.timesteps().reward == 0.5


@pytest.mark.parametrize("agent", ["ppo", "acktr"])
def test_many_seeds_make_no_batched_lapack_call(agent):
    """One of those can wait for ever for XLA's own threads."""
    bindings = *small(agent, gym("phys2d/CartPole-v1")), "Runner.num_seeds = 7", STACKED
    with assembled(*bindings) as assembly:
        plan = assembly.plan
        rollouts = JaxRollouts(plan.program.acting, assembly.envs)
        loop = FusedLoop(assembly._settings, plan.program, rollouts)
        start = loop.start.trace(np.arange(7, dtype=np.uint32), None, None)
        programs = start, loop.run.trace(start.out_info, np.int32(1))
        texts = [each.lower().as_text() for each in programs]
    calls = [re.findall(r"@lapack_\w+.* : \(tensor<([\dx]+)xf32>", text) for text in texts]
    assert calls[0] and bool(calls[1]) == (agent == "acktr")
    assert all(shape.count("x") == 1 for shape in calls[0] + calls[1])


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("training", "evaluation"),
    [("phys2d/CartPole-v1", "ShortCartPole"), ("ShortCartPole", "phys2d/CartPole-v1")],
)
def test_only_one_of_training_and_evaluation_may_step_in_python(tmp_path, training, evaluation):
    def create():
        name = evaluation if gin.current_scope() == ["eval"] else training
        if name != "ShortCartPole":
            return gymnasium.make(name)
        env = gymnasium.make("CartPole-v1", max_episode_steps=3)
        env.observation_space = gymnasium.make("phys2d/CartPole-v1").observation_space
        return env

    bindings, settings = (*small("ppo"), "Runner.num_envs = 4"), {"create_environment_fn": create}
    unbroken, broken = train(tmp_path / "unbroken", *bindings, **settings), tmp_path / "broken"
    train_until(lambda experiment: experiment.is_evaluating, broken, *bindings, **settings)
    assert results(train(broken, *bindings, **settings)) == results(unbroken)
    episodes = read_lines(unbroken / "episodes.jsonl")
    for phase, name in ("train", training), ("eval", evaluation):
        lengths = {line["length"] for line in episodes if line["phase"] == phase}
        assert lengths == {3} if name == "ShortCartPole" else min(lengths) > 3


@pytest.mark.exhaustive
def test_uniform_replay_on_the_host_changes_no_result(tmp_path):
    bindings = *small("dqn", gym("phys2d/CartPole-v1")), "Runner.num_envs = 4"
    fused = train(tmp_path / "fused", *bindings)
    on_host = train(tmp_path / "on_host", *bindings, "Runner.replay_memory = 'host'")
    assert results(on_host)["episodes"] == results(fused)["episodes"]
    assert read_lines(on_host / "metrics.jsonl")[-1]["updates"] >= 15
    for name, weights in read_policy(fused).weights.items():
        np.testing.assert_allclose(read_policy(on_host).weights[name], weights, atol=1e-6)
