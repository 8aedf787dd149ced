"""Characters that cannot be seen, or that look like ASCII's, as web pages put them in text."""

import unicodedata

MINUS_SIGNS = "\u2212\u2010\u2011\u2012\u2013"
_INVISIBLE_MARKS = "\u034f\u115f\u1160\u2800\u3164\ufe0e\ufe0f\uffa0"
_REVERSES_TEXT = "\u202e"  # what follows it is not shown in the order in which it is read
_TWINS = {
    "-": MINUS_SIGNS + "\u2014\u2015",
    "'": "\u2018\u2019\u201a\u201b\u2032\u00b4\u02bc\u2039\u203a",
    '"': "\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb",
    "/": "\u2044\u2215",
}
_CYRILLIC = (
    "\u0430\u0441\u0435\u0456\u0458\u043e\u0440\u0455\u0445\u0443"
    "\u0410\u0412\u0421\u0415\u041d\u0406\u041a\u041c\u041e\u0420\u0405\u0422\u0425"
)
_GREEK = "\u03bf\u0391\u0392\u0395\u0397\u0399\u039a\u039c\u039d\u039f\u03a1\u03a4\u03a7\u03a5"
_ASCII = {
    **{twin: plain for plain, twins in _TWINS.items() for twin in twins},
    **dict(zip(_CYRILLIC, "aceijopsxyABCEHIKMOPSTX", strict=True)),
    **dict(zip(_GREEK, "oABEHIKMNOPTXY", strict=True)),
}


def is_invisible(character: str) -> bool:
    return unicodedata.category(character) == "Cf" or character in _INVISIBLE_MARKS


def looks_like(character: str) -> str | None:
    """The ASCII that a reader would take it for: '' if it is invisible, None if there is none."""
    if character.isascii():
        return character
    if is_invisible(character):
        return ""
    if character.isspace():
        return " "
    if unicodedata.decomposition(character).startswith(("<super>", "<sub>")):
        return None  # a power is no further digit
    plain = _ASCII.get(character) or unicodedata.normalize("NFKC", character)
    return plain if plain.isascii() else None


def as_seen(text: str) -> str:
    return "".join(each if (plain := looks_like(each)) is None else plain for each in text)


def meaning_outside_text(character: str) -> str | None:
    """What it can only have meant outside quotes, or None if it must be typed again."""
    if character in MINUS_SIGNS:
        return "-"
    if unicodedata.category(character) == "Zs":
        return " "
    return "" if is_invisible(character) and character != _REVERSES_TEXT else None


def odd_letter(word: str) -> str | None:
    """The first that does not belong in a name or a number. A name such as größe is gin's too."""
    foreign = [each for each in word if not each.isascii()]
    is_name = word[0].isascii() and word.isidentifier()
    if is_name and any(looks_like(each) is None for each in foreign):
        return None
    return foreign[0] if foreign else None


def odd_character(text: str) -> str | None:
    """The first that makes quoted text differ from how it looks. Other scripts need theirs."""
    foreign = [each for each in text if not each.isascii()]
    if any(looks_like(each) is None for each in foreign):
        foreign = [x for x in text[0] + text[-1] if not (x.isascii() or x.isprintable())]
    return min(foreign, key=lambda each: not is_invisible(each), default=None)


def name(character: str) -> str:
    kind = "the start of a terminal's colour code" if character == "\x1b" else "a control character"
    return f"U+{ord(character):04X} {unicodedata.name(character, f'({kind})')}"


def fix(character: str) -> str:
    plain = looks_like(character)
    if plain in ("'", '"') or character == "`":
        return "Type straight quotes in its place"
    if plain == " ":
        return "Delete it, or type a plain space or a line break in its place"
    if character == "\x1b":
        return "Save the text without colours"
    if plain == "" or character.isascii():
        return "Delete it"
    return f"Type {plain} in its place" if plain else "Write it in ASCII"
