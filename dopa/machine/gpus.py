"""This machine's GPUs, found without JAX, which would claim them."""

import contextlib
import os
import shutil
import subprocess

# The share of a card that JAX takes. The second is deprecated, and JAX refuses both together.
MEMORY_FRACTION_NAMES = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"


def nvidia_cards() -> list[str]:
    """Their names, whether or not this process may use them."""
    cards = [line for line in _nvidia_smi("-L") if line[:1].strip()]  # not their parts
    return [card.split(" (UUID")[0].rpartition(": ")[2] for card in cards]


def visible() -> list[str]:
    """Those that it may use, as CUDA_VISIBLE_DEVICES names them."""
    if (names := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [str(number) for number in range(len(nvidia_cards()))]
    return [name for name in names.replace(" ", "").split(",") if name not in ("", "-1")]


def free_bytes(ordinal: int, kind: str) -> int | None:
    """What no process holds of CUDA's device `ordinal`. None where nvidia-smi cannot tell."""
    fields = "--query-gpu=index,uuid,name,memory.free", "--format=csv,noheader,nounits"
    rows = [line.split(", ") for line in _nvidia_smi(*fields)]
    cards = [row for row in rows if len(row) == 4 and row[2] == kind]
    if len(cards) > 1:
        # CUDA numbers the fastest kind of card first, and nvidia-smi by their slots.
        is_one_order = len(cards) == len(rows) or os.getenv("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        name = visible()[ordinal]
        cards = [
            row for row in cards if row[1].startswith(name) or (is_one_order and row[0] == name)
        ]
    return int(cards[0][3]) * 2**20 if cards and cards[0][3].isdigit() else None


def _nvidia_smi(*arguments: str) -> list[str]:
    if program := shutil.which("nvidia-smi"):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            return subprocess.check_output(
                [program, *arguments], stderr=subprocess.DEVNULL, text=True, timeout=10
            ).splitlines()
    return []
