"""What keeps a GPU busy, with forced CPU devices standing in for GPUs."""

import collections
import threading

import flax.linen as nn
import jax
import numpy as np
import pytest
from jax._src.array import ArrayImpl

import dopa
from dopa.checkpoint import trees
from dopa.checkpoint.policy_folder import read_policy
from dopa.networks.layers import Conv, Dense
from dopa.runtime import memory
from dopa.runtime.compiler import Compiler
from tests.support.agents import ONE_OF_EACH_BASE
from tests.support.runs import (
    assembled,
    at_step,
    create_experiment,
    read_lines,
    results,
    small,
    toy,
    train,
    train_and_copy,
    train_until,
)
from tests.support.tiers import tiered

HOST, OVERLAP = "Runner.replay_memory = 'host'", "Runner.overlap_updates = True"


@pytest.fixture
def traffic(monkeypatch):
    """Counts compilations, and the shapes that are read back. JAX's guard misses the CPU's."""
    counts, reading = collections.Counter(), []

    def counting(read):
        def counted(x, *args, **kwargs):
            if isinstance(x, jax.Array) and not any(x is outer for outer in reading):
                counts[x.shape] += 1
            reading.append(x)  # one way of reading may call another
            try:
                return read(x, *args, **kwargs)
            finally:
                reading.pop()

        return counted

    def listen(event, *_, **__):
        counts["compilations"] += event.endswith("backend_compile_duration")

    for name in "array", "asarray":
        monkeypatch.setattr(np, name, counting(getattr(np, name)))
    monkeypatch.setattr(ArrayImpl, "_value", property(counting(ArrayImpl._value.fget)))
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield counts
    jax.monitoring.unregister_event_duration_listener(listen)


def addresses(state):
    largest = max(jax.tree.leaves(state), key=lambda x: x.size)
    return tuple(shard.data.unsafe_buffer_pointer() for shard in largest.addressable_shards)


@pytest.mark.parametrize(
    ("agent", "bindings", "also_read"),
    [
        ("ppo", [], set()),
        ("dqn", [OVERLAP], set()),
        ("dqn", ["Runner.num_devices = 4"], set()),
        ("rainbow", [], set()),
        ("rainbow", [HOST], {(3, 3), (1, 16)}),  # rewards and priorities
    ],
)
def test_in_steady_state_nothing_compiles_moves_or_crosses_but_timesteps(
    traffic, agent, bindings, also_read
):
    with assembled(*small(agent), "Runner.num_envs = 3", *bindings) as assembly:
        training = create_experiment(assembly).training
        while training.steps < 70:
            training.advance()
        before = addresses(training.state)
        assert traffic["compilations"] > 0
        traffic.clear()
        # All that leaves the host is handed to these two; the guard refuses anything else.
        sent = []
        acting = assembly.plan.program.acting
        acting.act, training._update = (recording(x, sent) for x in (acting.act, training._update))
        with jax.transfer_guard_host_to_device("disallow"):
            for _ in range(50):
                training.advance()
                assert addresses(training.state) == before
        assert traffic.pop((3,)) == 50  # the actions
        assert set(+traffic) == also_read
        assert max(sent) <= (assembly.agent.rollout_length + 1) * 3 * 4  # a rollout's observations
        assert training.take_metrics()["updates"] > 0


def recording(function, sizes):
    def call(*arguments):
        sizes.extend(x.size for x in jax.tree.leaves(arguments) if not isinstance(x, jax.Array))
        with jax.transfer_guard_host_to_device("allow"):
            return function(*arguments)

    return call


@pytest.mark.parametrize("agent", tiered([*ONE_OF_EACH_BASE, "impala"], quick=["dqn"]))
def test_several_devices_give_the_result_of_one_and_load_its_checkpoints(tmp_path, agent):
    bindings, four = [*small(agent), "Runner.num_envs = 3"], "Runner.num_devices = 4"
    one, several = tmp_path / "one", tmp_path / "several"
    train_and_copy(at_step(10), one, several, *bindings)
    train_until(at_step(110), several, *bindings, four)
    train(several, *bindings)
    assert results(several)["episodes"] == results(one)["episodes"]
    for name, weights in read_policy(one).weights.items():
        np.testing.assert_allclose(read_policy(several).weights[name], weights, atol=1e-6)


