"""The labs' mathematics against values worked out apart, and their agents on known tasks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import dopa
from dopa import networks, rl
from dopa.labs import btr, experts
from tests.support.environments import KnownValues
from tests.support.runs import (
    assembled,
    at_step,
    create_experiment,
    results,
    small,
    toy,
    train,
    train_and_copy,
)
from tests.support.tiers import tiered

KEY = jax.random.key(0)
GRID = dopa.EnvSpec(spaces.Box(0, 1, (4, 4, 2)), spaces.Discrete(3))
_NARROW = "SPRNetwork.width = 16", "SPRAgent.jumps = 2", "C51Agent.vmin = -12", "C51Agent.vmax = 12"
LABS = {
    "spr": ["Runner.create_agent_fn = @SPRAgent", *_NARROW],
    "bbf": ["Runner.create_agent_fn = @BBFAgent", *_NARROW, "BBFAgent.reset_period = 50"],
    "btr": [
        *(
            "Runner.create_agent_fn = @BTRAgent",
            "BTRNetwork.width = 16",
            "BTREncoder.channels = [4]",
        ),
        *(f"ImplicitQuantileAgent.num_{x}_samples = 4" for x in ("tau", "tau_prime", "quantile")),
        "DQNAgent.replay_scheme = 'prioritized'",
    ],
    "redo": ["DQNAgent.plugins = [@ReDo]", "ReDo.period = 40", "ReDo.threshold = 0.5"],
    "experts": ["DQNAgent.network = @ExpertsNetwork", "ExpertsNetwork.num_experts = 2"],
    "r2d2": [
        *("Runner.create_agent_fn = @R2D2Agent", "RecurrentQNetwork.width = 16", "LSTM.size = 16"),
        *(f"R2D2Agent.{x}" for x in ("sequence_length = 2", "burn_in = 2", "update_period = 4")),
        *(f"R2D2Agent.{x}" for x in ("min_replay_history = 20", "target_update_period = 10")),
        "R2D2Agent.epsilon_decay_period = 500",
    ],
}


def learned(lab, environment, steps, *bindings):
    owner = "R2D2Agent" if lab == "r2d2" else "DQNAgent"
    rate = "init_value = 0.02", "end_value = 0.001", f"transition_steps = {steps // 4}"
    with assembled(
        *small("dqn", toy(environment)),
        *LABS[lab],
        *(f"{owner}.gamma = 0.9", f"{owner}.optimizer = @optax.adam()", "Runner.num_envs = 4"),
        "optax.adam.learning_rate = @optax.linear_schedule()",
        *(f"optax.linear_schedule.{each}" for each in rate),
        *bindings,
    ) as assembly:
        training = create_experiment(assembly).training
        while training.steps < steps:
            training.advance()
        return assembly.agent, training.policy


@pytest.mark.parametrize("lab", tiered(LABS, quick=["redo", "r2d2"]))
def test_it_resumes_exactly_and_its_policy_loads(tmp_path, lab):
    bindings = *small("dqn"), *LABS[lab], "Runner.num_envs = 2"
    train_and_copy(at_step(70), tmp_path / "unbroken", tmp_path / "broken", *bindings)
    assert results(train(tmp_path / "broken", *bindings)) == results(tmp_path / "unbroken")
    assert min(dopa.load_policy(tmp_path / "broken").evaluate(2)) >= 8


@pytest.mark.exhaustive
@pytest.mark.parametrize("lab", ["spr", "bbf", "btr", "redo"])
def test_it_learns_the_known_values(lab):
    plain = "Munchausen.alpha = 0", "Munchausen.tau = 1e-3", "BBFAgent.last_reset = 200"
    plain += "BBFAgent.annealing_updates = 50", "BBFAgent.target_smoothing_coefficient = 0.3"
    plain += "ReDo.threshold = 0", "BBFAgent.updates_per_period = 1", "DQNAgent.update_period = 4"
    agent, policy = learned(lab, "KnownValues", 8000, *plain)
    values = agent.q_values(policy.params, np.eye(7, dtype=np.float32), KEY, False)[:, 1:].max(-1)
    assert values.tolist() == pytest.approx(KnownValues.VALUES, abs=0.3)


@pytest.mark.exhaustive
def test_r2d2_recalls_a_cue_from_before_the_steps_that_have_a_loss():
    """The cue comes two steps before the choice, so its stored state or burn-in must carry it."""
    exploring = "R2D2Agent.epsilon_train = 0.5", "R2D2Agent.update_horizon = 1"
    exploring += ("optax.linear_schedule.init_value = 0.005",)
    agent, policy = learned("r2d2", "Recall", 4000, *exploring)
    observations = np.float32([[[-1], [0], [0]], [[1], [0], [0]]])
    state, is_first = agent.initial_memory(2)[1].state, np.array([[True, False, False]] * 2)
    squashed, _ = agent.unroll(policy.params, state, observations, np.zeros((2, 3), int), is_first)
    values = np.array(rl.signed_parabolic(squashed))
    np.testing.assert_allclose(values[:, 2, :2], np.eye(2), atol=0.15)
    np.testing.assert_allclose(values.max(-1), [[0.81, 0.9, 1]] * 2, atol=0.1)


def test_r2d2s_targets_stop_at_terminals_time_limits_and_the_sequences_end():
    agent = dopa.R2D2Agent(GRID, gamma=0.5, update_horizon=2, sequence_length=3, burn_in=1)
    is_transition = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0], [0, 1, 0, 0, 0]], bool)
    discount = np.float32([[1, 1, 1, 1, 1], [1, 1, 0, 1, 1], [1, 1, 1, 1, 1]])
    reward = np.tile(np.float32([99, 1, 2, 4, 99]), (3, 1))
    sequence = dopa.SequenceBatch(*[None] * 5, reward, discount, None, is_transition)
    values = rl.signed_hyperbolic(np.tile(np.float32([0, 16, 32, 64]), (3, 1)))
    found = rl.signed_parabolic(agent.targets(values, sequence))
    expected = [1 + 1 + 8, 2 + 2 + 16, 4 + 32, 1 + 1, 2, 1 + 8]
    assert found[is_transition[:, 1:-1]].tolist() == pytest.approx(expected, rel=1e-5)


def test_the_squashing_of_values_and_its_inverse():
    values = np.float64([-1e4, -3, -1e-4, 0, 1e-6, 8, 1e6])
    squashed = np.sign(values) * (np.sqrt(np.abs(values) + 1) - 1) + 1e-3 * values
    np.testing.assert_allclose(rl.signed_hyperbolic(values), squashed, rtol=1e-5)
    np.testing.assert_allclose(rl.signed_parabolic(squashed), values, rtol=1e-5)


@pytest.mark.parametrize("batch_norm", [False, True])
def test_sprs_loss_is_the_masked_distance_between_unit_vectors(batch_norm):
    agent = dopa.SPRAgent(
        GRID, jumps=2, spr_weight=3.0, batch_norm=batch_norm, burn_in=1, noisy=False
    )
    params, target = map(jax.jit(agent.fresh_params), jax.random.split(KEY))
    frames = np.random.default_rng(0).random((3, 4, 4, 4, 2), np.float32)
    actions, is_valid = np.array([[1, 0, 2, 1]] * 3), np.arange(4) <= np.array([[3], [2], [1]])
    sequence = dopa.SequenceBatch(frames, None, None, actions, (), None, None, is_valid, None)
    batch = dopa.Batch(frames[:, 1], *[None] * 9, sequence=sequence)
    found, _ = jax.jit(agent.auxiliary_loss)(params, dopa.Learner(params, target, 0, 0), batch, KEY)

    def convolve(x, layer):
        padded, kernel = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), np.array(layer["kernel"])
        x = sum(padded[:, i : i + 4, j : j + 4] @ kernel[i, j] for i in range(3) for j in range(3))
        return np.maximum(x + layer["bias"], 0)

    def to_latents(x, layers, normalize=False):
        x = convolve(x, layers["Conv_0"])
        if normalize:  # each channel, over the batch and all positions
            x = (x - x.mean((0, 1, 2))) / np.sqrt(x.var((0, 1, 2)) + 1e-5)
        x = convolve(x, layers["Conv_1"])
        return np.stack([(each - each.min()) / (np.ptp(each) + 1e-5) for each in x])

    def encode(weights, frames):
        return to_latents(frames, weights["params"]["latent"]["DefaultEncoder_0"])

    def dense(x, layer):
        return x.reshape(3, -1) @ np.array(layer["kernel"]) + layer["bias"]

    own, latents, expected = params["auxiliary"], encode(params, frames[:, 1]), np.zeros(3)
    for jump, (action, counts) in enumerate([(0, [1, 1, 0]), (2, [1, 0, 0])]):
        inputs = np.concatenate([latents, np.broadcast_to(np.eye(3)[action], (3, 4, 4, 3))], -1)
        latents = to_latents(inputs, own["model"]["params"], batch_norm)
        guess = dense(dense(latents, params["params"]["projection"]), own["predictor"]["params"])
        true = dense(encode(target, frames[:, 2 + jump]), target["params"]["projection"])
        lengths = np.linalg.norm(guess, axis=1) * np.linalg.norm(true, axis=1)
        expected += 3 * (2 - 2 * (guess * true).sum(1) / lengths) / 2 * np.array(counts)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_bbfs_horizon_and_gamma_start_again_at_each_reset_but_the_last():
    agent = dopa.BBFAgent(GRID)
    resets = np.flatnonzero(agent.is_due(20_000, np.arange(200_000)))
    assert resets.tolist() == [2 * (steps - 2_001) for steps in range(20_000, 100_001, 20_000)]
    for start in 0, *resets[:-1]:
        updates = start + np.array([0, 5_000, 10_000, 30_000])
        np.testing.assert_allclose(agent.replay.update_horizon(updates), [10, 30**0.5, 3, 3], 1e-5)
        gaps = 1 - agent.replay.gamma(updates)
        np.testing.assert_allclose(gaps, [0.03, 0.03 * 0.1**0.5, 0.003, 0.003], 1e-3)
    assert agent.replay.update_horizon(resets[-1] + 1) == pytest.approx(3)


def test_bbfs_reset_keeps_half_of_the_encoder_and_the_model_and_nothing_of_the_rest():
    agent = dopa.BBFAgent(GRID, target_smoothing_coefficient=0.25)
    shapes = jax.eval_shape(agent.init, KEY).learner
    learner = jax.tree.map(lambda x: np.full(x.shape, 8, x.dtype), shapes)
    learner = learner._replace(target_params=jax.tree.map(lambda x: x / 2, learner.params))

    @jax.jit
    def after(steps):
        return agent.after_update(
            learner._replace(updates=2 * (steps - 2_001), steps=steps), None, KEY
        )[0]

    def biases(params):
        own, network = params["auxiliary"], params["params"]
        layers = network["latent"]["DefaultEncoder_0"]["Conv_0"], own["model"]["params"]["Conv_1"]
        layers += network["projection"], own["predictor"]["params"]
        return [np.unique(each["bias"]).item() for each in layers]

    reset = after(40_000)
    assert (biases(reset.params), biases(reset.target_params)) == ([4, 4, 0, 0], [2.5, 2.5, 0, 0])
    assert biases(reset.optimizer_state[0].mu) == [8, 8, 0, 0]
    kernels = (x["params"]["projection"]["kernel"] for x in reset[:2])
    assert (next(kernels) != next(kernels)).mean() > 0.99
    for steps in 40_001, 100_000:
        assert (biases(after(steps).params), biases(after(steps).target_params)) == (
            [8] * 4,
            [5] * 4,
        )


@pytest.mark.parametrize("kind", [dopa.DQNAgent, dopa.FullRainbowAgent, dopa.ImplicitQuantileAgent])
def test_redo_revives_dead_units_and_changes_no_value(kind):
    """The last convolution's unit is spread over the flattened features, channels last."""
    with assembled(*small("dqn"), *LABS["redo"], "ReDo.threshold = 0", "ReDo.num_batches = 1"):
        agent = kind(GRID)
        (redo,), learner = agent.plugins, jax.jit(agent.init)(KEY).learner
        hidden = {dopa.DQNAgent: "Dense_0", dopa.FullRainbowAgent: "NoisyDense_0"}.get(
            kind, "Dense_1"
        )
        params = jax.tree.map(np.array, learner.params)
        layers = params["params"]["DefaultEncoder_0"]["Conv_1"], params["params"][hidden]
        for layer in layers:
            layer["bias" if "bias" in layer else "bias_mu"][3] = -100
        ones = jax.tree.map(jnp.ones_like, learner.optimizer_state)
        learner = learner._replace(params=params, optimizer_state=ones, updates=4)  # at step 40
        frames = np.random.default_rng(0).random((64, 4, 4, 2), np.float32)
        batch = dopa.Batch(frames, *[None] * 9)
        _, after, metrics = jax.jit(redo)(learner.plugin_states[0], learner, batch, KEY)
        before, now = (
            jax.jit(lambda p: vars(networks.probe(lambda: agent.q_values(p, frames, KEY, False))))(
                each
            )
            for each in (params, after.params)
        )
    dead = [
        (np.abs(each).reshape(-1, each.shape[-1]).max(0) == 0)
        for each in before["activations"].values()
    ]
    assert metrics["dormant_fraction"] == pytest.approx(np.concatenate(dead).mean(), abs=0.02)
    np.testing.assert_allclose(now["result"], before["result"], atol=1e-5)
    for name in "DefaultEncoder_0/Conv_1", hidden:
        assert not before["activations"][name][..., 3].any()
        assert np.abs(now["outputs"][name][..., 3]).max() < 10
    kernel = "kernel_mu" if kind is dopa.FullRainbowAgent else "kernel"
    moments = np.array(after.optimizer_state[0].mu["params"][hidden][kernel])
    assert not moments[3::32].any() and not moments[:, 3].any() and moments.mean() > 0.5


