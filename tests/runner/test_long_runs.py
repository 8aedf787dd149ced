"""Runs whose counts pass 2**31."""

import json
import operator
import random

import gin
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import dopa
from dopa.rl.statistics import Moments
from dopa.runner.experiment import Experiment
from dopa.runtime.counts import LongCount, is_long
from dopa.runtime.keys import Stream, key_index, traced_key_index
from dopa.runtime.totals import MetricTotals
from tests.support.agents import AGENTS
from tests.support.runs import assembled, gym, read_lines, results, small, toy, train
from tests.support.tiers import tiered

LONG = "Runner.num_iterations = 1e9"
FUSED = gym("phys2d/CartPole-v1")
EDGES = [
    sign * (2**bits + step) for bits in (0, 16, 31, 32) for step in (-1, 0, 1) for sign in (1, -1)
]


def numbers(seed, bits):
    generator = random.Random(seed)
    drawn = [generator.randint(-(2**size), 2**size) for size in range(bits) for _ in range(9)]
    chosen = [*drawn, *(x for x in EDGES if abs(x) <= 2**bits)]
    return np.array(generator.choices(chosen, k=2000))


@pytest.mark.parametrize("name", ["add", "sub", "mul", "lt", "le", "gt", "ge", "eq", "ne"])
def test_operators_give_what_int64_gives(name):
    function = getattr(operator, name)
    a, b, short = numbers(0, 47), numbers(1, 47), numbers(2, 30).astype(np.int32)
    long_a, long_b = LongCount.of(a), LongCount.of(b)
    found = jax.jit(
        lambda a, b, short: [function(a, b), function(a, short), function(2**33 + 5, b)]
    )(long_a, long_b, short)
    expected = [function(a, b), function(a, short), function(2**33 + 5, b)]
    np.testing.assert_array_equal([*map(np.array, found)], expected)


def test_division_clipping_and_floats():
    a, divisors = numbers(0, 47), np.abs(numbers(1, 31)).clip(1, 2**31 - 1)
    count = LongCount.of(a)
    quotient, remainder = jax.jit(divmod)(count, divisors.astype(np.int32))
    np.testing.assert_array_equal([np.array(quotient), remainder], divmod(a, divisors))
    np.testing.assert_array_equal(np.array(count.clip(0, 2**40)), a.clip(0, 2**40))
    np.testing.assert_array_equal(count.astype(jnp.int32), a.astype(np.int32))
    np.testing.assert_allclose(count / 2**33, a / 2**33, rtol=2e-7)
    schedule = optax.linear_schedule(1.0, 0.0, 2.0**33)
    assert schedule(LongCount.of(3 * 2**31)) == pytest.approx(0.25)


def test_keys_do_not_come_round_again():
    for count in 5, 2**31 + 5, 2**32 + 5:
        traced = traced_key_index(7, Stream.OFFLINE, LongCount.of(count))
        np.testing.assert_array_equal(traced, key_index(7, Stream.OFFLINE, count))


def test_statistics_stay_right_past_their_ceiling():
    old = Moments(jnp.int32(2**31 - 5), jnp.float32(0), jnp.float32(1))
    new = old.merge(Moments(jnp.int32(2**21), jnp.float32(1), jnp.float32(0)))
    assert new.samples == 2**31 - 1 and new.mean == pytest.approx(2**-10)


def test_statistics_stay_right_when_many_samples_arrive_one_at_a_time():
    def add(moments, value):
        return moments.merge(Moments(jnp.int32(1), value, jnp.float32(0))), None

    values = np.random.default_rng(0).normal(5, 1.3, 3_000_000).astype(np.float32)
    moments = Moments(jnp.int32(25_000_000), jnp.float32(5), jnp.float32(1.69))
    assert jax.lax.scan(add, moments, values)[0].scale == pytest.approx(1.3, rel=2e-3)


def test_a_nan_is_reported_at_its_step():
    metrics = MetricTotals({"loss": 0.0})
    totals, first = metrics.empty(), 2 * (2**31 - 1) - 3
    for step in first, first + 10:
        totals = metrics.add_updates(totals, {"loss": jnp.nan}, LongCount.of(step))
    with pytest.raises(dopa.DopaError, match=f"at step {first};"):
        metrics.check_finite(totals, first + 500)


def train_for(iterations, folder, *bindings):
    dopa.configure(gin_bindings=bindings)
    for line in dopa.Runner(folder).iterations():
        if line["iteration"] + 1 == iterations:
            break
    return folder


@gin.configurable
class UnevenDQN(dopa.DQNAgent):
    def updates_due(self, steps):
        return (steps - self.min_replay_history).clip(0) * 2 // 3


WAYS = {name: small(name) for name in AGENTS} | {
    "fused": [*small("ppo", FUSED), "Runner.num_seeds = 2", "Runner.log_period = 40"],
    "fused replay": [*small("rainbow", FUSED), "Runner.num_seeds = 2"],
    "host": [*small("rainbow"), "Runner.replay_memory = 'host'"],
    "overlap": [*small("dqn"), "Runner.overlap_updates = True"],
    "uneven": [*small("dqn"), f"import {__name__}", "Runner.create_agent_fn = @UnevenDQN"],
}


