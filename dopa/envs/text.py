"""Text in observations, as rows of numbers that need no vocabulary."""

import functools
import re
import zlib
from typing import Any

import numpy as np
from gymnasium import spaces

from dopa.errors import DopaError
from dopa.types import Words

MAX_WORDS = 64
_WORD = re.compile(r"\w+|\S")


def with_text_as_words(space: Any, max_words: int) -> spaces.Space:
    """The space as agents see it. Text is any space of strings, such as MiniGrid's missions."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, with_text_as_words(x, max_words)) for key, x in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(with_text_as_words(part, max_words) for part in space)
    if isinstance(space, Words) or (space.dtype is not None and space.dtype.kind == "U"):
        return Words(min(max_words, getattr(space, "max_length", 0) or max_words))
    return space


@functools.lru_cache(4096)
def number_words(text: str, length: int) -> np.ndarray:
    """Each word or punctuation mark becomes a hash of it, which is never the padding's 0."""
    words = _WORD.findall(text)
    if len(words) > length:
        raise DopaError(
            f"The text {text!r:.80} has {len(words)} words and marks, and there is room for "
            f"{length}. Raise Runner.max_words, and train anew."
        )
    numbers = np.zeros(length, np.int32)
    numbers[: len(words)] = [zlib.crc32(w.encode(errors="replace")) >> 1 or 1 for w in words]
    numbers.flags.writeable = False
    return numbers
