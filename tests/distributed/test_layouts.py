"""What travels between actors and the learner, and what each makes of it."""

import contextlib
import os
import pickle

import gin
import jax
import numpy as np
import pytest

import dopa
from dopa.distributed.actor import ActorSetup, Published
from dopa.distributed.apex import ApeX, ApeXActor
from dopa.distributed.population import Outcome
from dopa.distributed.rollout_queue import QueueActor, RolloutJoiner
from dopa.envs.worker import Recipe
from dopa.replay.buffer import to_stored
from dopa.replay.segments import SegmentReplay
from dopa.trainers.creation import CREATOR
from tests.support.agents import AGENTS
from tests.support.runs import (
    ROOT,
    assembled,
    create_experiment,
    gym,
    python_path,
    small,
    toy,
    train,
)
from tests.support.tiers import tiered

KEY = jax.random.key(0)
PRIORITIZED = "DQNAgent.replay_scheme = 'prioritized'"
VALUE_AGENTS = [name for name, case in AGENTS.items() if case.n_step and case.discrete]
PONG = ["Runner.create_environment_fn = @create_atari_environment", "Runner.evaluation_steps = 0"]
PONG += ["create_atari_environment.game_name = 'Pong'", "create_atari_environment.screen_size = 36"]


@contextlib.contextmanager
def actor_here(create_actor, *bindings):
    """An actor that is not on Ray, and a first policy."""
    with assembled(*bindings) as assembly:
        recipe = Recipe.of(assembly.bindings, CREATOR)
        actor = create_actor(assembly.agent, ActorSetup(recipe, None, seed=0))
        with contextlib.closing(actor):
            yield actor, jax.jit(lambda: actor.agent.policy(actor.agent.init(KEY)))()


def apex_actor(epsilon):
    return lambda agent, setup: ApeXActor(SegmentReplay(agent.replay, 9, 1), epsilon, setup)


def test_the_ladder_of_epsilons():
    assert [ApeX().epsilon_of(index, 8) for index in range(8)] == pytest.approx(
        [0.4, 0.16, 0.064, 0.0256, 0.01024, 0.004096, 0.0016384, 0.00065536]
    )
    assert ApeX().epsilon_of(0, 1) == 0.4


def test_an_actor_has_its_own_epsilon_and_gives_priorities_by_its_own_values():
    bindings = *small("dqn", toy("Counter", reward=5.0)), PRIORITIZED, "Runner.num_envs = 20"
    bindings += "DQNAgent.gamma = 0.5", "Runner.clip_rewards = True"
    with actor_here(apex_actor(0.5), *bindings) as (actor, policy):
        trajectory = actor.play(policy)
        rows, _ = actor._digest(trajectory, actor.learning_key_index())
        segment = actor._replay.join(None, rows)
        priorities = actor._priorities(policy, segment, actor.learning_key_index())
        values = np.array(actor.agent.q_values(policy.params, np.float32([[0, 1, 2, 3]]).T, KEY))
    time, actions = np.arange(9) % 4, trajectory.actions
    assert (actions != values.argmax(-1)[time, None]).mean() == pytest.approx(0.25, abs=0.1)
    for row in 0, 1, 2, 4, 5, 6:  # a segment's transitions start one row back
        errors = 1 + 0.5 * values[time[row] + 1].max() - values[time[row], actions[row]]
        np.testing.assert_allclose(priorities[row + 1], abs(errors), atol=1e-4)


@pytest.mark.exhaustive
def test_apexs_shards_follow_schedules_by_the_learners_count():
    bindings = *small("dqn", toy("Counter")), PRIORITIZED, "Runner.num_actors = 1"
    bindings += ("DQNAgent.gamma = @optax.linear_schedule()",)
    settings = "init_value = 0.4", "end_value = 0.9", "transition_steps = 100"
    with assembled(*bindings, *(f"optax.linear_schedule.{x}" for x in settings)) as assembly:
        training, seen = create_experiment(assembly).training, {}
        train_once = training._train

        def watch(state, totals, batches, key):
            seen[training._updates] = batches.discount.max()
            return train_once(state, totals, batches, key)

        training._train = watch
        while len(seen) < 120:
            training.advance()
    assert seen == pytest.approx({x: min(0.4 + 0.005 * x, 0.9) for x in seen})


@gin.configurable
class RewardCounter(dopa.DQNAgent):
    def init_own_state(self, params, key):
        return np.float32(0)

    def observe(self, state, trajectory):
        total = state.learner.own_state + trajectory.steps.reward[1:].sum()
        state = state._replace(learner=state.learner._replace(own_state=total))
        return super().observe(state, trajectory)


