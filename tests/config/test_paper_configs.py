"""What the paper configs compute, against their authors' formulas written out in NumPy."""

import contextlib

import flax.linen as nn
import gin
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from jax.flatten_util import ravel_pytree

import dopa
from dopa.agents.actor_critic import Acted, Seen
from dopa.agents.rollout_agent import Examples
from dopa.checkpoint.trees import by_name
from dopa.exploration.rnd import RNDBonus
from dopa.replay import sum_tree
from dopa.replay.prioritized import priorities_from
from dopa.replay.segments import SegmentReplay
from dopa.trainers.settings import RunnerSettings
from tests.exploration.test_bonuses import walk
from tests.networks.test_curvature import Linear
from tests.replay import test_segments
from tests.replay.model import Stream

KEY = jax.random.key(0)
SCREEN, VECTOR = spaces.Box(0, 255, (84, 84), np.uint8), spaces.Box(-9, 9, (2,))
NATURE = [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64), (7 * 7 * 64, 512)]
DEEPMINDS = "dqn_nature", "c51_icml", "implicit_quantile_icml", "rainbow_aaai"


@contextlib.contextmanager
def configured(name, *bindings):
    dopa.configure(f"{name}.gin", bindings)
    with dopa.Runner("unused")._bindings.active():
        yield RunnerSettings()


@contextlib.contextmanager
def agent_of(name, *bindings, space=SCREEN, **arguments):
    with configured(name, *bindings) as settings:
        stack_size = 4 if space is SCREEN else 1
        spec = dopa.EnvSpec(space, spaces.Discrete(6), settings.num_envs, stack_size)
        yield settings.create_agent_fn(spec, **arguments)


def kernels(params):
    return [x for name, x in by_name(params).items() if name.endswith("kernel")]


def kernel_shapes(agent):
    params = jax.eval_shape(agent.init_params, KEY, agent.inputs.network_example())
    return [x.shape for x in kernels(params)]


def initial_kernels(name):
    with agent_of(name) as agent:
        return jax.device_get(
            kernels(jax.jit(agent.init_params)(KEY, agent.inputs.network_example()))
        )


@pytest.mark.parametrize("name", ["a2c", "ppo", "ppo_gpu", "pqn", "pqn_gpu", *DEEPMINDS])
def test_the_convolutions_are_not_padded(name):
    with agent_of(name) as agent:
        assert set(NATURE) <= set(kernel_shapes(agent))


@pytest.mark.parametrize("name", ["dqn", "c51", "rainbow", "der", "munchausen_dqn"])
def test_dopamines_baselines_keep_their_padding(name):
    with agent_of(name) as agent:
        params = jax.eval_shape(agent.init_params, KEY, agent.inputs.network_example())
    assert (11 * 11 * 64, 512) in [x.shape for x in jax.tree.leaves(params)]


@pytest.mark.parametrize("space", [spaces.Box(0, 255, (128,), np.uint8), spaces.Box(0, 1, (9, 9))])
def test_an_unpadded_config_still_reads_ram_and_small_screens(space):
    with agent_of("pqn", space=space) as agent, agent_of("dqn", space=space) as default:
        assert sorted(kernel_shapes(agent)) == sorted(kernel_shapes(default))


def test_pqn_starts_from_hes_weights_and_lecuns_for_the_outputs():
    for kernel in initial_kernels("pqn"):
        inputs, outputs = kernel.size // kernel.shape[-1], kernel.shape[-1]
        assert kernel.var() * inputs == pytest.approx(1 if outputs == 6 else 2, rel=0.08)