def test_each_device_takes_a_share_of_the_batch():
    images = np.random.default_rng(0).normal(size=(8, 9, 9, 3)).astype(np.float32)
    network = nn.Sequential([Conv(5, 4, 2), Conv(2, 3, 2), Dense(2)])
    params = jax.jit(network.init)(jax.random.key(0), images)
    gradient = jax.grad(lambda params, x: (network.apply(params, dopa.split_batch(x)) ** 2).sum())
    one, four = (Compiler(jax.devices()[:count]).jit(gradient) for count in (1, 4))
    compiled = four.lower(params, images).compile()
    assert "f32[2,5,5,5]" in compiled.as_text() and "f32[8,5,5,5]" not in compiled.as_text()
    for actual, expected in zip(
        *map(jax.tree.leaves, (compiled(params, images), one(params, images))), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_a_replay_that_does_not_fit_moves_to_the_host_and_changes_nothing(
    tmp_path, monkeypatch, capsys
):
    bindings = [*small(), "Runner.num_envs = 9", "DQNAgent.normalize_observations = True"]
    bindings += ["Runner.reward_transforms = [@NormalizeRewards]"]
    on_device, on_host = train(tmp_path / "device", *bindings), tmp_path / "host"
    room = dict.fromkeys(jax.devices(), (10**9, "memory"))
    monkeypatch.setattr(memory, "free_bytes", (room | {jax.devices()[0]: (9000, "the GPU")}).get)
    with pytest.raises(dopa.DopaError, match="of the GPU is free"):
        train(on_host, *bindings, "Runner.replay_memory = 'device'")

    def is_halfway(experiment):
        state = experiment.training.state.agent
        assert state.replay.ring.rows.observation.devices() == {jax.devices()[-1]}
        assert state.steps.devices() == {jax.devices()[0]}
        return experiment.training.steps > 70

    train_until(is_halfway, on_host, *bindings)
    assert "stays in the host's memory" in capsys.readouterr().out
    train_until(is_halfway, on_host, *bindings)
    train(on_host, *bindings)
    for part in "weights", "episodes":
        assert results(on_host)[part] == results(on_device)[part]
    losses = [read_lines(run / "metrics.jsonl")[1]["loss"] for run in (on_host, on_device)]
    assert losses[0] == pytest.approx(losses[1])


def test_overlap_acts_with_the_policy_of_exactly_one_update_before():
    with assembled(*small("ppo"), "Runner.num_envs = 3", OVERLAP) as assembly:
        training, acted_with, learned = create_experiment(assembly).training, [], []
        acting = assembly.plan.program.acting
        act = acting.act
        acting.act = lambda policy, *x: acted_with.append(trees.to_numpy(policy)) or act(policy, *x)
        length = assembly.agent.rollout_length
        for _ in range(4):
            learned += [trees.to_numpy(jax.tree.leaves(training.policy))] * length
            for _ in range(length):
                training.advance()
    np.testing.assert_equal(acted_with, learned[:length] + learned[:-length])
    assert (learned[0]["0"] != learned[-1]["0"]).any()


def test_a_whole_rollout_is_played_while_an_update_is_still_running():
    with assembled(*small("dqn"), "Runner.num_envs = 3", OVERLAP) as assembly:
        training, has_played = create_experiment(assembly).training, threading.Event()
        update, waits = training._update, []
        training._update = lambda *x: waits.append(has_played.wait(30)) or update(*x)
        for _ in range(assembly.agent.rollout_length):
            training.advance()
        advance, rows = training._step, []

        def advance_and_count(*arguments):
            rows.append(waits == [])
            if len(rows) == assembly.agent.rollout_length:
                has_played.set()
            return advance(*arguments)

        training._step = advance_and_count
        for _ in range(assembly.agent.rollout_length):
            training.advance()
    assert all(rows) and waits[0]


@pytest.mark.parametrize("agent", tiered(ONE_OF_EACH_BASE, quick=["dqn"]))
def test_a_run_with_overlap_repeats_and_resumes_exactly(tmp_path, agent):
    bindings = *small(agent), "Runner.num_envs = 3", OVERLAP
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    train_and_copy(at_step(80), unbroken, broken, *bindings)
    assert results(train(broken, *bindings)) == results(unbroken)


@pytest.mark.parametrize("layer", [Dense(3), Conv(3, 1), nn.Dense(3), nn.Conv(3, (1, 1))])
def test_bfloat16_casts_the_factors_and_keeps_float32_weights(layer):
    x = np.full((2, 2, 2, 1), 1 + 2**-10, np.float32)  # bfloat16 has 7 bits after the point
    shapes = jax.eval_shape(layer.init, jax.random.key(0), x)
    params = jax.tree.map(lambda x: np.full(x.shape, x.ndim > 1, np.float32), shapes)
    compiler = Compiler(jax.devices()[:1], "bfloat16")
    total, gradient = compiler.jit(jax.value_and_grad(lambda p, x: layer.apply(p, x).sum()))(
        params, x
    )
    kernel = gradient["params"]["kernel"]
    assert (total, total.dtype) == (24, np.float32)
    assert (kernel.ravel().tolist(), kernel.dtype) == ([8] * 3, np.float32)


def test_a_bfloat16_run_and_its_policy_compute_alike_and_profile_says_where_time_went(
    tmp_path, capsys
):
    bindings = *small("dqn", toy("Counter")), "Runner.compute_dtype = 'bfloat16'"
    policy = dopa.load_policy(train(tmp_path, *bindings, profile=True))
    values = policy.q_values(np.float32([[1], [1 + 2**-10], [1 + 2**-6]])).tolist()
    assert values[0] == values[1] != values[2]
    output = capsys.readouterr().out
    assert all(
        f"\n    {part} " in output for part in ("environment", "acting", "learning", "saving")
    )
    assert list((tmp_path / "profile").rglob("*.xplane.pb"))
