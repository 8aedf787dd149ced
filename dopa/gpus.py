"""This machine's GPUs, found without JAX, which would claim them."""

import contextlib
import os
import shutil
import subprocess


def nvidia_cards() -> list[str]:
    """Their names, whether or not this process may use them."""
    if program := shutil.which("nvidia-smi"):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            listing = subprocess.check_output(
                [program, "-L"], stderr=subprocess.DEVNULL, text=True, timeout=10
            )
            cards = [line for line in listing.splitlines() if line[:1].strip()]  # not their parts
            return [card.split(" (UUID")[0].rpartition(": ")[2] for card in cards]
    return []


def visible() -> list[str]:
    """Those that it may use, as CUDA_VISIBLE_DEVICES names them."""
    if (names := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [str(number) for number in range(len(nvidia_cards()))]
    return [name for name in names.replace(" ", "").split(",") if name not in ("", "-1")]
