import flax.linen as nn
import jax
import numpy as np
import pytest
from gymnasium import spaces

import dopa
from dopa.checkpoint.policy_folder import read_policy
from dopa.metrics.console import Console
from dopa.runner import progress
from dopa.trainers.settings import RunnerSettings
from tests.support.runs import (
    assembled,
    at_step,
    create_experiment,
    gym,
    read_lines,
    results,
    small,
    toy,
    train,
    train_and_copy,
)

KEY = jax.random.key(0)
WEIGHTS = np.float32([1, 2, 3])


class Constant(nn.Module):
    @nn.compact
    def __call__(self, x):
        return 0 * x + self.param("weights", lambda _: WEIGHTS), x[:, 0]


def with_constant_actions(population, **settings):
    spec = dopa.EnvSpec(spaces.Box(0, 1, (1,)), spaces.Discrete(3), population)
    return dopa.ESAgent(spec, network=Constant, noise_std=0.5, **settings)


def members_and_gradient(agent, fitness):
    @jax.jit
    def compute(key):
        state = agent.init(key)
        (members,) = jax.tree.leaves(agent.population_policy(state).params)
        return members, *jax.tree.leaves(agent.gradient(state, fitness(members)))

    return jax.device_get(compute(KEY))


def test_the_gradient_weighs_mirrored_noise_by_rank():
    agent = with_constant_actions(4, weight_decay=0.1)
    members, gradient = members_and_gradient(agent, lambda _: np.float32([1e9, 5, -3, 5]))
    noise = (members - WEIGHTS) / 0.5
    np.testing.assert_allclose(noise[:2], -noise[2:], atol=1e-5)
    ranks = np.array([0.5, 0, -0.5, 0])  # the tie shares ranks 1 and 2
    assert gradient == pytest.approx(0.1 * WEIGHTS - ranks @ noise / (4 * 0.5), abs=1e-5)


def test_groups_have_their_own_noise_and_share_their_ranks():
    agent, returns = with_constant_actions(4, weight_decay=0), np.float32([3, 1, 4, 0, 5, 7, 2, 6])

    @jax.jit
    def compute(key):
        state = agent.init(key)
        groups = [agent.population_policy(state, group).params for group in (0, 1)]
        return jax.tree.leaves((groups, agent.gradient(state, returns)))

    *groups, gradient = jax.device_get(compute(KEY))
    noise = (np.concatenate(groups) - WEIGHTS) / 0.5
    assert len(np.unique(abs(noise).round(3), axis=0)) == 4
    assert gradient == pytest.approx(-(returns / 7 - 0.5) @ noise / (8 * 0.5), abs=1e-5)


@pytest.mark.parametrize(("population", "tolerance"), [(200, 0.1), (20_000, 0.02)])
def test_the_step_does_not_scale_with_the_population(population, tolerance):
    """For a linear fitness it is E[z Phi(z)] / sigma, which is 1 / (2 sqrt(pi) sigma)."""
    agent = with_constant_actions(population, weight_decay=0)
    _, gradient = members_and_gradient(agent, lambda members: 7 * members[:, 1])
    assert gradient == pytest.approx([0, -1 / np.sqrt(np.pi), 0], abs=tolerance)


@pytest.mark.parametrize(("sample_actions", "share"), [(False, 1), (True, 0.665)])
def test_actions_are_greedy_or_sampled(sample_actions, share):
    agent, x = with_constant_actions(2, sample_actions=sample_actions), np.ones((9999, 1))
    step = dopa.Step(x, None, None, None, None)
    act = jax.jit(lambda: agent.act(agent.init(KEY).policy, None, step, KEY, training=False)[0])
    assert np.mean(np.array(act()) == 2) == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize("environment", ["CartPole-v1", "phys2d/CartPole-v1"])
def test_a_generation_is_one_whole_episode_of_each_member(environment):
    bindings = *small("es", gym(environment)), "ESAgent.normalize_observations = True"
    with assembled(*bindings, "Runner.training_steps = 300") as assembly:
        training, lengths = create_experiment(assembly).training, []
        while training.steps < 300 or not training.is_between_rollouts:
            lengths += [episode.length for _, episode in training.advance()]
    metrics, state = training.take_metrics(), training.state.agent
    generations = metrics["updates"]
    whole = np.reshape(lengths[: 4 * generations], (generations, 4))
    assert generations == len(lengths) // 4 > 2 and np.ptp(whole, axis=1).any()
    assert metrics["mean_fitness"] == pytest.approx(whole.mean())
    assert metrics["best_fitness"] == pytest.approx(whole.max(1).mean())
    assert state.policy.normalizer.samples == whole.sum()
    assert state.policy.steps == training.steps == whole.sum() + state.returns.sum()


@pytest.mark.exhaustive
def test_it_finds_a_continuous_optimum_from_ppos_weights_whatever_its_workers(tmp_path):
    source = train(tmp_path / "ppo", *small("ppo", toy("Aim")))
    bindings = [*small("es", toy("Aim")), f"Runner.initial_policy = {str(source)!r}"]
    bindings += ["Runner.num_envs = 16", "ESAgent.noise_std = 0.02", "Runner.training_steps = 1000"]
    here, start = tmp_path / "here", tmp_path / "start"
    train_and_copy(at_step(1), here, start, *bindings)
    weights = [read_policy(each).weights | {"steps": 0} for each in (start, source)]
    np.testing.assert_equal(*weights)
    assert read_lines(here / "metrics.jsonl")[-1]["eval_average_return"] > -0.1
    assert results(train(start, *bindings, "Runner.num_workers = 2")) == results(here)


def test_members_keep_to_legal_actions_and_a_long_wait_gets_a_notice(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_VERY_LONG_EPISODE", 4)
    with assembled(*small("es", toy("Masked"))) as assembly:
        experiment = create_experiment(assembly)
        meter = progress.ProgressMeter(experiment, RunnerSettings(), Console())
        for _ in range(16):
            experiment.training.advance()
            meter.refresh()
    assert experiment.training.take_metrics()["mean_fitness"] == -5
    assert capsys.readouterr().out.count("the next generation waits") == 1


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("Runner.num_envs = 3", "come in pairs"),
        ("Runner.overlap_updates = True", "last one led to"),
    ],
)
def test_what_would_spoil_a_generation_is_refused(tmp_path, binding, message):
    with pytest.raises(dopa.DopaError, match=message):
        train(tmp_path, *small("es"), binding)
