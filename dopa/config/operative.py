"""The settings that a run really used: written down, compared, and bound again."""

import ast
import contextlib
import dataclasses
import re
import tokenize
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gin import config as gin_config
from gin import config_parser
from gin.config import Configurable

from dopa.config import names, scanning
from dopa.config.bindings import Bindings, Key, import_named_module
from dopa.config.parsing import MACRO, Delegate, macro_key
from dopa.errors import DopaError
from dopa.files import DamagedFileError

_PYTHON_OBJECT = "<Python object"
_UPKEEP = (
    "num_iterations",
    "restore_environments",
    "device",
    "num_devices",
    "deterministic",
    "replay_memory",
    "num_workers",
    "worker_timeout_seconds",
    "reset_ahead",
    "cpus_per_actor",
    "callbacks",
    "loggers",
    "log_period",
    "info_keys",
)


@dataclasses.dataclass(frozen=True)
class OperativeConfig:
    """Gin text by name, such as {"dopa.DQNAgent.gamma": "0.99"}, with macros filled in."""

    bound: dict[str, str]
    defaults: dict[str, str]
    modules: list[str]

    def __post_init__(self) -> None:
        texts = [*(self.bound | self.defaults).values(), *self.modules]
        if not all(isinstance(text, str) and "\n" not in text for text in texts):
            raise ValueError("a setting is not one line of text")
        for name, text in (*self.bound.items(), *self.defaults.items()):
            if not re.fullmatch(r"(\w[\w.]*/)*\w+(\.\w+)+", name):
                raise ValueError(f"{name!r} names no setting")
            try:
                scanning.check_limits(_plain(name), text)
            except DopaError as error:
                cause = error.message.rpartition(". ")[0]  # its advice is for a gin file
                raise DamagedFileError(cause[0].lower() + cause[1:]) from None

    @classmethod
    def of(
        cls, bindings: Bindings, name_of: Callable[[Configurable], str] = names.stored_name
    ) -> "OperativeConfig":
        bound: dict[str, str] = {}
        defaults: dict[str, str] = {}
        modules = set(bindings.modules)
        for key, value, is_bound in _consumed(bindings):
            if key.selector.startswith("gin.") and key.selector != "gin.singleton":
                continue
            table = bound if is_bound else defaults
            table[_label(key, name_of)] = _render(value, bindings, name_of)
        for _, selector in bindings.consumed:
            if not names.is_built_in(configurable := names.find(selector)):
                modules.add(configurable.wrapped.__module__)
        return cls(bound, defaults, sorted(modules - {"__main__", "dopa.registry"}))

    @property
    def python_objects(self) -> list[str]:
        """The settings whose values gin cannot write down."""
        return [_plain(name) for name, text in self.bound.items() if _PYTHON_OBJECT in text]

    def value_of(self, name: str) -> str | None:
        """A setting by its name in `changes_since`, spelt alike wherever it is the same."""
        texts = {_plain(label): text for label, text in (self.defaults | self.bound).items()}
        return _spelt_alike(texts.get(name))

    def to_values(self) -> dict[str, Any]:
        """Every setting, by its name in `changes_since`."""
        texts = {_plain(label): text for label, text in (self.defaults | self.bound).items()}
        return {name: _as_value(_spelt_alike(texts[name])) for name in sorted(texts)}

    def plain_value(self, name: str) -> Any:
        """Numbers, flags and strings as such. Anything else stays gin's text."""
        return _as_value(self.value_of(name))

    def to_gin(self) -> str:
        # The comment also tells the scanner that no escape here needs the benefit of the doubt.
        lines = ["import dopa.registry  # makes dopa's names known to gin"]
        lines += [f"import {module}" for module in self.modules]
        previous_owner = None
        for name, text in sorted((self.defaults | self.bound).items()):
            owner = name.rpartition(".")[0]
            lines += [""] * (owner != previous_owner)
            lines.append(
                f"{'# ' * (_PYTHON_OBJECT in text)}{name} = {scanning.spell_plainly(text)}"
            )
            previous_owner = owner
        return "\n".join(lines) + "\n"

    def changes_since(self, earlier: "OperativeConfig") -> dict[str, tuple[str, str]]:
        """Old and new text by name. A parameter that only one version of the code has is none."""
        old, new = earlier.defaults | earlier.bound, self.defaults | self.bound
        return {
            _plain(name): (_plain(old.get(name, "(not set)")), _plain(new.get(name, "(not set)")))
            for name in sorted({*earlier.bound, *self.bound, *(old.keys() & new.keys())})
            if _literal(old.get(name)) != _literal(new.get(name))
        }

    def to_bindings(self, may_import: bool) -> Bindings:
        """What cannot be bound fails only when used: acting needs no environment's module."""
        bindings = Bindings(may_import)
        with bindings.active():
            for module in self.modules if may_import else ():
                with contextlib.suppress(DopaError):
                    import_named_module(module)
            for key, label in _find_keys(self.bound):
                names.find_parameter(names.find(key.selector), key.parameter)
                bindings.bind(key, _read(label, self.bound[label]))
            bindings.pass_on_to_subclasses()
            for key, label in _find_keys(self.defaults):  # as they were then, if they still exist
                known, _ = names.parameters(names.find(key.selector).wrapped)
                if key.parameter in known and key not in bindings:
                    bindings.bind(key, _read(label, self.defaults[label]))
        return bindings


