"""What JAX sees. Run as a program, it prints that as JSON."""

import json
import os
import re
import subprocess
import sys
from typing import Any, NamedTuple

from dopa.errors import DopaError
from dopa.machine import installation

SHARING_THE_CARD = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_PATIENCE_SECONDS = 120


class Sight(NamedTuple):
    devices: str
    num_devices: int
    is_accelerator: bool
    has_cpu: bool
    free_bytes: list[tuple[int, str]]  # and of what; each accelerator's, then the host's
    complaint: str  # of a plugin that did not start

    @property
    def why_no_accelerator(self) -> str:
        said = f"\nJAX says: {self.complaint}" if self.complaint else ""
        card = installation.accelerator()
        sight = f"cannot see this machine's {card}" if card else "sees no GPU"
        return f"JAX {sight}. {installation.remedy()}{said}"


def look() -> Sight:
    try:
        result = subprocess.run(
            [sys.executable, "-m", __name__],
            capture_output=True,
            text=True,
            errors="replace",
            env=os.environ | SHARING_THE_CARD,
            timeout=_PATIENCE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise DopaError(
            f"JAX did not start in {_PATIENCE_SECONDS} seconds. See whether nvidia-smi answers; if "
            "not, restart the machine."
        ) from None
    # JAX logs a plugin's exception and goes on.
    complaint = " ".join(re.findall(r"(?m)^[\w.]+Error: .*", result.stderr)[-1:])
    if result.returncode:
        raise DopaError(
            f"JAX cannot be used: {complaint or f'its process ended with {result.returncode}'}\n"
            f"Install a matching set: {installation.repair_command()}"
        )
    answer = json.loads(result.stdout.splitlines()[-1])
    if isinstance(answer, str):
        raise DopaError(answer + (f"\nJAX says: {complaint}" if complaint else ""))
    return Sight(**answer, complaint=complaint)


def why_no_accelerator() -> str | None:
    sight = look()
    return None if sight.is_accelerator else sight.why_no_accelerator


def _look_here() -> dict[str, Any] | str:
    from dopa.runtime import devices, memory
    from dopa.runtime.platforms import cpu_devices, is_accelerator

    try:
        found = devices.default_devices()
    except DopaError as error:
        return error.message
    cards = [device for device in found if device.platform != "cpu"]
    return {
        "devices": devices.describe(found),
        "num_devices": len(found),
        "is_accelerator": is_accelerator(found[0]),
        "has_cpu": bool(cpu_devices()),
        "free_bytes": [*map(memory.free_bytes, cards), memory.free_host_bytes()],
    }


if __name__ == "__main__":
    print(json.dumps(_look_here()))
