"""Reading gin files and command-line bindings into statements, before any name is looked up."""

import contextlib
import dataclasses
import itertools
import os
import re
import tokenize
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gin import config_parser

from dopa.config import characters, limits, sources
from dopa.config.scanning import Notice, Scanner
from dopa.errors import DopaError

# What is left of `name='text'` once a shell has removed the quotes.
_UNQUOTED = re.compile(r"\s*[\w./]+\s*=[^\s'\"`@%(\[{][^'\"\n]*(\n\w[^'\"=]*)?")
_NUMBER_LIKE = re.compile(r"[\d\s.,_e*/+\u00d7\u00b2\u00b3\u00b9\u2070-\u207b-]+")
_KEYWORDS = {"true": "True", "false": "False", "none": "None", "null": "None"}


@dataclasses.dataclass(frozen=True)
class Reference:
    name: str  # with its scopes
    evaluate: bool = False

    def __repr__(self) -> str:
        return f"@{self.name}{'()' * self.evaluate}"


@dataclasses.dataclass(frozen=True)
class Macro:
    name: str

    def __repr__(self) -> str:
        return f"%{self.name}"


class Binding(NamedTuple):
    scope: str
    name: str
    parameter: str  # '' where a macro is defined
    value: Any
    location: str
    file: Path | None = None

    @property
    def label(self) -> str:
        return f"{self.scope}/{self.name}.{self.parameter}".strip("/.")


class Import(NamedTuple):
    module: str
    location: str
    file: Path | None = None


Statement = Binding | Import | Notice


def read(files: Iterable[str | os.PathLike[str]], lines: Iterable[str]) -> list[Statement]:
    """The files' statements and then the lines', with each include replaced by its file's."""
    statements: list[Statement] = []
    includes = itertools.count(1)
    for path in sources.find_files(files):
        statements += _read_text(sources.read_text(path), str(path), (path,), includes)
    for line in lines:
        source = f"--gin_bindings={_printable(line)}"
        with at(source):
            quoted = _restore_quotes(line)
        statements += _read_text(quoted, source, (), includes)
    return statements


def replace_names(value: Any, replace: Callable[[Reference | Macro], Any]) -> Any:
    if isinstance(value, Reference | Macro):
        return replace(value)
    if isinstance(value, dict):
        return dict(replace_names(item, replace) for item in value.items())
    if isinstance(value, list | tuple):
        return type(value)(replace_names(item, replace) for item in value)
    return value


@contextlib.contextmanager
def at(location: str) -> Iterator[None]:
    try:
        yield
    except DopaError as error:
        raise DopaError(f"{location}: {error.message}") from None


class _Unresolved(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        return Reference(scoped_configurable_name, evaluate)

    def macro(self, macro_name: str) -> Macro:
        return Macro(macro_name)


def _read_text(
    text: str, source: str, files: tuple[Path, ...], includes: Iterator[int]
) -> Iterator[Statement]:
    path = files[-1] if files else None
    scanner = Scanner(text, source, is_file=bool(files))
    yield from scanner.notices
    if files and not text.strip():
        yield Notice(f"{source} is empty, so it sets nothing.")
    for statement in _parse(scanner.text, source, numbered=bool(files)):
        location = f"{source}:{statement.location.line_num}" if files else source
        if isinstance(statement, config_parser.BindingStatement):
            scope, name, parameter, value, _ = statement
            yield Binding(scope, name, parameter, value, location, path)
        elif isinstance(statement, config_parser.ImportStatement):
            yield Import(statement.module, location, path)
        elif isinstance(statement, config_parser.IncludeStatement):
            with at(location):
                included = sources.find_file(statement.filename, path)
                _check_include(included, files, next(includes))
                content = sources.read_text(included)
            yield from _read_text(content, str(included), (*files, included), includes)


def _check_include(included: Path, files: tuple[Path, ...], number: int) -> None:
    if included in files:
        cycle = [*files[files.index(included) :], included]
        raise DopaError(
            f"Include cycle: {' -> '.join(each.name for each in cycle)}. "
            "Remove one of these includes."
        )
    if len(files) > limits.DEEPEST:
        raise DopaError(
            f"The include of {included.name} is nested more than {limits.DEEPEST} deep, which is "
            f"the limit. Include the files side by side, from {files[0].name}."
        )
    if number > limits.MOST_INCLUDES:
        raise DopaError(
            f"This config has more than {limits.MOST_INCLUDES:,} includes, which is the limit. "
            "Include each file once."
        )


def _parse(text: str, source: str, numbered: bool) -> Iterator[Any]:
    parser = None
    try:
        parser = config_parser.ConfigParser(text + "\n", _Unresolved())
        yield from parser
    except (SyntaxError, ValueError, TypeError, tokenize.TokenError) as error:
        lines = text.split("\n")
        number = getattr(error, "lineno", None) or (parser.current_token.start[0] if parser else 1)
        number = min(number, len(lines))
        location = f"{source}:{number}" if numbered else source
        reason = str(error.args[0] if error.args else getattr(error, "msg", "")).split("\n")[0]
        reason = "This value is no literal" if reason.startswith("malformed node") else reason
        raise DopaError(
            f"{location}: {reason.rstrip('.')}.\n    {lines[number - 1].strip()[:200]}\n"
            "A binding reads Name.parameter = value, where the value is a Python literal "
            "(text in straight quotes, closed brackets, no arithmetic), @Name or %macro."
        ) from None


def _printable(line: str) -> str:
    shown = "".join(
        each if each.isprintable() else ascii(each)[1:-1] for each in line[:300].strip()
    )
    return shown + "..." * (len(line) > 300)


def _restore_quotes(line: str) -> str:
    """Decides by how the line looks, and leaves its odd characters for the scanner."""
    key, _, value = line.partition("=")
    padding = "".join(x for x in set(value) if x.isspace() or characters.is_invisible(x))
    value = value.strip(padding)
    seen = characters.as_seen(value)
    # A curly apostrophe within a folder's name is no quote.
    match = _UNQUOTED.fullmatch(f"{characters.as_seen(key)}={seen[:1]}{value[1:]}")
    if not match or _NUMBER_LIKE.fullmatch(seen):
        return line  # a mistyped number is not text
    with contextlib.suppress(SyntaxError, ValueError, tokenize.TokenError):
        list(config_parser.ConfigParser(f"value = {seen}\n", _Unresolved()))
        return line
    if seen.lower() in _KEYWORDS:  # as text, 'false' would count as true
        raise DopaError(f"Write {_KEYWORDS[seen.lower()]}, not {value}.")
    return "{}='{}'".format(key, value.replace("\\", "\\\\"))
