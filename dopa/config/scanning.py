"""Going through gin text before gin's parser does, for what that would misread or crash on."""

import ast
import contextlib
import re
import warnings
from typing import NamedTuple

from dopa.config import backslashes, characters, limits
from dopa.errors import DopaError

_STRING = (
    r"(?P<prefix>[rRbBuU]{0,2})(?P<quote>'''|\"\"\"|(?P<short>['\"]))"
    r"(?P<body>(?:\\[\s\S]|(?!(?P=quote))(?(short)[^\\\n]|[^\\]))*)(?P<closed>(?P=quote))?"
)
_TOKEN = re.compile(rf"(?P<comment>#.*)|(?P<string>{_STRING})|(?P<word>\w+)|\\\n|[\s\S]")
_WHOLE_NUMBER = re.compile(r"\d[\d_]*|0[xXoObB]\w+")
_ENDS_IN_BACKSLASH = re.compile(r"([^'\"\n]*(?<!\\)(?:\\\\)*\\)['\"][ \t]*(?:(#)|[,:)\]}\n]|$)")
_AFTER_A_VALUE = re.compile(r"[ \t]*(?:[,:)\]}#\r\n]|$)| +[rRbBuU]?['\"]")


class Notice(NamedTuple):
    """Of text that was read as it stands, but may not be what was meant."""

    message: str
    character: str = ""  # an error that shows this is explained by the message


