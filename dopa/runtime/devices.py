"""Choosing the device, and noticing an accelerator that JAX does not see."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from dopa.errors import DopaError
from dopa.machine import installation
from dopa.runtime.platforms import cpu_devices, is_accelerator


def choose(wanted: str, count: int, notice: Callable[[str], None]) -> list[Any]:
    found = default_devices()
    if wanted == "cpu":
        found = require_cpu("Runner.device = 'cpu'")
    elif wanted == "gpu" and found[0].platform != "gpu":
        card = installation.accelerator()
        sight = f"cannot see this machine's {card}" if card and "GPU" in card else "sees no GPU"
        raise DopaError(f"Runner.device is 'gpu', but JAX {sight}. {installation.remedy()}")
    elif not is_accelerator(found[0]) and (card := installation.accelerator()):
        notice(
            f"JAX cannot see this machine's {card}, so the run is on the CPU. "
            f"{installation.remedy()}"
        )
    if count > len(found):
        raise DopaError(
            f"Runner.num_devices is {count}, but JAX sees {len(found)} x {found[0].platform}. "
            "Lower it."
        )
    if count < len(found) and is_accelerator(found[0]):
        notice(f"Using {count} of {len(found)} devices. To use more, raise Runner.num_devices.")
    return found[:count]


def default_devices() -> list[Any]:
    try:
        return jax.devices()
    except (AssertionError, RuntimeError) as error:  # the first, where CUDA finds no card at all
        platforms = jax.config.values["jax_platforms"]
        asked = f" with JAX_PLATFORMS={platforms}" if platforms else ""
        reason = str(error).rstrip(".") or "it finds no card"
        raise DopaError(f"JAX cannot start{asked}: {reason}.\n{installation.remedy()}") from None


def require_cpu(feature: str) -> list[Any]:
    if not (found := cpu_devices()):
        raise DopaError(f"{feature} needs {hidden_cpu()}")
    return found


def hidden_cpu() -> str:
    platforms = jax.config.values["jax_platforms"]
    return (
        f"JAX's CPU platform, which JAX_PLATFORMS={platforms} hides. Set JAX_PLATFORMS="
        f"{platforms},cpu; Runner.device = 'gpu' still forbids a run on the CPU."
    )


def describe(devices: Sequence[Any]) -> str:
    first, count = devices[0], f"{len(devices)} x " * (len(devices) > 1)
    return count + (f"{first.platform} ({first.device_kind})" if is_accelerator(first) else "cpu")
