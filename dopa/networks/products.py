"""Matrix products and convolutions with the usual results, in forms that are fast on the CPU.

The barriers keep XLA from folding a transpose back into the operation that reads it. Any other
compiler than the CPU's gets the plain operation, and JAX's own gradient of it.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier as barrier

from dopa.runtime.gradients import with_backward
from dopa.runtime.precision import IS_BFLOAT16, multiply_in_bfloat16
from dopa.types import Array

_conv = functools.partial(jax.lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))
_LARGE_KERNEL, _FEW_ROWS, _SHORT_SUM = 2**20, 64, 4
_LARGE_IMAGE, _FEW_IMAGES = 2**12, 32


def multiply(x: Array, kernel: Array) -> Array:
    """x @ kernel, over the last axis of x."""
    rows = x.reshape(-1, x.shape[-1]).astype(kernel.dtype)
    if IS_BFLOAT16.get():
        product = multiply_in_bfloat16(rows, kernel)
    elif kernel.size >= _LARGE_KERNEL and 1 < len(rows) <= _FEW_ROWS:
        product = jax.lax.platform_dependent(rows, kernel, cpu=_multiply_large, default=jnp.matmul)
    else:
        product = _multiply(rows, kernel)
    return product.reshape(*x.shape[:-1], -1)


def convolve(images: Array, kernel: Array, stride: int, mode: str) -> Array:
    if IS_BFLOAT16.get():
        cast = images.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
        return _convolve(*cast, stride=stride, mode=mode).astype(kernel.dtype)
    return _convolve(images, kernel, stride=stride, mode=mode)


def _matmul(x: Array, kernel: Array) -> Array:
    """A short sum is written out for the CPU, which then fuses it with what follows.

    For gradients only. XLA may compute it twice with different rounding, and the gradient of a
    `max` over such activations would then find no element that equals the largest.
    """

    def written_out(x: Array, kernel: Array) -> Array:
        return functools.reduce(jnp.add, (x[:, i, None] * kernel[i] for i in range(len(kernel))))

    if not 0 < len(kernel) <= _SHORT_SUM:
        return x @ kernel
    return jax.lax.platform_dependent(x, kernel, cpu=written_out, default=jnp.matmul)


def _multiply_backward(x: Array, kernel: Array, gradient: Array) -> tuple[Array, Array]:
    def on_cpu() -> Array:
        """JAX's own rule yields the kernel's gradient transposed, and then copies all of it."""
        if kernel.size + gradient.size < x.size:  # few outputs: these two are the less to transpose
            return barrier(barrier(gradient.T) @ x).T
        return barrier(x.T) @ gradient

    for_kernel = jax.lax.platform_dependent(cpu=on_cpu, default=lambda: x.T @ gradient)
    return _matmul(gradient, kernel.T), for_kernel


def _large_forward(x: Array, kernel: Array) -> Array:
    """XLA's usual CPU product first copies its right factor, which here takes most of the time."""
    return jax.lax.dot_general(barrier(x.T), kernel, (((0,), (0,)), ((), ())))


def _large_backward(x: Array, kernel: Array, gradient: Array) -> tuple[Array, Array]:
    for_x = barrier(kernel @ barrier(gradient.T)).T
    # This changes no number, but puts the last read of the kernel before its update. XLA would
    # otherwise copy the kernel to keep the two apart.
    gradient = jnp.where(jnp.isnan(for_x[0, 0]), jnp.nan, gradient)
    return for_x, barrier(x.T) @ gradient


def _plain(images: Array, kernel: Array, stride: int, mode: str) -> Array:
    return _conv(images, kernel, (stride, stride), mode)


def _backward(
    images: Array, kernel: Array, gradient: Array, stride: int, mode: str
) -> tuple[Array, Array]:
    def automatic(images: Array, kernel: Array, gradient: Array) -> tuple[Array, Array]:
        return jax.vjp(functools.partial(_plain, stride=stride, mode=mode), images, kernel)[1](
            gradient
        )

    def on_cpu(images: Array, kernel: Array, gradient: Array) -> tuple[Array, Array]:
        """XLA's fast CPU kernels take only NHWC, and it converts others only outside loops."""
        sides = images.shape[1:3]
        pads = jax.lax.padtype_to_pads(sides, kernel.shape[:2], (stride, stride), mode)
        before = [each for each, _ in pads]
        for_kernel = functools.partial(
            _gradient_for_kernel, stride=stride, before=before, size=len(kernel)
        )
        return (
            _gradient_for_images(kernel, gradient, stride, before, sides),
            _sum_over_parts(for_kernel, images, gradient),
        )

    return jax.lax.platform_dependent(images, kernel, gradient, cpu=on_cpu, default=automatic)


def _gradient_for_images(
    kernel: Array, gradient: Array, stride: int, before: list[int], sides: tuple[int, ...]
) -> Array:
    """Finds each stride x stride block of pixels as channels, so that no zeros are multiplied."""
    size, _, channels, features = kernel.shape
    blocks = math.ceil(size / stride)
    kernel = jnp.pad(kernel, [(0, blocks * stride - size)] * 2 + [(0, 0)] * 2)
    kernel = kernel.reshape(blocks, stride, blocks, stride, channels, features)[::-1, :, ::-1]
    kernel = kernel.transpose(0, 2, 5, 1, 3, 4).reshape(blocks, blocks, features, -1)
    padding = [
        (blocks - 1 - start // stride, math.ceil((start + side) / stride) - outputs)
        for start, side, outputs in zip(before, sides, gradient.shape[1:3], strict=True)
    ]
    packed = _conv(gradient, barrier(kernel), (1, 1), padding)
    count, height, width, _ = packed.shape
    pixels = packed.reshape(count, height, width, stride, -1).swapaxes(2, 3)
    pixels = pixels.reshape(count, height * stride, width * stride, channels)
    top, left = (start % stride for start in before)
    return pixels[:, top : top + sides[0], left : left + sides[1]]


def _sum_over_parts(function: Callable[..., Array], images: Array, gradient: Array) -> Array:
    """Transposing hundreds of large images at once misses the cache at every element."""
    if len(images) < 2 * _FEW_IMAGES or math.prod(images.shape[1:]) < _LARGE_IMAGE:
        return function(images, gradient)
    odd = len(images) % _FEW_IMAGES
    parts = [x[odd:].reshape(-1, _FEW_IMAGES, *x.shape[1:]) for x in (images, gradient)]
    total = jax.lax.map(lambda part: function(*part), parts).sum(0)
    return total + function(images[:odd], gradient[:odd]) if odd else total


def _gradient_for_kernel(
    images: Array, gradient: Array, stride: int, before: list[int], size: int
) -> Array:
    # Padding as in the forward pass; it is negative where that left the last pixels unread.
    padding = [
        (start, (outputs - 1) * stride + size - side - start)
        for start, side, outputs in zip(before, images.shape[1:3], gradient.shape[1:3], strict=True)
    ]
    images, gradient = barrier((images.transpose(3, 1, 2, 0), gradient.transpose(1, 2, 0, 3)))
    result = _conv(images, gradient, (1, 1), padding, rhs_dilation=(stride, stride))
    return barrier(result).transpose(1, 2, 0, 3)


_multiply = with_backward(jnp.matmul, _multiply_backward)
_multiply_large = with_backward(_large_forward, _large_backward)
_convolve = with_backward(_plain, _backward)
