"""A set of gin bindings that can be kept, and used without disturbing the global ones."""

import contextlib
import copy
import importlib
import inspect
import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

import gin
from gin import config as gin_config

from dopa.config import backslashes, limits, names
from dopa.config.origins import Origin, with_notices, with_origins
from dopa.config.scanning import Notice
from dopa.errors import DopaError


class Key(NamedTuple):
    scope: str
    selector: str
    parameter: str


SEED = Key("", "dopa.Runner", "seed")


class Bindings:
    """gin's state as an object. While it is `active()`, configurables read from it alone."""

    def __init__(self, may_import: bool = True) -> None:
        self.values: dict[tuple[str, str], dict[str, Any]] = {}
        self.consumed: dict[tuple[str, str], dict[str, Any]] = {}
        self.locations: dict[Key, str] = {}
        self.inherited_from: dict[Key, Key] = {}
        self.overridden: list[Key] = []
        self.modules: list[str] = []
        self.notices: list[str] = []  # what a run that uses these bindings should say first
        self.doubts: list[Notice] = []  # those of them that may explain an error
        self.origins: list[Origin] = []  # of a translated config's settings
        self.may_import = may_import
        self._singletons: dict[str, Any] = {}

    @classmethod
    def copy_of_global(cls) -> "Bindings":
        bindings = cls()
        for key, value in _flatten(gin_config._CONFIG):
            names.find_parameter(names.find(key.selector), key.parameter)
            is_ours = key in _installed.locations and _installed.get(key) is value
            if not is_ours:
                _check_python_value(key, value)
            bindings.bind(key, value, _installed.locations[key] if is_ours else None)
        bindings.modules = sorted(
            {*_installed.modules, *(each.module for each in gin_config._IMPORTS)}
        )
        if bindings.locations:
            bindings.notices, bindings.doubts = _installed.notices, _installed.doubts
            bindings.origins = _installed.origins
            for key in set(bindings) - bindings.locations.keys():
                bindings._forget_origin(key)
        return bindings

    def with_values(self, changed: dict[Key, Any]) -> "Bindings":
        """A copy, of which nothing has been read yet."""
        bindings = copy.copy(self)
        bindings.values = {owner: dict(values) for owner, values in self.values.items()}
        bindings.consumed, bindings._singletons = {}, {}
        for key, value in changed.items():
            bindings.bind(key, value)
        return bindings

    def install(self) -> None:
        """Replaces gin's global bindings."""
        global _installed
        gin.clear_config()
        gin_config._CONFIG.update({key: dict(values) for key, values in self.values.items()})
        _installed = self

    def bind(self, key: Key, value: Any, location: str | None = None) -> None:
        self.values.setdefault(key[:2], {})[key.parameter] = value
        if location:
            self.locations[key] = location

    def override(self, key: Key, value: Any) -> None:
        """Binds a value given in Python, and remembers a binding that it hides."""
        names.find_parameter(names.find(key.selector), key.parameter)
        _check_python_value(key, value)
        self.overridden += [key] if key in self else []
        self._forget_origin(key)
        self.bind(key, value)

    def _forget_origin(self, key: Key) -> None:
        setting = key.selector.removeprefix("dopa."), key.parameter
        self.origins = [each for each in self.origins if (each.owner, each.parameter) != setting]

    def get(self, key: Key) -> Any:
        return self.values[key[:2]][key.parameter]

    def resolve(self, key: Key) -> Any:
        """The value that a configurable would receive: gin follows references as it copies."""
        return copy.deepcopy(self.get(key))

    def __contains__(self, key: Key) -> bool:
        return key.parameter in self.values.get(key[:2], {})

    def __iter__(self) -> Iterator[Key]:
        return (key for key, _ in _flatten(self.values))

    def pass_on_to_subclasses(self) -> None:
        """gin loses a parent's binding where a subclass declares the parameter again."""
        classes = [each for each in names.registered() if inspect.isclass(each.wrapped)]
        selector_of = {each.wrapped: each.selector for each in classes}
        bound = list(self)
        for child in classes:
            declared = names.own_parameters(child.wrapped)
            for parent in child.wrapped.__mro__[1:]:
                for key in bound:
                    inherited = key._replace(selector=child.selector)
                    reaches = key.selector == selector_of.get(parent) and key.parameter in declared
                    if reaches and inherited not in self:
                        self.bind(inherited, self.get(key))
                        self.inherited_from[inherited] = key

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        state = {
            "_CONFIG": self.values,
            "_OPERATIVE_CONFIG": self.consumed,
            "_SINGLETONS": self._singletons,
            "_CONFIG_IS_LOCKED": False,
        }
        before = {name: getattr(gin_config, name) for name in state}
        vars(gin_config).update(state)
        _active.append(self)
        try:
            with gin.config_scope(None):
                yield
        except (DopaError, TypeError, RuntimeError) as error:
            if (explained := self._explain(error)) is not error:
                raise explained from None
            raise
        finally:
            _active.pop()
            vars(gin_config).update(before)

    def _explain(self, error: Exception) -> Exception:
        if not isinstance(error, DopaError):
            error = self._explain_recursion(error) or _explain_missing_binding(error) or error
        if not isinstance(error, DopaError):
            return error
        message = with_notices(with_origins(error.message, self.origins), self.doubts)
        return error if message == error.message else DopaError(message)

    def _explain_recursion(self, error: Exception) -> DopaError | None:
        """Whether @name() calls itself depends on scopes and callers, so only a call can tell."""
        if not isinstance(error, RecursionError):
            return None
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        callers = (x.f_locals.get("self") for x in frames if x.f_code.co_name == "__deepcopy__")
        references = [x for x in callers if isinstance(x, gin_config.ConfigurableReference)]
        for key in self if len(references) > limits.DEEPEST else ():
            if any(x is references[-1] for x in gin_config.iterate_references(self.get(key))):
                location = f"{self.locations[key]}: " if key in self.locations else ""
                return DopaError(
                    f"{location}{_label(key)} is part of a chain of references that leads back to "
                    f"itself, or is more than {limits.DEEPEST} long. End it with a plain value."
                )
        return None


