"""Naming the setting behind a size that cannot fit."""

import contextlib
import re
import traceback
from collections.abc import Iterator

import jax

from dopa.config.bindings import Bindings
from dopa.config.operative import OperativeConfig
from dopa.errors import DopaError, TooLargeError

_LARGEST_COUNT = 2**31 - 1
_NO_SIZE = r"(seed|_steps|_episode|_history|_iterations|_seconds|(decay|target_update)_period)$"
_OURS = "dopa", "flax", "gymnasium", "jax", "jaxlib", "numpy", "optax"
_MOST_NAMED = 3


@contextlib.contextmanager
def naming_the_setting(bindings: Bindings) -> Iterator[None]:
    """Where no setting is to blame, an error keeps its traceback."""
    try:
        yield
    except TooLargeError as error:
        fitting = [
            (size, text)
            for size, text, is_size in _numbers(bindings)
            if is_size and "capacity" not in text and any(side % size == 0 for side in error.shape)
        ]
        raise DopaError(f"{error.message}{_largest(fitting)}") from None
    except (OverflowError, TypeError, ValueError) as error:  # the last two, for shapes past 2**63
        limit = _LARGEST_COUNT if isinstance(error, OverflowError) else _LARGEST_COUNT**2
        huge = [
            (size, text)
            for size, text, _ in _numbers(bindings)
            if size > limit and not re.match(r"\S*seed =", text)
        ]
        if not huge or _is_users_own(error):
            raise
        raise DopaError(
            f"A size or a count of steps can be {_LARGEST_COUNT:,} at most.{_largest(huge)}"
        ) from None
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        is_memory = isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)
        if not is_memory or _is_users_own(error):
            raise
        sizes = [(size, text) for size, text, is_size in _numbers(bindings) if is_size]
        said = str(error).partition("\n")[0]
        raise DopaError(f"The memory ran out ({said:.150}).{_largest(sizes)}") from None


def _is_users_own(error: Exception) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals.get("__name__", "").partition(".")[0] not in _OURS


def _numbers(bindings: Bindings) -> Iterator[tuple[int, str, bool]]:
    """Each whole number above 1 in a binding, that binding, and whether it may size an array."""
    for label, text in OperativeConfig.of(bindings).bound.items():
        name = label.replace("dopa.", "")
        if re.fullmatch(r"[\d\s.,e+()\[\]]+", text):
            for number in map(float, re.findall(r"\d[\d.e+]*", text)):
                if number > 1 and number.is_integer():
                    yield int(number), f"{name} = {text:.60}", not re.search(_NO_SIZE, name)


def _largest(candidates: list[tuple[int, str]]) -> str:
    """Those within a factor of 100 of the largest."""
    ranked = sorted(candidates, reverse=True)
    named = [*dict.fromkeys(text for size, text in ranked if 100 * size >= ranked[0][0])]
    return f" Lower {', or '.join(named[:_MOST_NAMED])}." if named else ""
