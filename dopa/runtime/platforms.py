"""Telling the CPU from an accelerator, whose programs take another form.

A loop of unknown length, or a conditional, costs the CPU nothing. On an accelerator it makes the
host wait for the condition, and the device then waits for its next kernels.
"""

from collections.abc import Callable
from typing import Any

import jax

# The Compiler sets it while it traces. JAX's caches of traces take it into account.
for_accelerator = jax.make_user_context(None)


def cpu_devices() -> list[Any]:
    """Empty where JAX_PLATFORMS leaves the CPU out."""
    try:
        return jax.devices("cpu")
    except RuntimeError:
        return []


def is_accelerator(device: Any) -> bool:
    return device not in cpu_devices()


def by_platform(*, cpu: Callable[[], Any], accelerator: Callable[[], Any]) -> Any:
    """The result of one of two forms. Outside a run both are traced, and the compiler chooses."""
    if for_accelerator.value is None:
        return jax.lax.platform_dependent(cpu=cpu, default=accelerator)
    return accelerator() if for_accelerator.value else cpu()
