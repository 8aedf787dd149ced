"""Carrying gin's bindings to another process, which imports only what it comes to use."""

import copy
import dataclasses
import functools
import inspect
import io
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

import cloudpickle
import gin
from gin import config as gin_config

from dopa.config import names
from dopa.config.bindings import Bindings, Key
from dopa.errors import DopaError
from dopa.types import EnvSpec

Consumed = dict[tuple[str, str], dict[str, Any]]
_GIN_WRAPPER = gin_config._make_gin_wrapper(lambda: None, lambda: None, "", "", None, None).__code__


def dumps(value: Any) -> bytes:
    """Like cloudpickle's, also for configurables that a script or a notebook defines."""
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


def portable(bindings: Bindings) -> Bindings:
    """A copy that can be pickled. Each value is unpacked when a configurable first asks for it."""
    result = Bindings()
    for key in bindings:
        if key[1:] != ("dopa.Runner", "callbacks"):  # they are created where the Runner is
            result.bind(key, _Packed(key, bindings.get(key)))
    return result


def consumed_here(bindings: Bindings) -> Consumed:
    """What configurables took from a `portable` copy, for `count_as_consumed` to take back."""
    return {
        owner: {name: None if isinstance(x, _Packed) else x for name, x in values.items()}
        for owner, values in bindings.consumed.items()
    }


def count_as_consumed(bindings: Bindings, consumed: Consumed) -> None:
    known = {configurable.selector for configurable in names.registered()}
    for (scope, selector), values in consumed.items():
        if selector in known:
            with bindings.active():
                bound = gin_config._get_bindings(selector, scope.split("/") if scope else None)
            own = {name: bound.get(name, value) for name, value in values.items()}
            bindings.consumed.setdefault((scope, selector), {}).update(own)


class _Packed:
    def __init__(self, key: Key, value: Any) -> None:
        self._content, self._problem = b"", ""
        try:
            self._content = dumps(value)
        except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
            self._problem = (
                f"{names.short_name(names.find(key.selector))}.{key.parameter} cannot be sent to "
                f"another process ({error}). Make it create what it needs when it is called, or "
                "leave Runner.num_workers and Runner.num_actors unbound."
            )

    def __deepcopy__(self, memo: Any) -> Any:  # gin copies a value when it is used
        if self._problem:
            raise DopaError(self._problem)
        return copy.deepcopy(self._value)

    @functools.cached_property
    def _value(self) -> Any:
        return pickle.loads(self._content)  # from the process that started this one


class _Reference:
    """gin's own needs the name in the registry, where a notebook's functions are not."""

    def __init__(self, target: Callable[..., Any], scopes: list[str], evaluate: bool) -> None:
        self._target, self._scopes, self._evaluate = target, scopes, evaluate

    def __deepcopy__(self, memo: Any) -> Any:
        target = self._call_in_scope if self._scopes else self._target
        return target() if self._evaluate else target

    def _call_in_scope(self, *args: Any, **kwargs: Any) -> Any:
        with gin.config_scope(self._scopes):
            return self._target(*args, **kwargs)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, gin_config.ConfigurableReference):
            if value.configurable.selector == "gin.constant":
                return copy.copy, (gin_config._CONSTANTS["/".join(value.scopes)],)
            return _Reference, (_callable_for(value.configurable), value.scopes, value.evaluate)
        if isinstance(value, EnvSpec) and value.create_environment:  # which holds the whole run
            return copy.copy, (dataclasses.replace(value, create_environment=None),)
        if getattr(value, "__code__", None) is _GIN_WRAPPER and not _is_importable(value):
            held = inspect.getclosurevars(value).nonlocals
            return _wrap, (held["fn"], held["name"], held["selector"])
        return super().reducer_override(value)


def _callable_for(configurable: gin_config.Configurable) -> Any:
    """`gin.register` wraps a class in a subclass that cannot be pickled."""
    if inspect.isclass(configurable.wrapper) and configurable.wrapper is not configurable.wrapped:
        return _wrap(configurable.wrapped, configurable.name, configurable.selector)
    return configurable.wrapper


def _wrap(function: Any, name: str, selector: str) -> Any:
    return gin_config._make_gin_wrapper(function, function, name, selector, None, None)


def _is_importable(function: types.FunctionType) -> bool:
    found: Any = None if function.__module__ == "__main__" else sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is function
