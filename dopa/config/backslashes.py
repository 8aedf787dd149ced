r"""Telling a Windows path in quotes, such as 'runs\test', from text with Python's escapes."""

import re

from dopa.errors import DopaError

_VALID = r"[abfnrtv]|[0-7]{1,3}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00[0-9a-fA-F]{6}|N\{[\w -]+\}"
_ESCAPE = re.compile(
    rf"\\(?:(?P<harmless>[\\'\"\n])|(?P<valid>{_VALID})|(?P<broken>[xuUN])|(?P<kept>.))"
)
_PATH_SETTING = re.compile(
    r"(path|dir|directory|folder|file|file_?name|root|policy|checkpoint|dataset|demonstration"
    r"|^include)s?$",
    re.IGNORECASE,
)
_PATH_SHAPE = re.compile(r"^([A-Za-z]:|\.\.?|~|%\w+%)[\\/]|\\\w[^\\]*\.[A-Za-z]\w{1,4}$")
_NOT_A_FOLDER = re.compile(r"\\([nrt](?![a-z0-9_.-])|u00|N\{|x1b\[)")
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_LETTERS = dict(zip("\a\b\f\n\r\t\v", "abfnrtv", strict=True))


def names_a_path(setting: str) -> bool:
    return bool(_PATH_SETTING.search(setting))


def escape_in_doubt(body: str) -> str | None:
    """The first backslash in a string's source that may separate folders, and would be lost."""
    escapes = list(_ESCAPE.finditer(body))
    if body.startswith("\\\\") and any(each["kept"] for each in escapes):
        return "\\\\"  # \\server\share
    lost = [each for each in escapes if each["valid"] or each["broken"]]
    stands_alone = not re.search(r"[\w.~]", _ESCAPE.sub("", body))
    if not lost or (stands_alone and not any(each["broken"] or each["kept"] for each in escapes)):
        return None
    return lost[0][0]


def is_prose(setting: str, body: str) -> bool:
    """Whether escapes are far likelier meant than folders, as in a message of two lines."""
    escapes = [each for each in _ESCAPE.finditer(body) if not each["harmless"]]
    if names_a_path(setting) or _PATH_SHAPE.search(body):
        return False
    return all(
        each["valid"]
        and (
            _NOT_A_FOLDER.match(body, each.start()) or (" " in body and each["valid"][0] in "nrtu")
        )
        for each in escapes
    )


def double_kept(body: str) -> str:
    r"""Python keeps the backslash of 'D:\data', but warns of it."""
    return _ESCAPE.sub(lambda each: "\\" * bool(each["kept"]) + each[0], body)


def set_escapes_apart(prefix: str, quote: str, body: str) -> str:
    r"""A spelling that is never in doubt: 'a\tb' as 'a' '\t' 'b', which gin joins again."""
    split = _ESCAPE.sub(lambda each: f"\0{each[0]}\0" if each["valid"] else each[0], body)
    split = re.sub(r"(?<=\\')(?=\s*#)", "\0", split.replace("\0\0", ""))  # or it seems to end there
    parts = [part for part in split.split("\0") if part] or [""]
    return " ".join(f"{prefix}{quote}{part}{quote}" for part in parts)


def as_typed(text: str) -> str:
    """Text whose escapes Python has already read, with its backslashes put back."""
    return CONTROL.sub(lambda each: "\\" + _LETTERS.get(each[0], f"x{ord(each[0]):02x}"), text)


def path_advice(path: str) -> str:
    path = re.sub(r"(?<=.)\\\\", r"\\", path)[:200].rstrip("\\")
    forward = path.replace("\\", "/")
    return f"For a Windows path, write '{forward}' or r'{path}'."


def read_by_python(setting: str, text: str) -> DopaError:
    typed = as_typed(text)
    found = next(CONTROL.finditer(text))[0]
    forward = typed[:200].replace("\\", "/")
    return DopaError(
        f"The text of {setting} holds the control character U+{ord(found):04X}, which is what "
        f"Python makes of the backslash in {as_typed(found)}. For a Windows path, write "
        f"'{forward}', or put r before the Python string."
    )