def may_change_on_resume(name: str) -> bool:
    """Whether a setting is about the run's length, upkeep or machine, not about what it learns."""
    is_storage = name.startswith("Checkpointer.") or name.endswith("ReplayBuffer.compress")
    return is_storage or name.removeprefix("Runner.") in _UPKEEP


def used_keys(bindings: Bindings) -> set[Key]:
    return {key for key, _, is_bound in _consumed(bindings) if is_bound}


def unused_bindings(bindings: Bindings) -> list[str]:
    used = used_keys(bindings)
    return [
        (key.scope if key.selector == MACRO else _label(key, names.short_name))
        + (f" ({bindings.locations[key]})" if key in bindings.locations else "")
        + (", as an argument of Runner replaces it" if key in bindings.overridden else "")
        for key in bindings
        if key in bindings.overridden or not (key in used or key in bindings.inherited_from)
    ]


def _spelt_alike(text: str | None) -> str | None:
    if isinstance(value := _literal(text), tuple):
        return value[0] and _plain(value[0])
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _as_value(text: str | None) -> Any:
    with contextlib.suppress(ValueError, SyntaxError):
        if text and isinstance(value := ast.literal_eval(text), int | float | str):
            return value
    return text


def _consumed(bindings: Bindings) -> Iterator[tuple[Key, Any, bool]]:
    """Each value that a configurable received, under the key that it was bound with, if it was."""
    for (scope, selector), values in bindings.consumed.items():
        known, takes_any = names.parameters(names.find(selector).wrapped)
        scopes = scope.split("/")
        for parameter, value in values.items():
            if parameter not in known and not takes_any:
                continue
            candidates = (
                Key("/".join(scopes[:depth]), selector, parameter)
                for depth in range(len(scopes), -1, -1)
            )
            key = next((candidate for candidate in candidates if candidate in bindings), None)
            if key is None:
                yield Key("", selector, parameter), value, False
            else:
                yield bindings.inherited_from.get(key, key), bindings.get(key), True


def _label(key: Key, name_of: Callable[[Configurable], str]) -> str:
    return f"{key.scope}/{name_of(names.find(key.selector))}.{key.parameter}".lstrip("/")


def _plain(text: str) -> str:
    return re.sub(r"(?<![\w.])dopa\.", "", text)


def _render(value: Any, bindings: Bindings, name_of: Callable[[Configurable], str]) -> str:
    def render(item: Any) -> str:
        return _render(item, bindings, name_of)

    if macro := macro_key(value):
        return render(bindings.get(macro))
    if isinstance(value, gin_config.ConfigurableReference):
        if value.configurable.selector == "gin.constant":
            return repr(value)
        return "@" + "/".join([*value.scopes, name_of(value.configurable)]) + "()" * value.evaluate
    if configurable := names.find_registered(value):
        return f"@{name_of(configurable)}"
    if type(value) is dict:
        return "{" + ", ".join(f"{render(k)}: {render(v)}" for k, v in value.items()) + "}"
    if type(value) is list:
        return f"[{', '.join(map(render, value))}]"
    if type(value) is tuple:
        return f"({', '.join(map(render, value))}{',' * (len(value) == 1)})"
    if isinstance(value, float):
        return repr(float(value)).replace("inf", "1e999")
    if value is None or type(value) in (bool, int, str, bytes):
        return repr(value)
    return f"{_PYTHON_OBJECT} {getattr(value, '__qualname__', type(value).__qualname__)}>"


def _literal(text: str | None) -> Any:
    """Equal for two spellings such as 300 and 300.0. What is no literal comes back in a tuple."""
    try:
        value = ast.literal_eval(text or "")
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):  # all its refusals
        return (text,)
    return list(value) if isinstance(value, tuple) else value


def _find_keys(labels: Iterable[str]) -> Iterator[tuple[Key, str]]:
    """Skips those whose configurable is not defined here, and macros, which dopa stores none of."""
    for label in labels:
        scope, name, parameter = config_parser.parse_binding_key(label)
        with contextlib.suppress(DopaError):
            if (selector := _find_stored(name).selector) != MACRO:
                yield Key(scope, selector, parameter), label


def _find_stored(name: str) -> Configurable:
    """A stored name without a module is the user's, even where dopa has one like it."""
    configurable = names.find(name)
    if names.is_built_in(configurable) and name != configurable.selector:
        raise DopaError(f"{name} is not dopa's.")
    return configurable


class _StoredDelegate(Delegate):
    def configurable_reference(self, scoped_selector: str, evaluate: bool) -> Any:
        _find_stored(scoped_selector.rpartition("/")[2])
        return super().configurable_reference(scoped_selector, evaluate)


@dataclasses.dataclass
class _Unavailable:
    reason: str

    def __deepcopy__(self, memo: Any) -> Any:  # gin copies a value when it is used
        raise DopaError(self.reason)


def _read(label: str, text: str) -> Any:
    if _PYTHON_OBJECT in text:
        return _Unavailable(f"{_plain(label)} was a Python object, which a policy cannot store.")
    try:
        return config_parser.ConfigParser(text, _StoredDelegate()).parse_value()
    except (DopaError, SyntaxError, ValueError, TypeError, tokenize.TokenError):
        return _Unavailable(f"{_plain(label)} = {_plain(text)} names something not defined here.")
