"""Choosing the device, and noticing a GPU that JAX does not see."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from dopa import gpus
from dopa.errors import DopaError

_INSTALL = 'pip install -U "jax[cuda12]"'


def choose(wanted: str, count: int, notice: Callable[[str], None]) -> list[Any]:
    platform = _first_device(wanted, notice).platform
    found = jax.devices(platform)
    if count > len(found):
        raise DopaError(
            f"Runner.num_devices is {count}, but JAX sees {len(found)} x {platform}. Lower it."
        )
    if count < len(found) and platform != "cpu":
        notice(f"Using {count} of {len(found)} devices. To use more, raise Runner.num_devices.")
    return found[:count]


def describe(devices: Sequence[Any]) -> str:
    first, count = devices[0], f"{len(devices)} x " * (len(devices) > 1)
    return count + ("cpu" if first.platform == "cpu" else f"{first.platform} ({first.device_kind})")


def _first_device(wanted: str, notice: Callable[[str], None]) -> Any:
    if wanted == "cpu":
        return jax.devices("cpu")[0]
    device = jax.devices()[0]
    if device.platform == "gpu" or (device.platform != "cpu" and wanted == "auto"):
        return device
    gpu = _nvidia_gpu()
    if wanted == "gpu":
        found = f"cannot see this machine's {gpu}" if gpu else "sees no GPU"
        raise DopaError(f"Runner.device is 'gpu', but JAX {found}. {_remedy()}")
    if gpu:
        notice(f"JAX cannot see this machine's {gpu}, so the run is on the CPU. {_remedy()}")
    return device


def _nvidia_gpu() -> str | None:
    if cards := gpus.nvidia_cards():
        return f"GPU ({cards[0]})"
    return "NVIDIA GPU" if any(Path("/proc/driver/nvidia/gpus").glob("*")) else None


def _remedy() -> str:
    if os.name == "nt":
        return f"JAX uses CUDA on Windows only inside WSL2. There, run: {_INSTALL}"
    hiding = [
        f"{name}={os.environ[name]}"
        for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES")
        if name in os.environ
    ]
    also = f"\nAlso check {' and '.join(hiding)} in your environment." if hiding else ""
    return f"Install JAX's CUDA build: {_INSTALL}{also}"
