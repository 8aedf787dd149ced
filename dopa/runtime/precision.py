"""Computing in bfloat16: the factors of products are cast, and all else stays float32."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp

from dopa.runtime.gradients import with_backward
from dopa.types import Array

ComputeDtype = Literal["float32", "bfloat16"]
IS_BFLOAT16 = contextvars.ContextVar("is_bfloat16", default=False)


@contextlib.contextmanager
def computing_in(dtype: ComputeDtype) -> Iterator[None]:
    """Applies to dopa's layers, and to Flax's Dense and Conv, that are traced inside."""
    with contextlib.ExitStack() as contexts:
        if dtype == "bfloat16":
            contexts.callback(IS_BFLOAT16.reset, IS_BFLOAT16.set(True))
            contexts.enter_context(nn.intercept_methods(_cast_flax_layer))
        yield


def _product(left: Array, right: Array) -> Array:
    return jnp.matmul(jnp.bfloat16(left), jnp.bfloat16(right), preferred_element_type=jnp.float32)


def _backward(x: Array, kernel: Array, gradient: Array) -> tuple[Array, Array]:
    rows, gradients = x.reshape(-1, x.shape[-1]), gradient.reshape(-1, gradient.shape[-1])
    for_x, for_kernel = _product(gradient, kernel.T), _product(rows.T, gradients)
    return for_x.astype(x.dtype), for_kernel.astype(kernel.dtype)


# The result is float32, since action values differ by less than bfloat16 can tell.
multiply_in_bfloat16 = with_backward(_product, _backward)


def _cast_flax_layer(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    module, is_call = context.module, context.method_name == "__call__"
    if is_call and isinstance(module, nn.Dense):
        object.__setattr__(module, "dot_general", lambda x, w, *_, **__: multiply_in_bfloat16(x, w))
    if is_call and isinstance(module, nn.Conv):
        object.__setattr__(module, "dtype", jnp.bfloat16)
        return jnp.float32(call(*args, **kwargs))
    return call(*args, **kwargs)