@pytest.mark.exhaustive
def test_an_agents_own_observe_sees_every_actors_rollout(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", python_path(ROOT))
    bindings = f"import {__name__}", *small("dqn", toy("Counter", reward=5.0))
    bindings += "Runner.create_agent_fn = @RewardCounter", "DQNAgent.normalize_observations = True"
    with assembled(*bindings, "Runner.num_actors = 2", "Runner.clip_rewards = True") as assembly:
        training = create_experiment(assembly).training
        while training.steps < 400:
            training.advance()
        state = training.state.agent
    assert state.learner.own_state == state.normalizer.samples == state.steps == training.steps
    assert state.updates == training._updates > 0


@pytest.mark.parametrize("agent", tiered(VALUE_AGENTS, quick=[]))
def test_every_value_agent_gives_priorities_and_learns_from_actors(tmp_path, agent, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", python_path(ROOT))
    bindings = *small(agent, toy("Masked")), PRIORITIZED, "DQNAgent.normalize_observations = True"
    train(tmp_path, *bindings, "Runner.num_actors = 1", "Runner.training_steps = 300")
    policy = dopa.load_policy(tmp_path)._policy
    assert policy.normalizer.samples == policy.steps >= 600
    assert dopa.read_experiment(tmp_path).value.tolist() == [-5] * 4


def test_impalas_frames_travel_once_and_the_learner_sees_what_the_actor_saw():
    bindings = *small("impala", PONG), "A2CAgent.recurrent = @GRU", "GRU.size = 8"
    bindings += (
        "Runner.num_envs = 2",
        "A2CAgent.update_period = 6",
        "Runner.max_steps_per_episode=7",
    )
    with actor_here(lambda _, setup: QueueActor(setup), *bindings) as (actor, policy):
        actor._fetched = 0, policy
        joiner, unroll = RolloutJoiner(actor.agent.inputs), jax.jit(actor.agent.unroll)
        for number in range(4):
            frames = actor._collector.memory.frames
            sent = actor.collect(Published(0, None)).content
            trajectory = joiner.complete(sent)
            np.testing.assert_array_equal(trajectory.memory.frames, frames)
            log_prob, *_ = unroll(policy, trajectory)
            np.testing.assert_allclose(log_prob, trajectory.extras.log_prob, atol=1e-5)
            assert number == 0 or len(pickle.dumps(sent)) < 7 * 36 * 36


def test_an_actor_refuses_an_observation_too_large_to_normalise():
    spike = ["import tests.envs.test_mistakes", "Runner.create_environment_fn = @Spike"]
    bindings = *small("dqn", spike), "Spike.place = 0", "DQNAgent.normalize_observations = True"
    with actor_here(apex_actor(1), *bindings, PRIORITIZED) as (actor, policy):
        actor.play(policy)
        with pytest.raises(dopa.DopaError, match="step 18, the environment gave an observation"):
            actor.play(policy)


def test_apexs_frames_travel_once():
    with actor_here(apex_actor(1), *small("dqn", PONG), PRIORITIZED) as (actor, policy):
        trajectory = actor.play(policy)
        rows, _ = jax.device_get(actor._digest(trajectory, actor.learning_key_index()))
    np.testing.assert_array_equal(rows.observation, to_stored(trajectory).observation[:-1])
    assert len(pickle.dumps(rows)) < 10 * 36 * 36


@pytest.mark.exhaustive
def test_es_sends_no_weights_and_its_actors_keep_the_learners(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", python_path(ROOT))
    bindings = *small("es", gym("CartPole-v1")), "ESAgent.normalize_observations = True"
    with assembled(*bindings, "Runner.num_actors = 2", "Runner.evaluation_steps = 0") as assembly:
        training, news = create_experiment(assembly).training, {}
        while len(news) < 2 or min(map(len, news.values())) < 5:
            before = dict(training._busy)
            training.advance()
            for actor, job in training._busy.items():
                if job is not before.get(actor):
                    news.setdefault(actor, []).append(job[1])
        for first, *later in news.values():
            assert all(isinstance(each, Outcome | None) for each in later)
            assert max(len(pickle.dumps(each)) for each in later) < 1_000
            assert isinstance(first, Published)
        for actor in training._busy:
            theirs = training._actors.ask(actor, "__getattribute__", "_state")
            jax.tree.map(
                lambda one, other: np.testing.assert_allclose(one, other, atol=1e-6),
                theirs.policy,
                training.policy,
            )
        assert training.policy.normalizer.samples == training.steps
    assert "ray_home" not in os.environ["HOME"]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("agent", "layout"), [("impala", "RolloutQueue"), ("rainbow", "ApeX")])
def test_weights_are_published_once_in_their_period(agent, layout):
    bindings = *small(agent), "Runner.num_actors = 1", f"{layout}.publish_period = 100"
    with assembled(*bindings) as assembly:
        training, first_seen = create_experiment(assembly).training, {}
        while len(first_seen) < 3:
            training.advance()
            if training._published:
                first_seen.setdefault(training._published.version, training._updates)
    assert [updates // 100 for updates in first_seen.values()] == [0, 1, 2]


@pytest.mark.parametrize(
    ("agent", "bindings", "message"),
    [
        (
            "rainbow",
            ["DQNAgent.monte_carlo_weight = 0.1"],
            "Monte Carlo returns.*short pieces of episodes",
        ),
        ("rainbow", ["ApeX.num_shards = 3"], "num_shards = 3 is more than"),
    ],
)
def test_what_actors_cannot_do_is_refused(tmp_path, agent, bindings, message):
    with pytest.raises(dopa.DopaError, match=message):
        train(tmp_path / "run", *small(agent), "Runner.num_actors = 2", *bindings)
    assert not (tmp_path / "run").exists()


def test_an_address_is_never_ignored(tmp_path):
    with pytest.raises(dopa.DopaError, match="no actors to put on the cluster"):
        train(tmp_path, *small(), ray_address="127.0.0.1:1")
