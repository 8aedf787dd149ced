"""A network's Fisher matrix in Kronecker factors, and natural gradients from them.

Dense layers follow Martens and Grosse (2015), and convolutions Grosse and Martens (2016). Any other
parameter gets the Fisher's diagonal.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from dopa.networks.layers import Conv, Dense
from dopa.types import Array, Tree

_WIDEST_EXACT = 4096  # beyond, an eigendecomposition costs more than the updates between two


class Factors(NamedTuple):
    """One layer's block of the Fisher is the Kronecker product of these."""

    inputs: Any  # second moments of the input patches, with a last entry of 1 for the bias
    gradients: Any  # those of the gradients by the outputs, summed over the positions


class Curvature(NamedTuple):
    """By the paths of layers and of other parameters, such as 'params/Dense_0'."""

    layers: dict[str, Factors]
    diagonal: dict[str, Array]


def measure(log_likelihoods: Callable[[Tree], Array], params: Tree, root: str) -> Curvature:
    """Estimates the Fisher from one batch.

    Args:
        log_likelihoods: [batch], of outputs that it samples from the network's own distribution.
        root: The path of the network's own parameters.
    """
    table = _by_path(params)
    layers: list[tuple[str, nn.Module]] = []

    def shifted(shifts: list[Array] | None, params: Tree) -> tuple[Array, Any]:
        """Adds a shift to each layer's output, whose gradient is then that by the output."""
        inputs, outputs = [], []

        def watch(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            output, layer = call(*args, **kwargs), context.module
            if context.method_name != "__call__" or not _is_linear(layer):
                return output
            if shifts is None:
                layers.append(("/".join([root, *layer.path]), layer.clone(parent=None, name=None)))
            inputs.append([*args, *kwargs.values()][0])
            outputs.append(output)
            return output if shifts is None else output + shifts[len(outputs) - 1]

        with nn.intercept_methods(watch):
            each = log_likelihoods(params)
        return each.sum(), (each, inputs, outputs)

    each, _, outputs = jax.eval_shape(lambda: shifted(None, params)[1])
    shifts, batch_size = [jnp.zeros(x.shape, x.dtype) for x in outputs], len(each)
    (by_outputs, by_params), (_, inputs, _) = jax.grad(shifted, (0, 1), has_aux=True)(
        shifts, params
    )
    uses: dict[str, list[tuple[Array, Array]]] = {}
    for (path, layer), x, gradient in zip(layers, inputs, by_outputs, strict=True):
        patches = _patches(layer, table[f"{path}/kernel"], x)
        if f"{path}/bias" in table:
            patches = jnp.pad(patches, [(0, 0), (0, 1)], constant_values=1)
        uses.setdefault(path, []).append((patches, gradient.reshape(len(patches), -1)))
    factors = {}
    for path, calls in uses.items():  # a layer that is called twice has twice the positions
        patches, gradients = (jnp.concatenate(parts) for parts in zip(*calls, strict=True))
        factors[path] = Factors(
            patches.T @ patches / len(patches), gradients.T @ gradients / batch_size
        )
    # The examples' gradients are independent, with mean 0: their sum's square estimates this.
    diagonal = {
        path: x**2 / batch_size
        for path, x in _by_path(by_params).items()
        if path.rpartition("/")[0] not in uses
    }
    return Curvature(factors, diagonal)


def identity_like(curvature: Curvature) -> Curvature:
    return Curvature(
        jax.tree.map(lambda x: jnp.eye(len(x)), curvature.layers),
        jax.tree.map(lambda x: jnp.ones(x.shape), curvature.diagonal),
    )


def decompose(layers: dict[str, Factors], damping: float) -> dict[str, Factors]:
    """Each factor as scales and vectors: its eigenvalues and eigenvectors, unless it is wide."""
    return {
        path: Factors(
            _eigen(x.inputs) if len(x.inputs) <= _WIDEST_EXACT else _damped_root(x, damping),
            _eigen(x.gradients),
        )
        for path, x in layers.items()
    }


def _eigen(matrix: Array) -> tuple[Array, Array]:
    values, vectors = jnp.linalg.eigh(matrix)
    return jnp.maximum(values, 0), vectors


def _damped_root(factors: Factors, damping: float) -> tuple[Array, Array]:
    """Martens and Grosse's factored damping (section 6.3), which needs only a Cholesky factor.

    With these, `precondition` inverts (inputs + a I) x (gradients + damping / a I).
    """
    inputs, gradients = (jnp.diagonal(x).mean() for x in factors)
    balance = jnp.clip(inputs / (gradients + 1e-30), 1e-6, 1e6)
    identity = jnp.eye(len(factors.inputs))
    a = jnp.maximum(jnp.sqrt(balance * damping), 1e-6 * jnp.trace(factors.inputs))  # > rounding
    lower = jnp.linalg.cholesky(factors.inputs / a + identity, symmetrize_input=False)
    return jnp.full(len(identity), a), solve_triangular(lower, identity, trans="T", lower=True)


def precondition(
    gradients: Tree, decomposed: dict[str, Factors], diagonal: dict[str, Array], damping: float
) -> Tree:
    """(F + damping I)^-1 times the gradients."""
    table = _by_path(gradients)
    natural = {path: table[path] / (x + damping) for path, x in diagonal.items()}
    for path, ((input_scales, inputs), (output_scales, outputs)) in decomposed.items():
        kernel, bias = table[f"{path}/kernel"], table.get(f"{path}/bias")
        matrix = kernel.reshape(-1, kernel.shape[-1])
        rows = len(matrix)
        matrix = matrix if bias is None else jnp.concatenate([matrix, bias[None]])
        scaled = inputs.T @ matrix @ outputs / (jnp.outer(input_scales, output_scales) + damping)
        matrix = inputs @ scaled @ outputs.T
        natural[f"{path}/kernel"] = matrix[:rows].reshape(kernel.shape)
        if bias is not None:
            natural[f"{path}/bias"] = matrix[rows]
    return jax.tree.unflatten(jax.tree.structure(gradients), [natural[path] for path in table])


def _by_path(tree: Tree) -> dict[str, Array]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}


def _is_linear(layer: nn.Module) -> bool:
    if type(layer) is nn.Conv:
        return layer.feature_group_count == 1 and layer.mask is None
    return type(layer) in (Dense, Conv, nn.Dense)


def _patches(layer: Any, kernel: Array, x: Array) -> Array:
    """[examples x positions, weights of one output]: what the layer multiplies by its kernel."""
    size = kernel.size // kernel.shape[-1]
    if kernel.ndim > 2:  # the layer itself cuts them out, with its own padding and strides
        copying = {"kernel": jnp.eye(size).reshape(*kernel.shape[:-1], -1), "bias": jnp.zeros(size)}
        x = layer.clone(features=size).apply({"params": copying}, x)
    return x.reshape(-1, size).astype(jnp.float32)