_installed = Bindings()
_active: list[Bindings] = []


def import_named_module(name: str) -> None:
    """Imports a module that a config names, unless that config came from someone's policy."""
    if name in sys.modules:
        return
    if _active and not _active[-1].may_import:
        raise DopaError(f"The policy asks to import the module {name!r}.")
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the module exists, and its own import failed
        raise DopaError(
            f"There is no module {name!r}. Install it, run from the folder that holds it, "
            "or add that folder to PYTHONPATH."
        ) from None


def _label(key: Key) -> str:
    setting = f"{names.short_name(names.find(key.selector))}.{key.parameter}"
    return f"{key.scope}/{setting}".lstrip("/")


def _check_python_value(key: Key, value: Any) -> None:
    limits.check_value(_label(key), value)
    for text in (value, *limits.items_of(value)) if backslashes.names_a_path(key.parameter) else ():
        if isinstance(text, str) and backslashes.CONTROL.search(text):
            raise backslashes.read_by_python(_label(key), text)


def _flatten(table: dict[tuple[str, str], dict[str, Any]]) -> Iterator[tuple[Key, Any]]:
    for (scope, selector), values in table.items():
        for parameter, value in values.items():
            yield Key(scope, selector, parameter), value


def _explain_missing_binding(error: Exception) -> DopaError | None:
    """gin's complaint about an unbound parameter, unless it arose in the user's own code."""
    raised_in = traceback.extract_tb(error.__traceback__)[-1].name
    if raised_in not in ("gin_wrapper", "init_wrapper", "checked"):  # gin's, Flax's and dopa's
        return None
    required = re.search(
        r"Required bindings for `(.+?)` not provided in config: \['(\w+)", str(error)
    )
    missing = re.search(r"for arguments: \['(\w+)'.*?configurable '(.+?)'", str(error), re.DOTALL)
    if required:
        return DopaError(f"{required[1]}.{required[2]} has no default. Bind it.")
    if missing:
        return DopaError(
            f"{missing[2]}.{missing[1]} has no value. Bind it; or, if dopa should supply it, "
            f"write @{missing[2]} without ()."
        )
    return None
