"""Kronecker factors against the exact Fisher, where the two must agree."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces
from jax.flatten_util import ravel_pytree
from scipy.special import log_softmax

import dopa
from dopa.agents.actor_critic import Acted, Seen
from dopa.agents.rollout_agent import Examples
from dopa.networks import curvature
from dopa.networks.layers import Conv, Dense

KEY, DAMPING = jax.random.key(0), 0.1


def random_like(tree, draw):
    return jax.tree.map(lambda x: draw.normal(size=x.shape).astype(np.float32), tree)


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        ([Dense(3), nn.Dense(2, use_bias=False)], (4,)),
        ([Conv(2, 3, 2)], (5, 4, 2)),
        ([nn.Conv(2, (2, 3), padding="VALID", kernel_dilation=(2, 1))], (4, 4, 2)),
        ([Conv(3, 2, padding="VALID"), Dense(2)], (2, 2, 2)),
    ],
)
def test_the_preconditioner_inverts_each_layers_block_of_a_linear_gaussian_model(layers, shape):
    """There the gradient by a layer's output is independent of its input, as K-FAC assumes."""
    draw, network = np.random.default_rng(0), nn.Sequential(layers)
    x = draw.normal(0.5, size=(6, *shape)).astype(np.float32)
    outputs, params = jax.eval_shape(network.init_with_output, KEY, x)
    params, gradients = random_like(params, draw), random_like(params, draw)
    size, features = outputs.size // len(x), outputs.shape[-1]
    deviations = np.tile(np.arange(1.0, features + 1), size // features)

    def standardized_means(params, x):
        return network.apply(params, x).reshape(len(x), -1) / deviations

    def log_likelihoods(params):  # of samples whose second moments are exactly right
        means = standardized_means(params, x.repeat(size, 0))
        samples = jax.lax.stop_gradient(means) + np.tile(size**0.5 * np.eye(size), (len(x), 1))
        return -0.5 * ((samples - means) ** 2).sum(1)

    @jax.jit
    def both(params):
        fisher = curvature.measure(log_likelihoods, params, "params")
        decomposed = curvature.decompose(fisher.layers, DAMPING)
        natural = curvature.precondition(gradients, decomposed, fisher.diagonal, DAMPING)
        return natural, jax.jacrev(standardized_means)(params, x)

    natural, jacobians = jax.device_get(both(params))
    for name, parts in jacobians["params"].items():
        jacobian = np.hstack([part.reshape(len(x) * size, -1) for part in parts.values()])
        exact = np.float64(jacobian).T @ jacobian / len(x)
        gradient, found = (ravel_pytree(each["params"][name])[0] for each in (gradients, natural))
        expected = np.linalg.solve(exact + DAMPING * np.eye(len(exact)), gradient)
        np.testing.assert_allclose(found, expected, rtol=2e-3, atol=2e-3)


class Linear(nn.Module):
    num_outputs: int

    @nn.compact
    def __call__(self, x):
        zeros = nn.initializers.zeros
        return Dense(self.num_outputs, zeros)(x), Dense(1, zeros)(x)[:, 0]


def test_an_acktr_step_is_the_natural_gradient_at_the_edge_of_the_trust_region():
    spec, rows = dopa.EnvSpec(spaces.Box(-9, 9, (2,)), spaces.Discrete(3)), 50_000
    agent = dopa.ACKTRAgent(
        spec, network=Linear, optimizer=optax.sgd(1.0), fisher_decay=0, damping=1e-4
    )
    draw = np.random.default_rng(0)
    x = np.float32(draw.normal(size=(rows, 2)) * [3, 0.5] + 1)
    action = draw.integers(3, size=rows)
    advantage = np.float32(x[:, 1] * (action == 0) - 0.2 * x[:, 0] * (action == 2))
    batch = Examples(Seen(x), None, action, Acted(None), 0.0, advantage, np.ones(rows, bool))

    @jax.jit
    def step(batch):
        policy, optimizer_state = agent.init(KEY)
        return agent.update(policy.params, optimizer_state, batch, KEY)[0]["network"]["params"]

    actor, critic = (np.vstack([each["kernel"], each["bias"]]) for each in step(batch).values())
    # A uniform policy's Fisher is the inputs' moments over 3, so least squares inverts it.
    inputs = np.column_stack([x, np.ones(rows)])
    scores = np.column_stack([3 * (np.eye(3)[action] - 1 / 3), np.full(rows, 0.5)])
    expected = np.linalg.lstsq(inputs, scores * advantage[:, None])[0]
    found = np.hstack([actor, critic])
    np.testing.assert_allclose(
        found / np.linalg.norm(found), expected / np.linalg.norm(expected), atol=0.02
    )
    policy_kl = (-np.log(3) - log_softmax(inputs @ actor, 1)).mean()
    assert policy_kl + 0.5 * ((inputs @ critic) ** 2).mean() == pytest.approx(0.001, rel=0.05)


def test_acktr_inverts_in_its_period_and_caps_a_step_inside_the_trust_region():
    spec = dopa.EnvSpec(spaces.Box(-9, 9, (2,)), spaces.Discrete(3))
    settings = {"trust_region": 1e9, "max_step_size": 0.01, "inversion_period": 3, "damping": 1e4}
    agent = dopa.ACKTRAgent(spec, network=Linear, optimizer=optax.sgd(1.0), **settings)
    ones = np.ones(4, np.float32)
    batch = Examples(Seen(np.ones((4, 2))), None, np.int32(ones), Acted(None), 0.0, ones, ones > 0)

    def update(carry, key):
        params, state, _ = agent.update(*carry, batch, key)
        scales = state.decomposed["network/params/Dense_0"].inputs[0]
        return (params, state), (params["network"]["params"]["Dense_1"]["bias"][0], scales[0])

    @jax.jit
    def run():
        policy, state = agent.init(KEY)
        return jax.lax.scan(update, (policy.params, state), jax.random.split(KEY, 8))[1]

    biases, scales = run()
    assert biases[0] == pytest.approx(0.01 * 0.5 / 1e4, rel=1e-2)  # the damping is all that counts
    assert (np.flatnonzero(np.diff(scales)) + 1).tolist() == [1, 2, 3, 6]


def test_a_network_without_such_layers_is_refused():
    class Raw(nn.Module):
        @nn.compact
        def __call__(self, x):
            return x * self.param("scale", nn.initializers.ones, ()), x[:, 0]

    agent = dopa.ACKTRAgent(dopa.EnvSpec(*[spaces.Box(-1, 1, (2,))] * 2), network=Raw)
    with pytest.raises(dopa.DopaError, match="no Linen Dense or Conv layer in Raw"):
        jax.eval_shape(agent.init, KEY)


def test_other_parameters_get_the_diagonal_which_is_2_for_a_log_deviation():
    agent = dopa.ACKTRAgent(dopa.EnvSpec(*[spaces.Box(-1, 1, (2,))] * 2), network=Linear)
    x = jnp.ones((8, 2))

    def diagonal(key):
        return agent.measure_fisher(agent.init_params(key, x[:2]), Seen(x), None, key).diagonal

    found = jax.jit(lambda: jax.vmap(diagonal)(jax.random.split(KEY, 20_000)))()
    assert list(found) == ["head/log_std"]
    assert np.mean(found["head/log_std"], 0) == pytest.approx([2, 2], rel=0.06)


def test_a_wide_layer_gets_factored_damping(monkeypatch):
    monkeypatch.setattr(curvature, "_WIDEST_EXACT", 3)
    random = np.random.default_rng(0)
    inputs, outputs = (x.T @ x for x in (random.normal(size=(2, 5)), random.normal(size=(9, 3))))
    gradient, pi = random.normal(size=(5, 3)), np.sqrt(np.trace(inputs) / 5 / np.trace(outputs) * 3)
    root = np.sqrt(DAMPING)
    fisher = np.kron(inputs + pi * root * np.eye(5), outputs + root / pi * np.eye(3))
    layers = {"dense": curvature.Factors(np.float32(inputs), np.float32(outputs))}
    decomposed = curvature.decompose(layers, DAMPING)
    natural = curvature.precondition({"dense": {"kernel": gradient}}, decomposed, {}, DAMPING)
    expected = np.linalg.solve(fisher, gradient.ravel())
    np.testing.assert_allclose(natural["dense"]["kernel"].ravel(), expected, rtol=1e-3)
