"""How large a config may be. Beyond this, reading it would exhaust Python's stack or never end."""

from collections.abc import Iterable
from typing import Any

from dopa.errors import DopaError

DEEPEST = 50  # of brackets and macros together, and of includes
MOST_DIGITS = 309  # as many as the largest float has
MOST_INCLUDES = 1_000
MOST_ITEMS_FROM_MACROS = 100_000


def too_deep(setting: str) -> DopaError:
    return DopaError(
        f"The value of {setting} is nested more than {DEEPEST} deep, which is the limit for "
        "brackets and macros together. Flatten it."
    )


def too_long(setting: str) -> DopaError:
    return DopaError(
        f"The value of {setting} has a number of more than {MOST_DIGITS} digits, which is the "
        "limit. Write a smaller one."
    )


def items_of(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    return value if isinstance(value, list | tuple) else ()


def check_value(setting: str, value: Any) -> None:
    """For a value that was made in Python, and so has no text to check."""
    level, too_large = [value], 10**MOST_DIGITS
    for _ in range(DEEPEST + 1):
        if any(isinstance(each, int) and abs(each) >= too_large for each in level):
            raise too_long(setting)
        level = list({id(item): item for each in level for item in items_of(each)}.values())
    if level:
        raise too_deep(setting)
