"""A backward pass of one's own, for a function that forward-mode differentiation can still pass.

`jax.custom_vjp` rules out `jax.jvp`, and with it Hessian-vector products.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from dopa.types import Array


def with_backward(
    forward: Callable[..., Array], backward: Callable[..., tuple[Array, Array]]
) -> Callable[..., Array]:
    """`forward(x, kernel, **settings)` must be linear in each of the two.

    Args:
        backward: From `x`, `kernel`, the output's gradient and the settings, to their gradients.
    """

    def change(
        _: Array, x: Array, kernel: Array, dx: Array, dkernel: Array, **settings: Any
    ) -> Any:
        return forward(dx, kernel, **settings) + forward(x, dkernel, **settings)

    def transpose(gradient: Array, *operands: Any, **settings: Any) -> list[Array | None]:
        gradients = backward(*operands[1:3], ad.instantiate_zeros(gradient), **settings)
        pairs = zip(operands[3:], gradients, strict=True)
        return [None] * 3 + [each if ad.is_undefined_primal(x) else None for x, each in pairs]

    def differentiate(operands: Any, tangents: Any, **settings: Any) -> Any:
        tangents = tuple(map(ad.instantiate_zeros, tangents))
        return jax.jvp(functools.partial(change, **settings), tuple(operands), tangents)

    def batch(operands: Any, axes: Any, **settings: Any) -> Any:
        return jax.vmap(functools.partial(change, **settings), tuple(axes))(*operands), 0

    # The output's change, as one operation. Reverse mode transposes it, and so never runs it.
    primitive = core.Primitive("change_of_product")
    primitive.def_impl(change)
    primitive.def_abstract_eval(lambda output, *_, **__: output)
    mlir.register_lowering(primitive, mlir.lower_fun(change, multiple_results=False))
    ad.primitive_transposes[primitive], ad.primitive_jvps[primitive] = transpose, differentiate
    batching.primitive_batchers[primitive] = batch

    def call(x: Array, kernel: Array, **settings: Any) -> Array:
        function = jax.custom_jvp(lambda x, kernel: forward(x, kernel, **settings))

        @function.defjvp
        def rule(inputs: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
            output = function(*inputs)
            return output, primitive.bind(output, *inputs, *tangents, **settings)

        return function(x, kernel)

    return call