def test_redo_only_measures_after_its_last_step():
    with assembled(*small("dqn"), *LABS["redo"], "ReDo.last_step = 40"):
        agent = dopa.DQNAgent(GRID)
        (redo,), learner = agent.plugins, jax.jit(agent.init)(KEY).learner
        batch, recycle = dopa.Batch(np.ones((2, 4, 4, 2)), *[None] * 9), jax.jit(redo)
        for updates, steps in (4, 40), (14, 80):
            before = learner._replace(updates=updates, steps=steps)
            _, after, metrics = recycle(learner.plugin_states[0], before, batch, KEY)
            kernels = (x.params["params"]["Dense_0"]["kernel"] for x in (before, after))
            assert metrics["dormant_fraction"] > 0
            assert np.array_equal(*kernels) == (steps > 40)


def test_soft_routing_mixes_tokens_into_slots_and_slots_into_tokens():
    odds = np.float32([[[1, 3], [2, 2]], [[3, 1], [6, 10]]])  # [tokens, experts, slots]
    dispatch, combine = experts.soft_routing(np.log(odds)[None])
    np.testing.assert_allclose(dispatch[0], odds / [[4, 4], [8, 12]], rtol=1e-6)
    np.testing.assert_allclose(combine[0], odds / [[[8]], [[20]]], rtol=1e-6)


def test_top_1_routing_drops_the_tokens_that_find_no_slot():
    odds = np.float32([[3, 1], [1, 4], [9, 1], [7, 3]])
    dispatch, combine = experts.top_1_routing(np.log(odds)[None], slots=2)
    assert np.argwhere(dispatch[0]).tolist() == [[0, 0, 0], [1, 1, 0], [2, 0, 1]]
    assert combine[0].sum((1, 2)).tolist() == pytest.approx([0.75, 0.8, 0.9, 0])


def test_btrs_pool_takes_11_to_6_in_overlapping_windows():
    x = np.arange(121.0).reshape(1, 11, 11, 1)
    pooled = [btr.adaptive_max_pool(each, 6)[0, 0, :, 0] for each in (x % 11, -(x % 11))]
    assert (pooled[0].tolist(), (-pooled[1]).tolist()) == ([1, 3, 5, 7, 9, 10], [0, 1, 3, 5, 7, 9])
