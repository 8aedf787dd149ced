import flax.linen as nn
import jax
import numpy as np
import pytest

from dopa.networks.layers import BatchRenorm, Conv, Dense
from dopa.runtime.precision import computing_in


@pytest.mark.parametrize(
    ("ours", "flax", "shape"),
    [
        (Dense(5), nn.Dense(5), (3, 2, 7)),
        (Dense(1024), nn.Dense(1024), (2, 1024)),  # a large kernel has a form of its own
        (Conv(5, 3, 2), nn.Conv(5, (3, 3), 2), (2, 7, 8, 2)),
        (Conv(5, 8, 4), nn.Conv(5, (8, 8), 4), (2, 20, 17, 3)),
        (Conv(5, 4, 2), nn.Conv(5, (4, 4), 2), (2, 21, 6, 3)),
        (Conv(5, 3, 1), nn.Conv(5, (3, 3), 1), (2, 2, 5, 1)),
        (Conv(5, 4, 3, padding="VALID"), nn.Conv(5, (4, 4), 3, padding="VALID"), (2, 9, 7, 2)),
        (Conv(5, 1, 2), nn.Conv(5, (1, 1), 2), (2, 6, 5, 2)),
        (Conv(2, 4, 16), nn.Conv(2, (4, 4), 16), (70, 32, 32, 4)),  # so do many large images
    ],
)
@pytest.mark.parametrize("form", ["cpu", "default"])
def test_results_and_gradients_equal_flaxs(ours, flax, shape, form, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, **forms: forms[form](*x))
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    params = jax.jit(flax.init)(jax.random.key(0), x)

    def outcome(module):
        return jax.jit(jax.value_and_grad(lambda *a: jax.numpy.sin(module.apply(*a)).sum(), (0, 1)))

    for actual, expected in zip(
        *(jax.tree.leaves(outcome(module)(params, x)) for module in (ours, flax)), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("updates", "expected"), [(0, [[-1, -1], [1, 1]]), (2, [[1, 5 - 3], [3, 5 + 3]])]
)
def test_batch_renormalisation_follows_the_running_statistics_within_limits(updates, expected):
    x = np.float32([[10, 100], [30, 900]])  # means 20 and 500; deviations 10 and 400
    statistics = {"mean": np.zeros(2), "variance": np.full(2, 100.0), "updates": float(updates)}
    variables = {"params": {"scale": np.ones(2), "bias": np.zeros(2)}, "batch_stats": statistics}
    layer = BatchRenorm(momentum=0.9, warmup_updates=2)
    outputs, changed = jax.jit(lambda v: layer.apply(v, x, True, mutable="batch_stats"))(variables)
    np.testing.assert_allclose(outputs, expected, atol=1e-3)
    np.testing.assert_allclose(changed["batch_stats"]["mean"], [2, 50], rtol=1e-5)
    np.testing.assert_allclose(changed["batch_stats"]["variance"], [100, 16090], rtol=1e-5)
    np.testing.assert_allclose(layer.apply(variables, x, False), x / 10, rtol=1e-4)


@pytest.mark.parametrize(
    ("ours", "flax", "shape", "dtype"),
    [
        (Dense(5), nn.Dense(5), (3, 7), "float32"),
        (Dense(5), nn.Dense(5), (3, 7), "bfloat16"),
        (Dense(1024), nn.Dense(1024), (2, 1024), "float32"),
        (Conv(3, 4, 2), nn.Conv(3, (4, 4), 2), (2, 7, 8, 2), "float32"),
    ],
)
def test_forward_mode_and_hessian_vector_products_equal_flaxs(ours, flax, shape, dtype):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    point = jax.jit(flax.init)(jax.random.key(0), x), jax.numpy.array(x)
    direction = jax.tree.map(lambda each: jax.numpy.cos(each) / 30, point)

    def derivatives(module):
        def function(both):
            return jax.numpy.sin(module.apply(*both)).sum()

        def along(function):
            return lambda both: jax.jvp(function, (both,), (direction,))[1]

        stacked = jax.tree.map(lambda each: each[None], point)
        return (
            along(function)(point),
            along(jax.grad(function))(point),
            jax.grad(along(function))(point),
            jax.vmap(along(function))(stacked),
            jax.grad(lambda each: jax.vmap(function)(each).sum())(stacked),
        )

    with computing_in(dtype):
        found = jax.jit(lambda: derivatives(ours))()
    expected, tolerance = jax.jit(lambda: derivatives(flax))(), 1e-3 if dtype == "float32" else 0.05
    for one, other in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance)
