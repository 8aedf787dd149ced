"""Settings whose annotations are their checks: `gamma: Fraction` refuses 1.5.

A count may be 1e6 or a NumPy integer, but not True or '3'. pydantic and msgspec have no mode that
takes the first two and refuses the others.
"""

import collections.abc
import dataclasses
import functools
import inspect
import math
import numbers
import sys
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, Protocol, TypeVar, runtime_checkable

import gin

from dopa.config import limits
from dopa.errors import DopaError

Target = TypeVar("Target", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class Range:
    words: str
    holds: Callable[[float], bool]


@runtime_checkable
class Schedule(Protocol):
    """From the count of updates to a setting's value, in jax.numpy."""

    def __call__(self, update: Any, /) -> Any: ...


Count = Annotated[int, Range("of at least 1", lambda value: value >= 1)]
Natural = Annotated[int, Range("of at least 0", lambda value: value >= 0)]
Seed = Annotated[int, Range("from 0 to 2**32 - 1", lambda value: 0 <= value < 2**32)]
Fraction = Annotated[float, Range("from 0 to 1", lambda value: 0 <= value <= 1)]
Positive = Annotated[float, Range("above 0", lambda value: value > 0)]
NonNegative = Annotated[float, Range("of at least 0", lambda value: value >= 0)]
NonPositive = Annotated[float, Range("of at most 0", lambda value: value <= 0)]

_WORDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    dict: "a dictionary",
    type(None): "None",
    collections.abc.Callable: "a reference such as @Name, with the @ and without ()",
    Schedule: "a schedule such as @optax.linear_schedule()",
}


def configurable(target: Target, name: str | None = None) -> Target:
    """Registers a class or function with gin as `dopa.<name>`, and checks its arguments."""
    name = name or target.__name__
    if inspect.isclass(target):
        target.__init__ = _checking(target.__init__, name)  # type: ignore[method-assign]
    else:
        target = _checking(target, name)
    with gin.unlock_config():  # dopa loads lazily, perhaps after the user's gin.finalize()
        return gin.configurable(name, module="dopa")(target)


def check(label: str, value: Any, hint: Any) -> Any:
    """Returns `value` as the type `hint` (1e6 as an int), or refuses it by `label`."""
    try:
        return _convert(value, hint)
    except OverflowError:
        raise DopaError(f"{label} is beyond 1e308, which is the limit. Lower it.") from None
    except ValueError:
        limits.check_value(label, value)  # beyond those, it cannot even be shown
        raise DopaError(f"{label} must be {_describe(hint)}, not {value!r:.300}.") from None


def _checking(function: Any, name: str) -> Any:
    signature = inspect.signature(function)
    hints = {key: parameter.annotation for key, parameter in signature.parameters.items()}

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        positional = [
            check(f"{name}.{key}", value, hints[key])
            for key, value in zip(hints, args, strict=False)
        ]
        keywords = {
            key: check(f"{name}.{key}", value, hints.get(key)) for key, value in kwargs.items()
        }
        return function(*positional, *args[len(hints) :], **keywords)

    checked.__signature__ = signature  # type: ignore[attr-defined]  # gin ignores __wrapped__
    return checked


def _convert(value: Any, hint: Any) -> Any:
    kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (typing.Union, types.UnionType):
        for option in arguments:
            try:
                return _convert(value, option)
            except ValueError:
                continue
        raise ValueError
    if kind is Annotated:
        value = _convert(value, arguments[0])
        fits = _is_traced(value) or arguments[1].holds(value)
    elif kind is float and _is_traced(value):
        fits = True
    elif kind is Literal:
        fits = value in arguments
    elif kind is tuple:
        if not isinstance(value, list | tuple):
            raise ValueError
        return tuple(_convert(item, arguments[0]) for item in value)
    elif kind in (int, float):
        if isinstance(value, bool) or not isinstance(value, numbers.Real) or math.isnan(value):
            raise ValueError
        if kind is int and not float(value).is_integer():
            raise ValueError
        return kind(value)
    else:
        fits = kind not in _WORDS or isinstance(value, kind)
    if not fits:
        raise ValueError
    return value


def _is_traced(value: Any) -> bool:
    """A fused sweep passes tracers, and checks each run's own numbers too. Workers have no JAX."""
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].core.Tracer)


def _describe(hint: Any) -> str:
    kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (typing.Union, types.UnionType):
        return ", or ".join(_describe(option) for option in arguments)
    if kind is Annotated:
        return f"{_describe(arguments[0])} {arguments[1].words}"
    if kind is Literal:
        return " or ".join(map(repr, arguments))
    if kind is tuple:
        return f"a list in which each item is {_describe(arguments[0])}"
    return _WORDS[kind]
