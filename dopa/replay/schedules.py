"""Settings that are a number, or a function from the count of updates to one."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dopa.config.parameters import check
from dopa.errors import DopaError
from dopa.types import Array

# Each of the first million updates, and then ever fewer, up to the most that a run can count.
_DENSE, _SPARSE, _LAST = 2**20, 2**14, 2**31 - 2**24


def value_at(setting: Any, update: Array) -> Array:
    """The value of such a setting at the run's update of that number."""
    return setting(update) if callable(setting) else setting


def checked_range(label: str, setting: Any, hint: Any, is_rounded: bool = False) -> tuple[Any, Any]:
    """Its lowest and highest values, once it is sure that those are of the type `hint`."""
    if not callable(setting):
        return (check(label, setting, hint),) * 2
    counts = np.concatenate([np.arange(_DENSE), np.geomspace(_DENSE, _LAST, _SPARSE)])
    try:
        with jax.ensure_compile_time_eval():
            values = np.array(jax.vmap(lambda x: jnp.float32(setting(x)))(counts.astype(np.int32)))
        values = values.reshape(counts.shape)
    except (TypeError, ValueError):
        raise DopaError(
            f"{label} must be a number, or a function in jax.numpy from the count of updates to "
            "one. Write a schedule with (), as in @optax.linear_schedule()."
        ) from None
    values = values.round() if is_rounded else values
    low, high = (
        check(f"At update {int(counts[at]):,}, {label}", values[at].item(), hint)
        for at in (values.argmin(), values.argmax())
    )
    return low, high
