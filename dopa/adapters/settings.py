"""What the adapters do alike with the name and the keywords that a config gives them."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from dopa.errors import DopaError, did_you_mean

NO_LIMIT = 2**30


def check_name(creator: str, name: str | None, known: Collection[str]) -> str:
    if name not in known:
        hint = did_you_mean(name or "", known) or f" Choose from: {', '.join(known):.300}."
        raise DopaError(f"{creator}.environment_name is {name!r}, which is unknown.{hint}")
    return str(name)


def check_keywords(creator: str, given: Mapping[str, Any], known: Collection[str]) -> None:
    for key in given.keys() - set(known):
        hint = did_you_mean(key, known) or f" It has: {', '.join(known) or 'none'}."
        raise DopaError(
            f"The environment has no parameter {key!r}.{hint} Correct or remove {creator}.{key}."
        )


def parameters_of(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind is not each.VAR_KEYWORD]


def describe(library: str, name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Its metadata. Two libraries' versions of a task do not give the same scores."""
    plain = bool | int | float | str
    protocol = {k: v if isinstance(v, plain) else type(v).__name__ for k, v in settings.items()}
    return {"name": f"{library}/{name}", "protocol": protocol}