@pytest.mark.parametrize("way", tiered(WAYS, quick=["overlap"]))
def test_a_run_that_is_made_long_on_resuming_goes_on_as_the_short_one(tmp_path, way):
    short = train(tmp_path / "short", *WAYS[way])
    long = train(tmp_path / "long", *WAYS[way], "Runner.num_iterations = 1")
    train_for(2, long, *WAYS[way], LONG)
    seed = "seed_0" * ("fused" in way)
    assert results(long / seed) == results(short / seed)


@gin.configurable
class CountingDQN(dopa.DQNAgent):
    def after_update(self, learner, batch, key):
        return learner, {
            "step_digits": dopa.Last(jnp.float32(learner.steps % 1000)),
            "update_digits": dopa.Last(jnp.float32(learner.updates % 1000)),
            "sevenths": dopa.Sum(jnp.float32(self.is_due(7, learner.updates))),
            "epsilon": dopa.Last(self.epsilon(learner.steps)),
            "gamma": dopa.Last(batch.discount.max()),
        }


def skipping(monkeypatch, steps):
    """The next resume finds that many more steps, updates and rows behind it."""
    restore = Experiment.restore

    def move_on(experiment, state, progress, *others):
        monkeypatch.setattr(Experiment, "restore", restore)
        agent, training = state.agent, progress["training"]
        ring = agent.replay.ring
        agent = agent._replace(
            steps=agent.steps + steps,
            updates=agent.updates + steps,
            replay=agent.replay._replace(ring=ring.at_position(ring.position + steps)),
            learner=agent.learner._replace(target_syncs=agent.learner.target_syncs + steps // 10),
        )
        if "envs" in training:
            training["envs"]["steps"] += steps
        else:
            for name in "steps", "rollouts":
                training["position"][name] = training["position"][name] + np.int32(steps)
        progress["skipped"] = steps // 60
        for tally in "tally", "period":
            progress[tally]["first_step"] += steps
        return restore(experiment, state._replace(agent=agent), progress, *others)

    monkeypatch.setattr(Experiment, "restore", move_on)


@pytest.mark.parametrize("way", tiered(["stepped", "fused"], quick=["stepped"]))
def test_a_run_crosses_2_to_the_31_and_resumes_beyond_it(tmp_path, monkeypatch, way):
    shift = (2**31 - 90) // 120 * 120  # whole iterations, target periods and turns of the replay
    bindings = [
        *small("dqn", FUSED if way == "fused" else toy("Counter")),
        f"import {__name__}",
        *(LONG, "Runner.create_agent_fn = @CountingDQN", "DQNAgent.update_period = 1"),
        *("DQNAgent.replay_scheme = 'prioritized'", "ReplayBuffer.max_capacity = 40"),
        *("DQNAgent.epsilon_decay_period = 4_294_967_296", "DQNAgent.epsilon_train = 0"),
        *(
            "DQNAgent.gamma = @optax.linear_schedule()",
            "linear_schedule.transition_steps = 2147483648e1",
        ),
        *("linear_schedule.init_value = 0.9", "linear_schedule.end_value = 0.0"),
    ]
    for name, stops in ("whole", [5]), ("broken", [4, 5]):
        train_for(1, tmp_path / name, *bindings)
        skipping(monkeypatch, shift)
        for stop in stops:
            train_for(stop, tmp_path / name, *bindings)
    assert results(tmp_path / "broken") == results(tmp_path / "whole")

    lines = read_lines(tmp_path / "whole" / "metrics.jsonl")[1:]
    steps = [shift + 60 * number for number in range(2, 6)]
    assert steps[0] < 2**31 < steps[2] and [line["env_steps"] for line in lines] == steps
    for line, step in zip(lines, steps, strict=True):
        assert (line["step_digits"], line["update_digits"]) == (step % 1000, (step - 21) % 1000)
        assert (line["updates"], line["sevenths"]) == (60, step // 7 - (step - 60) // 7)
        assert (line["epsilon"], line["gamma"]) == pytest.approx((0.5, 0.81), rel=1e-5)
    assert json.loads((tmp_path / "whole/policy/policy.json").read_text())["env_steps"] == steps[-1]
    policy = dopa.load_policy(tmp_path / "whole")
    assert np.isfinite(policy.evaluate(1)).all()
    train(
        tmp_path / "next",
        *bindings,
        "Runner.num_iterations = 1",
        "DQNAgent.epsilon_decay_period = 9",
        f"Runner.initial_policy = '{tmp_path / 'whole'}'",
    )
    assert read_lines(tmp_path / "next" / "metrics.jsonl")[0]["step_digits"] == 60


def test_a_run_whose_updates_outnumber_its_steps_is_long_by_them():

    bindings = *small("sac"), "Runner.num_iterations = 1e7", "SACAgent.updates_per_period = 20"
    with assembled(*bindings) as assembly:
        assert is_long(assembly.plan.program.state_shapes.agent.updates)


@pytest.mark.exhaustive
@pytest.mark.parametrize("agent", ["dqn", "impala", "es"])
def test_a_long_run_may_have_actors(tmp_path, agent):
    bindings = *small(agent), LONG, "Runner.num_actors = 1", "ApeX.rollout_length = 5"
    lines = read_lines(train_for(3, tmp_path, *bindings) / "metrics.jsonl")
    assert sum(line["updates"] for line in lines) > 0
