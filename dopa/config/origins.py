"""Leading an error about a setting back to the lines of the config that gave its value."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from dopa.config.scanning import Notice
from dopa.config.statements import Binding, Reference

# Advice that suits dopa's own configs. A translated one would become another experiment.
_LEAVE_UNBOUND = re.compile(r"Leave (?:the |\w+\.)(\w+) unbound\.")
_OR_REMOVE = re.compile(r"(?<=Correct) or remove")
_ALWAYS_SETTINGS = "vmin", "vmax", "gamma", "optimizer", "network", "encoder"


class Origin(NamedTuple):
    """One of dopa's settings in a translated config, and a line that it was made from."""

    owner: str
    parameter: str
    value: Any
    location: str
    line: Binding | None  # None for one of Dopamine's defaults

    def describe(self) -> str:
        setting = f"{self.owner}.{self.parameter}"
        if self.line is None:
            return f"{self.location}: Dopamine's default gives {setting} = {self.value!r:.80}"
        gives = "" if self.line.label.endswith(setting) else f" gives {setting}"
        return f"{self.location}: {self.line.label} = {self.line.value!r:.80}{gives}"


def with_origins(message: str, origins: list[Origin]) -> str:
    found = _by_name(message, origins) or _by_value(message, origins)
    if not found or any(f"{each.location}: " in message for each in found):
        return message
    found.sort(key=lambda each: each.line is None)
    translated = {each.parameter for each in origins if each.line is None or not _is_kept(each)}
    message = _LEAVE_UNBOUND.sub(
        lambda advice: "Correct this in the config:" if advice[1] in translated else advice[0],
        _OR_REMOVE.sub("", message),
    )
    lines = dict.fromkeys(f"\n    {each.describe()}" for each in found)
    return f"{found[0].location}: {message}{''.join(lines)}"


def with_notices(message: str, notices: Iterable[Notice]) -> str:
    """An error may show text that looks right, and differs by a character that was noticed."""
    for text, character in notices:
        is_shown = character and (character in message or repr(character)[1:-1] in message)
        message += f"\n{text}" if is_shown and text not in message else ""
    return message


def _is_kept(origin: Origin) -> bool:
    return bool(origin.line and origin.line.label.endswith(f"{origin.owner}.{origin.parameter}"))


def _by_name(message: str, origins: list[Origin]) -> list[Origin]:
    found = []
    for owner, word in re.findall(r"(?:(\w+)\.(?=\w+\b(?!\.\w)))?(\w+)", message):
        word = "screen_size" if word == "pixels" else word
        namesakes = [each for each in origins if each.parameter == word]
        exact = [each for each in namesakes if each.owner.rpartition(".")[2] == owner]
        if owner:  # a subclass's name may stand for its parent's
            kind = re.sub(r".*(?=[A-Z][a-z])", "", owner)
            found += exact or [each for each in namesakes if each.owner.endswith(kind)]
        else:  # a word such as seed or order is not always a setting
            is_named = "_" in word or word in _ALWAYS_SETTINGS
            found += [each for each in namesakes if is_named or each.owner in message]
    return found


def _by_value(message: str, origins: list[Origin]) -> list[Origin]:
    def is_shown(value: Any) -> bool:
        text = value.name.rpartition(".")[2] if isinstance(value, Reference) else value
        if not isinstance(text, str):
            return False
        unquoted = text.strip() and re.search(rf"(?<![\w/]){re.escape(text)}(?![\w/])", message)
        return repr(text) in message or bool(unquoted)

    return [each for each in origins if is_shown(each.value)]
