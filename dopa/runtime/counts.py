"""Counts of steps and updates that may pass 2**31.

JAX has 64-bit integers only in a mode that doubles every float too. So a run that is long enough
to need them counts in two words, and any other run in one plain int32.
"""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dopa.types import Array, Tree

MOST_SHORT = 2**31 - 2**24  # a rollout may overshoot
LONG_BITS = 48


def _operator(exact: Callable[..., Any], rounded: Callable[..., Any]) -> tuple[Any, Any]:
    """And its reflection. With a float, the count is rounded to float32 first."""

    def apply(*pair: Any) -> Any:
        if all(map(_is_whole, pair)):
            return exact(*map(LongCount.of, pair))
        return rounded(*(x.astype(jnp.float32) if is_long(x) else x for x in pair))

    return apply, lambda self, other: apply(other, self)


def _add(a: "LongCount", b: "LongCount") -> "LongCount":
    low = jnp.add(a.low, b.low)
    return LongCount(jnp.add(a.high, b.high) + (low < a.low), low)


def _subtract(a: "LongCount", b: "LongCount") -> "LongCount":
    return LongCount(jnp.subtract(a.high, b.high) - (a.low < b.low), jnp.subtract(a.low, b.low))


def _multiply(a: "LongCount", b: "LongCount") -> "LongCount":
    (a1, a0), (b1, b0) = (jnp.divmod(x.low, 2**16) for x in (a, b))
    one, other = a1 * b0, a0 * b1
    carry = ((a0 * b0 >> 16) + (one & 0xFFFF) + (other & 0xFFFF)) >> 16
    high = jnp.int32(a1 * b1 + (one >> 16) + (other >> 16) + carry)
    high += jnp.multiply(a.high, jnp.int32(b.low)) + jnp.multiply(jnp.int32(a.low), b.high)
    return LongCount(high, jnp.multiply(a.low, b.low))


def _is_less(a: "LongCount", b: "LongCount") -> Array:
    return _subtract(a, b).high < 0


@jax.jit
def _divide(count: "LongCount", divisor: Array) -> tuple["LongCount", Array]:
    """Long division, a bit at a time: the low word shifts out as the quotient shifts in."""

    def next_bit(_: Array, words: tuple[Array, Array]) -> tuple[Array, Array]:
        remainder, low = words[0] << 1 | words[1] >> 31, words[1] << 1
        fits = remainder >= jnp.uint32(divisor)
        return remainder - fits * jnp.uint32(divisor), low | fits

    high, remainder = jnp.divmod(count.high, divisor)
    start = jnp.uint32(remainder), jnp.broadcast_to(count.low, remainder.shape)
    remainder, low = jax.lax.fori_loop(0, 32, next_bit, start)
    return LongCount(high, low), jnp.int32(remainder)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class LongCount:
    """high * 2**32 + low. Python's operators are exact on it; jax.numpy sees it as a float32."""

    high: Array  # int32
    low: Array  # uint32

    __array_ufunc__ = None  # so that NumPy's numbers leave the operation to it
    __add__, __radd__ = _operator(_add, operator.add)
    __sub__, __rsub__ = _operator(_subtract, operator.sub)
    __mul__, __rmul__ = _operator(_multiply, operator.mul)
    __lt__, __gt__ = _operator(_is_less, operator.lt)
    __ge__, __le__ = _operator(lambda a, b: ~_is_less(a, b), operator.ge)
    __eq__, _ = _operator(lambda a, b: (a.high == b.high) & (a.low == b.low), operator.eq)
    __ne__, _ = _operator(lambda a, b: (a.high != b.high) | (a.low != b.low), operator.ne)

    @classmethod
    def of(cls, number: Any) -> "LongCount":
        if is_long(number):
            return number
        if isinstance(number, jax.Array):
            return cls(-jnp.int32(number < 0), number.astype(jnp.uint32))
        number = np.asarray(number, np.int64)
        return cls((number >> 32).astype(np.int32), number.astype(np.uint32))

    def __divmod__(self, divisor: Any) -> tuple["LongCount", Array]:
        """By a positive int32."""
        return _divide(self, divisor) if _is_whole(divisor) else divmod(self / 1, divisor)

    def __floordiv__(self, divisor: Any) -> "LongCount":
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: Any) -> Array:
        return divmod(self, divisor)[1]

    def __truediv__(self, divisor: Any) -> Array:
        return self.astype(jnp.float32) / (float(divisor) if type(divisor) is int else divisor)

    def __rtruediv__(self, dividend: Any) -> Array:
        return dividend / self.astype(jnp.float32)

    def __neg__(self) -> "LongCount":
        return 0 - self

    def clip(self, min: Any = None, max: Any = None) -> "LongCount":
        count = self if min is None else where(self < min, min, self)
        return count if max is None else where(count > max, max, count)

    def astype(self, dtype: Any) -> Array:
        """An integer wraps around, as NumPy's do."""
        if jnp.issubdtype(dtype, jnp.integer):
            return jnp.asarray(self.low).astype(dtype)
        signed = jnp.int32(self.low)  # so that a small negative count is exact
        return ((self.high + (signed < 0)) * 2.0**32 + signed).astype(dtype)

    def __jax_array__(self) -> Array:
        return self.astype(jnp.float32)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(np.asarray(self.high, np.int64) << 32 | np.asarray(self.low), dtype)

    def __int__(self) -> int:
        return int(self.__array__())

    def __bool__(self) -> bool:
        return bool(self != 0)


def is_long(node: Any) -> bool:
    return isinstance(node, LongCount)


def _is_whole(number: Any) -> bool:
    return is_long(number) or not jnp.issubdtype(jnp.result_type(number), jnp.floating)


def shortest(number: int) -> Array:
    """A Python integer, for a compiled function to take."""
    return np.int32(number) if number <= MOST_SHORT else LongCount.of(number)


def as_count(number: Any) -> Array:
    return number if is_long(number) else jnp.int32(number)


def wrapped(count: Any) -> Array:
    """As an int32. The difference of two such is right while it is below 2**31."""
    return as_count(count).astype(jnp.int32)


def where(condition: Array, a: Any, b: Any) -> Array:
    pair = map(LongCount.of, (a, b)) if is_long(a) or is_long(b) else (a, b)
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), *pair)


def lengthened(state: Tree, steps: Array) -> Tree:
    """A `LongCount` takes the place of that very array, and of any int32 named `updates`."""

    def lengthen(path: Any, x: Array) -> Array:
        is_updates = jax.tree_util.keystr(path[-1:], simple=True) == "updates"
        return LongCount.of(x) if x is steps or (is_updates and x.dtype == jnp.int32) else x

    return jax.tree.map_with_path(lengthen, state)
