"""The exceptions for mistakes that the user can put right."""

import difflib
import importlib.util
from collections.abc import Iterable


class DopaError(Exception):
    """Bad input. The message names the cause and the fix; commands print it without a traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message  # gin appends its call stack to str(error), but not to this


class StateLostError(DopaError):
    """Another process died while its part of a checkpoint was being read or written."""


class TooLargeError(DopaError):
    """An array does not fit in memory. The Runner adds the settings that its shape points to."""

    def __init__(self, message: str, shape: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.shape = shape


def did_you_mean(name: str, candidates: Iterable[str]) -> str:
    """A sentence with the nearest candidates, led by a space, or '' if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in candidates}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=3, cutoff=0.6)
    if not nearest:
        return ""
    return f" Did you mean {' or '.join(repr(by_lower_case[match]) for match in nearest)}?"


def missing_extra(what: str, extra: str, requirement: str) -> DopaError:
    return DopaError(
        f"{what} needs dopa's '{extra}' extra, which is not installed. "
        f'Install it with: pip install "{requirement}"'
    )


def require_extra(module: str, what: str, extra: str, requirement: str) -> None:
    """It does not import the module, which may take seconds."""
    if not importlib.util.find_spec(module):
        raise missing_extra(what, extra, requirement)