def test_natures_weights_are_uniform_within_one_over_the_root_of_their_inputs():
    for kernel in initial_kernels("dqn_nature"):
        scaled = kernel * np.sqrt(kernel.size // kernel.shape[-1])
        assert abs(scaled).max() == pytest.approx(1, abs=0.01)
        assert scaled.var() == pytest.approx(1 / 3, rel=0.08)


@pytest.mark.parametrize(
    ("name", "expected"),
    [*((name, (0, True, 30, 27_000)) for name in DEEPMINDS), ("ppo_rnd", (0.25, False, 0, 4_500))],
)
def test_the_protocol_is_the_authors(name, expected):
    with configured(name) as settings:
        protocol = settings.create_environment_fn().metadata["protocol"]
    names = "sticky_action_probability", "terminal_on_life_loss", "max_noops", "max_episode_steps"
    assert tuple(protocol[each] for each in names) == expected


def steps_for(optimizer, gradients):
    """What an optimiser adds to one weight, given these gradients in turn."""

    def update(state, gradient):
        step, state = optimizer.update(gradient, state, jnp.float32(0))
        return state, step

    return np.array(jax.lax.scan(update, optimizer.init(jnp.float32(0)), np.float32(gradients))[1])


def test_a2cs_rate_falls_to_zero_over_the_run():
    with agent_of("a2c") as agent:
        updates = RunnerSettings().total_steps // 80
        found = steps_for(agent.optimizer, np.full(updates + 1, 0.1))
    done = np.arange(updates + 1)
    mean_square = 0.01 + 0.99 * 0.99 ** (done + 1)  # TensorFlow's starts at 1
    expected = -7e-4 * (1 - done / updates) * 0.1 / np.sqrt(mean_square + 1e-5)
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize(("name", "eps"), [("c51_icml", 0.01 / 32), ("rainbow_aaai", 1.5e-4)])
def test_c51_and_rainbow_clip_their_gradients_at_10(name, eps):
    with agent_of(name) as agent:
        first, second = steps_for(agent.optimizer, [1000, 1])
    mean, mean_square = (0.9 * 10 + 1) / 1.9, (0.999 * 100 + 1) / 1.999  # Adam's, of 10 and 1
    assert second / first == pytest.approx(mean / (np.sqrt(mean_square) + eps), rel=1e-3)


def test_acktrs_last_convolution_has_32_filters():
    with agent_of("acktr") as agent:
        assert {(3, 3, 64, 32), (7 * 7 * 32, 512)} <= set(kernel_shapes(agent))


@pytest.mark.parametrize(
    ("steps_done", "advantage_scale", "is_clipped"),
    [(0, 1.0, True), (0, 0.01, False), (7_680_000, 0.01, False)],
)
def test_acktr_takes_the_step_of_baselines(steps_done, advantage_scale, is_clipped):
    """For a linear model at zero, whose Fisher is known exactly."""
    draw, rows = np.random.default_rng(0), 200_000
    x = np.float32(draw.normal(size=(rows, 2)) * [3, 0.5] + 1)
    action = draw.integers(6, size=rows)
    advantage = np.float32(advantage_scale * (x[:, 1] * (action == 0) + 0.3 * x[:, 0]))
    batch = Examples(Seen(x), None, action, Acted(None), 0.0, advantage, np.ones(rows, bool))
    arguments = {"network": Linear, "encoder": None, "fisher_decay": 0}
    with agent_of("acktr", space=VECTOR, **arguments) as agent:

        @jax.jit
        def step(batch):
            policy, state = agent.init(KEY)
            state = state._replace(updates=jnp.int32(steps_done // 640))
            return agent.update(policy.params, state, batch, KEY)[0]["network"]["params"]

        found = np.hstack([np.vstack([y["kernel"], y["bias"]]) for y in step(batch).values()])

    inputs = np.column_stack([x, np.ones(rows)])
    scores = np.column_stack([np.eye(6)[action] - 1 / 6, np.full(rows, 0.5)])
    ascent = (inputs.T @ (scores * advantage[:, None]) / rows).ravel()
    by_outputs = np.zeros((7, 7))
    by_outputs[:6, :6] = np.eye(6) / 6 - 1 / 36
    by_outputs[6, 6] = 4  # they differentiate a whole squared error, of a sample with variance 1
    fisher = np.kron(inputs.T @ inputs / rows, by_outputs)
    natural = np.linalg.solve(fisher + 0.01 * np.eye(21), ascent)
    rate = 0.25 * (1 - steps_done / 10e6)
    scaling = min(1, np.sqrt(0.001 / (rate**2 * natural @ ascent)))
    assert (scaling < 1) == is_clipped
    expected = rate * (1 - 0.9) * scaling * natural
    np.testing.assert_allclose(found.ravel(), expected, atol=0.02 * abs(expected).max())


def test_es_weighs_its_decay_against_the_noise_as_the_starter_code_does():
    class Constant(nn.Module):
        @nn.compact
        def __call__(self, x):
            weights = self.param("weights", lambda _: jnp.float32([-40, -9, 0, 3, 20, 50]))
            return weights + 0 * x[:, :1], x[:, 0]

    returns = np.float32(np.random.default_rng(0).permutation(64))
    with agent_of("es", space=VECTOR, network=Constant, encoder=None) as agent:
        state = agent.init(KEY)
        (members,) = jax.tree.leaves(agent.population_policy(state).params)
        found = ravel_pytree(agent.gradient(state, returns))[0]
    center = np.float64(ravel_pytree(state.policy.params)[0])
    ascent = (returns / 63 - 0.5) @ ((np.float64(members) - center) / 0.02) / 64
    # Adam ignores the common factor.
    np.testing.assert_allclose(0.02 * found, 0.005 * center - ascent, atol=1e-4)


def test_apex_draws_by_the_error_to_the_power_06_and_weighs_by_the_power_04():
    sizes = "ReplayBuffer.max_capacity = 80", "DQNAgent.min_replay_history = 0"
    with agent_of("apex", *sizes, "Runner.num_envs = 2", space=VECTOR) as agent:
        assert agent.loss_type == "mse"
        replay = SegmentReplay(agent.replay, length=5, shares=1)
    rows = jax.tree.map(lambda x: x[:5], test_segments.stream(0))
    rows = rows._replace(is_last=np.zeros_like(rows.is_last))
    errors = np.arange(1.0, 11).reshape(5, 2) ** 2
    state = replay.init(jax.tree.map(lambda x: x[0], rows), 0)
    state = replay.add(state, replay.join(rows, rows), priorities_from(errors**2), False)
    errors = errors.ravel()
    errors[3] = 0.25  # as an update finds it
    state = replay.set_priorities(
        state, np.int32([3]), priorities_from(errors[3:4] ** 2), state.ring.cursor
    )

    chances = errors**0.6 / (errors**0.6).sum()
    tree = state.priorities.tree
    np.testing.assert_allclose(
        sum_tree.get(tree, np.arange(10)) / sum_tree.total(tree), chances, rtol=1e-5
    )
    batch = replay.replay.sample(state, KEY)
    weights = (10 * chances[batch.slot]) ** -0.4
    np.testing.assert_allclose(batch.weight, weights / weights.max(), rtol=1e-5)


@pytest.mark.parametrize(("updates", "beta"), [(0, 0.4), (6_247_500, 0.7), (12_495_000, 1.0)])
def test_rainbows_importance_exponent_rises_to_1_over_the_run(updates, beta):
    sizes = "ReplayBuffer.max_capacity = 20_000", "ReplayBuffer.batch_size = 200"
    with agent_of("rainbow_aaai", *sizes, space=VECTOR) as agent:
        replay, trajectory = agent.replay, Stream(0, 1).trajectory(12)
        assert agent.updates_due(np.int64(RunnerSettings().total_steps)) == 12_495_000
    state = jax.jit(lambda: replay.add(replay.init(trajectory), trajectory))()
    sample = jax.jit(replay.sample)
    batch = sample(state, KEY)
    state = jax.jit(replay.set_priorities)(state, batch, batch.slot + 1.0)
    batch = sample(state, KEY, updates)
    weights = (np.array(batch.slot) + 1.0) ** -beta
    assert weights.min() < weights.max()
    np.testing.assert_allclose(batch.weight, weights / weights.max(), rtol=1e-5)


def rnd_network(weights, frame):
    """The authors' target or predictor, whose biases start at 0."""
    x = frame[..., None]
    for kernel, stride in zip(weights[:3], (4, 2, 1), strict=True):
        windows = np.lib.stride_tricks.sliding_window_view(x, kernel.shape[:2], (0, 1))
        x = np.einsum("hwcij,ijco->hwo", windows[::stride, ::stride], kernel, optimize=True)
        x = np.maximum(x, 0.2 * x)
    x = x.ravel()
    for kernel in weights[3:-1]:
        x = (x @ kernel).clip(0)
    return x @ weights[-1]


def test_rnd_warms_up_and_then_pays_as_the_authors_networks_do():
    draw = np.random.default_rng(0)
    frames = draw.integers(0, 256, (2, 6, 84, 84), np.uint8)
    with configured("ppo_rnd") as settings:
        assert gin.query_parameter("RNDBonus.warmup_steps") == 128 * 50 * settings.num_envs
        bonus = RNDBonus(dopa.EnvSpec(SCREEN, None, stack_size=4), warmup_steps=6)
        start, call = jax.jit(bonus.init)(KEY), jax.jit(bonus)
        warm, rewards, _ = call(start, walk(frames[0]), KEY)
        after, paid, _ = call(warm, walk(frames[1]), KEY)

    assert (rewards == 2 * 2).all()  # twice the game's, and no bonus
    for part in "predictor", "optimizer_state", "errors":
        jax.tree.map(np.testing.assert_array_equal, getattr(warm, part), getattr(start, part))
    assert after.optimizer_state[0].count == 4  # epochs of one batch

    target, predictor = (
        sorted(map(np.float64, kernels(each)), key=lambda x: -x.ndim)
        for each in (start.target, start.predictor)
    )
    assert [x.shape for x in target] == [(8, 8, 1, 32), *NATURE[1:]]
    assert [x.shape for x in predictor[3:]] == [NATURE[3], (512, 512), (512, 512)]
    for kernel in *target, *predictor:
        matrix = kernel.reshape(-1, kernel.shape[-1])
        np.testing.assert_allclose(matrix.T @ matrix, 2 * np.eye(matrix.shape[1]), atol=1e-4)

    inputs = ((frames[1] - frames.mean((0, 1))) / frames.std((0, 1))).clip(-5, 5)
    errors = np.array(
        [((rnd_network(target, x) - rnd_network(predictor, x)) ** 2).mean() for x in inputs]
    )
    sums = [errors[: end + 1] @ 0.99 ** np.arange(end, -1, -1) for end in range(6)]
    np.testing.assert_allclose(paid[:, 0] - 4, errors / np.std(sums), rtol=1e-3)


def test_rnds_ppo_neither_normalises_advantages_nor_clips_gradients():
    with agent_of("ppo_rnd") as agent:
        assert not agent.normalize_advantages and agent.vf_coefficient == 1
        first, second = steps_for(agent.optimizer, [1000, 1])
    mean, mean_square = (0.9 * 1000 + 1) / 1.9, (0.999 * 1e6 + 1) / 1.999
    assert [first, second] == pytest.approx([-1e-4, -1e-4 * mean / mean_square**0.5], rel=1e-3)
