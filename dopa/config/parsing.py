"""Turning statements into `Bindings`: looking up their names, with errors that say where."""

import inspect
import re
import sys
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gin import config as gin_config

from dopa.config import names, sources
from dopa.config.bindings import Bindings, Key, import_named_module
from dopa.config.scanning import Notice
from dopa.config.statements import Binding, Import, Macro, Reference, Statement, at, replace_names
from dopa.errors import DopaError, did_you_mean

MACRO = "gin.macro"


def bind_all(statements: Iterable[Statement]) -> Bindings:
    """Later statements override earlier ones."""
    bindings = Bindings()
    with bindings.active():
        for statement in statements:
            if isinstance(statement, Notice):
                continue
            with at(statement.location):
                if isinstance(statement, Import):
                    _import(bindings, statement.module, statement.file)
                else:
                    bindings.bind(*_resolve(statement), statement.location)
    _check_macros(bindings)
    return bindings


class Delegate(gin_config.ParserDelegate):
    """Resolves each @name by dopa's rules."""

    def __init__(self, prefer_built_in: bool = False) -> None:
        super().__init__()
        self.prefer_built_in = prefer_built_in

    def configurable_reference(self, scoped_selector: str, evaluate: bool) -> Any:
        *scopes, name = scoped_selector.split("/")
        selector = names.find(name, self.prefer_built_in).selector
        return gin_config.ConfigurableReference("/".join([*scopes, selector]), evaluate)

    def look_up(self, name: Reference | Macro) -> Any:
        if isinstance(name, Reference):
            return self.configurable_reference(name.name, name.evaluate)
        try:
            return self.macro(name.name)
        except ValueError as error:  # several constants end in this name
            raise DopaError(str(error)) from None


def macro_key(value: Any) -> Key | None:
    """The binding that `value` stands for, if it is a %macro."""
    if isinstance(value, gin_config.ConfigurableReference) and value.configurable.selector == MACRO:
        return Key("/".join(value.scopes), MACRO, "value")
    return None


def _resolve(binding: Binding) -> tuple[Key, Any]:
    scope, name, parameter_name, value, location, file = binding
    is_shipped = file is not None and file.parent == sources.SHIPPED
    value = replace_names(value, Delegate(is_shipped).look_up)
    if not parameter_name:
        return Key(f"{scope}/{name}" if scope else name, MACRO, "value"), value
    configurable = names.find(name, is_shipped)
    parameter = names.find_parameter(configurable, parameter_name)
    if isinstance(value, float) and value.is_integer() and _wants_integer(parameter):
        value = int(value)
    if type(value) is int and 2**31 <= value < 2**63 and configurable.selector.startswith("optax."):
        value = float(value)  # a long schedule: JAX takes no such integer
    was_unquoted = isinstance(value, str) and not file and not re.search("['\"]", location)
    if was_unquoted and parameter and isinstance(parameter.default, int | float):
        raise DopaError(
            f"{name}.{parameter_name} takes a value like {parameter.default}, not text."
        )
    return Key(scope, configurable.selector, parameter_name), value


def _wants_integer(parameter: inspect.Parameter | None) -> bool:
    if parameter is None:
        return False
    if parameter.annotation is parameter.empty:
        return type(parameter.default) is int
    hint = parameter.annotation
    words = set(re.findall(r"\w+", hint if isinstance(hint, str) else repr(hint)))
    return "int" in words and "float" not in words and typing.get_origin(hint) is not tuple


def _import(bindings: Bindings, module: str, config_file: Path | None) -> None:
    if module.startswith("__gin__"):
        raise DopaError(
            "dopa does not support gin's dynamic registration. Remove this line, and decorate "
            "your classes and functions with @gin.configurable."
        )
    if config_file and config_file.parent != sources.SHIPPED:
        folder = str(config_file.parent)  # a module may lie beside its config
        sys.path += [] if folder in sys.path else [folder]
    import_named_module(module)
    bindings.modules.append(module)


def _check_macros(bindings: Bindings) -> None:
    defined = {key.scope: key for key in bindings if key.selector == MACRO}
    referenced = set()
    for key in bindings:
        for macro in filter(None, map(macro_key, gin_config.iterate_references(bindings.get(key)))):
            referenced.add(macro.scope)
            if macro not in bindings:
                hint = did_you_mean(macro.scope, defined) or f" Add: {macro.scope} = ..."
                location = bindings.locations.get(key, key.selector)
                raise DopaError(f"{location}: %{macro.scope} is not defined.{hint}")
    for name in defined.keys() - referenced:  # `gamma = 0.9` parses, as a macro that does nothing
        owners = [
            f"{names.short_name(each)}.{name}"
            for each in names.registered()
            if each.module == "dopa"
            and name in names.bindable_parameters(each)[0]
            and name in names.own_parameters(each.wrapped)
        ]
        if owners:
            raise DopaError(
                f"{bindings.locations[defined[name]]}: {name!r} needs the name of what it "
                f"configures. Write {' or '.join(sorted(owners))}."
            )
