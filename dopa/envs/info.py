"""What an environment's `info` says of an episode, at its last step."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dopa.errors import DopaError

ALWAYS_LOGGED = "is_success", "success"


def read_info(info: Mapping[str, Any], asked: tuple[str, ...]) -> dict[str, Any]:
    """The entries to log. Their values may be NumPy's, or traced by JAX."""
    found = {}
    for key in *asked, *ALWAYS_LOGGED:
        if (value := info.get(key)) is None:
            continue
        array = np.float64(value) if isinstance(value, int | float) else value
        if getattr(array, "size", 0) == 1 and array.dtype.kind in "biuf":
            found[key] = array.reshape(()).astype(float)
        elif key in asked:
            raise DopaError(
                f"info[{key!r}] is {value!r:.80}. Make it one number, or take it out of "
                "Runner.info_keys."
            )
    return found
