"""Running things on the stand-in for a GPU, which `jax_plugins/accel.py` adds to a new process."""

import os
import sys
from pathlib import Path

from tests.support.runs import ROOT, execute, python_path

CPU_HIDDEN = "cuda" if "cuda" in os.environ.get("JAX_PLATFORMS", "") else "accel"
CPU_PRESENT = f"{CPU_HIDDEN},cpu"


def variables(platforms):
    path = python_path(ROOT, Path(__file__).parent)
    return {"JAX_PLATFORMS": platforms, "PYTHONPATH": path, "JAX_NUM_CPU_DEVICES": "1"}


def call_on(platforms, function, *arguments, **more_variables):
    """Calls a module's function with these texts. Returns what it printed."""
    code = f"import sys, {function.__module__} as m; m.{function.__name__}(*sys.argv[1:])"
    command = [sys.executable, "-c", code, *arguments]
    result = execute(command, **variables(platforms) | more_variables)
    assert result.returncode == 0, result.stdout
    return result.stdout
