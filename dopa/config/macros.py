"""Checking, before any %macro is filled in, that filling them in would come to an end."""

from collections.abc import Iterable
from typing import Any

from dopa.config import limits
from dopa.config.statements import Binding, Macro, Statement, at
from dopa.errors import DopaError


def definitions(statements: Iterable[Statement]) -> dict[str, Binding]:
    """By the macro's name. The last one counts, even for earlier uses."""
    bindings = (each for each in statements if isinstance(each, Binding))
    return {each.label: each for each in bindings if not each.parameter}


def check(statements: list[Statement]) -> None:
    defined = definitions(statements)
    measured: dict[str, tuple[int, int]] = {}

    def measure(value: Any, depth: int, chain: tuple[str, ...], setting: str) -> tuple[int, int]:
        """How deep the value goes, and how many items it has with its macros filled in."""
        if depth > limits.DEEPEST:
            raise limits.too_deep(setting)
        if isinstance(value, Macro) and (name := value.name) in defined:
            if name in chain:
                cycle = " -> ".join(f"%{each}" for each in (*chain[chain.index(name) :], name))
                raise DopaError(f"{value} is defined by itself ({cycle}). Give it a value.")
            if name not in measured:
                measured[name] = measure(defined[name].value, depth + 1, (*chain, name), setting)
            below = [measured[name]]
        else:
            below = [measure(item, depth + 1, chain, setting) for item in limits.items_of(value)]
        is_bracket = isinstance(value, list | tuple | dict)
        height = max((each + 1 for each, _ in below), default=int(is_bracket))
        if depth + height > limits.DEEPEST:
            raise limits.too_deep(setting)
        return height, 1 + sum(size for _, size in below)

    bindings = [each for each in statements if isinstance(each, Binding)]
    # A macro that is used once adds no more than was written, however long that is.
    written = sum(_count(each.value) for each in bindings)
    for binding in sorted(bindings, key=lambda each: not each.parameter):
        with at(binding.location):
            _, size = measure(binding.value, 0, (), binding.label)
            if size > written + limits.MOST_ITEMS_FROM_MACROS:
                raise DopaError(
                    f"The macros in {binding.label} multiply to {size:,} items, and may add "
                    f"{limits.MOST_ITEMS_FROM_MACROS:,} at most. Build so large a value in Python."
                )


def _count(value: Any) -> int:
    return 1 + sum(map(_count, limits.items_of(value)))
