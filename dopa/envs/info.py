"""What is kept of an environment's `info`: for the logs, and for a replay that asks."""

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


def stored_info(info: Mapping[str, Any], blank: Mapping[str, Any] | None, numpy: Any) -> Any:
    """The entries that `blank` has, in its shapes. `numpy` may be jax.numpy."""
    if blank is None:
        return None
    for key, like in blank.items():
        if key not in info or np.shape(info[key]) != like.shape:
            raise DopaError(
                f"The replay stores info[{key!r}], which is {info.get(key, 'missing')!s:.80} here. "
                f"Give it at every step, with the shape {like.shape}."
            )
    return {key: numpy.array(info[key], like.dtype) for key, like in blank.items()}