class Scanner:
    """`text` is what gin should parse. It has the same lines as the original."""

    def __init__(self, original: str, source: str, is_file: bool) -> None:
        self._original, self._source, self._is_file = original, source, is_file
        self._is_old_record = is_file and _is_old_config_gin(original)
        self._setting, self._depth, self._position = "", 0, 0
        self._line, self._line_start = 1, 0
        self.notices: list[Notice] = []
        try:
            self.text = self._scan()
        except DopaError as error:
            raise DopaError(f"{self._location}: {error.message}") from None

    @property
    def _location(self) -> str:
        return f"{self._source}:{self._line}" if self._is_file else self._source

    @property
    def _subject(self) -> str:
        return self._setting or "this line"

    def _scan(self) -> str:
        statements: list[str] = []
        parts: list[str] = []
        previous = ""
        for token in _TOKEN.finditer(self._original):
            self._position = token.start()
            part = self._read(token)
            if part == "=" and not self._setting:
                self._setting = "".join(parts).strip()[:200]
            elif part == "include" and not self._setting:
                self._setting = "" if "".join(parts).strip() else part
            elif part in ("%", "@") and previous == "-":  # gin would drop the sign
                raise DopaError(f"gin cannot negate {part}name. Write the negative value itself.")
            previous = part.strip() or previous
            parts.append(part)
            if "\n" in token[0]:
                self._line += token[0].count("\n")
                self._line_start = token.start() + token[0].rindex("\n") + 1
            if part == "\n" and self._depth <= 0:
                statements.append("".join(parts))
                parts, previous, self._setting, self._depth = [], "", "", 0
        statements.append("".join(parts))
        if any(each.rstrip().endswith(":") for each in statements):
            return "".join(statements)  # only in a block does indentation mean anything
        return "".join(each.lstrip(" \t") for each in statements)

    def _read(self, token: re.Match[str]) -> str:
        text = token[0]
        if token["comment"]:
            return ""
        if token["string"]:
            return self._read_string(token)
        if token["word"]:
            return self._read_word(text)
        self._depth += (text in "([{") - (text in ")]}")
        if self._depth > limits.DEEPEST:
            raise limits.too_deep(self._subject)
        if text.isascii() and (text.isprintable() or text in ("\\\n", *"\t\n\r\f")) and text != "`":
            return text
        if (meaning := characters.meaning_outside_text(text)) is None:
            raise self._refusal(text)
        return meaning

    def _read_word(self, word: str) -> str:
        if letter := characters.odd_letter(word):
            raise self._refusal(letter)
        is_fraction = self._original[self._position - 1 : self._position] == "."
        is_long = len(word.replace("_", "")) > limits.MOST_DIGITS
        if is_long and not is_fraction and _WHOLE_NUMBER.fullmatch(word):
            raise limits.too_long(self._subject)
        return word

    def _read_string(self, token: re.Match[str]) -> str:
        prefix, quote, body = token["prefix"], token["quote"], token["body"]
        self._check_end(token)
        if not token["closed"]:
            return token[0]  # gin's parser says so
        self._check_controls(body, may_span_lines=not token["short"])
        self._check_characters(body)
        if "r" in prefix.lower():
            return token[0]
        self._check_escapes(token)
        return f"{prefix}{quote}{backslashes.double_kept(body)}{quote}"

    def _check_end(self, token: re.Match[str]) -> None:
        original, body = self._original, token["body"]
        is_whole = token["closed"] and _AFTER_A_VALUE.match(original, token.end())
        early_end = _ENDS_IN_BACKSLASH.match(original, token.start("body"), token.end() + 1)
        if early_end and (early_end[2] or not is_whole) and not self._is_old_record:
            raise DopaError(
                f"The text of {self._subject} ends in a backslash, which escapes the closing "
                f"quote. {backslashes.path_advice(early_end[1])}"
            )
        if token["closed"]:
            return
        for character in body:
            if not character.isascii() and characters.looks_like(character) in ("'", '"'):
                raise self._refusal(character)
        rest = re.match(rf"\n[^=]*?(?={token['quote']})", original[token.end() :])
        if rest and not self._is_file:
            raise backslashes.read_by_python(self._subject, body + rest[0])

    def _check_controls(self, body: str, may_span_lines: bool) -> None:
        """Python reads the escapes of a binding in a script before gin sees it."""
        body = body.replace("\n" if may_span_lines else "\\\n", " ")
        if self._is_file and not backslashes.names_a_path(self._setting):
            body = body.replace("\t", " ")
        if not backslashes.CONTROL.search(body):
            return
        typed = backslashes.as_typed(body)
        if escape := backslashes.escape_in_doubt(typed):
            if not backslashes.is_prose(self._setting, typed):
                raise backslashes.read_by_python(self._subject, body)
            self._notice_escape(escape, typed)

    def _check_characters(self, body: str) -> None:
        if "\ufffd" in body:
            raise self._refusal("\ufffd")
        if not (character := characters.odd_character(body)):
            return
        is_hidden = characters.is_invisible(character) or character in (body[0], body[-1])
        if is_hidden and not character.isprintable():
            escape = ascii(character)
            raise self._refusal(character, f" If it is meant, write {escape} in quotes of its own.")
        message = f"{self._location}: {self._describe(character)}, unless it is meant."
        self.notices.append(Notice(message, character))

    def _check_escapes(self, token: re.Match[str]) -> None:
        body = token["body"]
        if not (escape := backslashes.escape_in_doubt(body)):
            return
        if backslashes.is_prose(self._setting, body) or (
            self._is_old_record and _is_repr(token[0])
        ):
            self._notice_escape(escape, body)
            return
        raise DopaError(
            f"In the text of {self._subject}, the backslash of {escape} starts an escape, and "
            f"separates no folders. {backslashes.path_advice(body)} If an escape is meant, give it "
            "quotes of its own, as in 'one' '\\n' 'two'."
        )

    def _notice_escape(self, escape: str, body: str) -> None:
        self.notices.append(
            Notice(
                f"{self._location}: In the text of {self._subject}, the backslash of {escape} is "
                f"read as an escape. {backslashes.path_advice(body)}"
            )
        )

    def _describe(self, character: str) -> str:
        index = self._original.index(character, self._position)
        line_start = max(self._line_start, self._original.rfind("\n", self._position, index) + 1)
        before = characters.as_seen(self._original[max(line_start, index - 30) : index]).strip()
        where = f", after `{before}`," if before else ""
        return (
            f"Column {index - line_start + 1}{where} holds {characters.name(character)}. "
            f"{characters.fix(character)}"
        )

    def _refusal(self, character: str, more: str = "") -> DopaError:
        if character == "\ufffd":
            return DopaError("The file's encoding is unknown; save it as UTF-8.")
        return DopaError(f"{self._describe(character)}.{more}")


def check_limits(setting: str, text: str) -> None:
    """For a value that dopa wrote, whose characters and escapes mean what they say."""
    depth = 0
    for token in _TOKEN.finditer(text):
        depth = max(0, depth + (token[0] in "([{") - (token[0] in ")]}"))
        if depth > limits.DEEPEST:
            raise limits.too_deep(setting)
        if len(token[0]) > limits.MOST_DIGITS and _WHOLE_NUMBER.fullmatch(token[0]):
            raise limits.too_long(setting)


def spell_plainly(text: str) -> str:
    """A value that dopa wrote, such that a `Scanner` takes none of its strings for a path."""

    def spell(token: re.Match[str]) -> str:
        if not token["closed"]:
            return token[0]
        return backslashes.set_escapes_apart(token["prefix"], token["quote"], token["body"])

    return _TOKEN.sub(spell, text)


def _is_old_config_gin(text: str) -> bool:
    """Those from before `spell_plainly` have no comment on their first line."""
    marks = "\nCheckpointer.keep_last = ", "\nRunner.restore_environments = "
    return text.startswith("import dopa.registry\n") and all(mark in text for mark in marks)


def _is_repr(literal: str) -> bool:
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return repr(ast.literal_eval(literal)) == literal
    return False
