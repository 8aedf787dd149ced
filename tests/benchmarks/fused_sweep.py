"""Times a sweep of 32 settings of ppo_cartpole_fused, as one program and as 32 runs."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.support.runs import read_lines

GRID = {
    "optax.linear_schedule.init_value": "1e-4 3e-4 6e-4 1e-3",
    "PPOAgent.gamma": "0.95 0.97 0.98 0.99",
    "PPOAgent.entropy_coefficient": "0.0 0.01",
}


def sweep(folder, *flags):
    """The seconds from an empty compilation cache, and each run's training curve."""
    grid = [word for name, values in GRID.items() for word in ("--grid", name, *values.split())]
    command = [sys.executable, "-m", "dopa.sweep", "--gin_files=ppo_cartpole_fused.gin", *grid]
    started, variables = time.perf_counter(), os.environ | {"DOPA_CACHE_DIR": f"{folder}.cache"}
    subprocess.run([*command, f"--base_dir={folder}", *flags], check=True, env=variables)
    seconds, logs = time.perf_counter() - started, sorted(folder.rglob("metrics.jsonl"))
    return seconds, np.array([[x["train_average_return"] for x in read_lines(log)] for log in logs])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        together, curves = sweep(Path(scratch, "together"), *sys.argv[1:])
        apart, own = sweep(Path(scratch, "apart"), "--separately", *sys.argv[1:])
    print(f"Together {together:.0f} s, apart {apart:.0f} s: {together / apart:.2f} of the time.")
    print(f"Runs whose return equals their own run's, by iteration: {(curves == own).sum(0)}")
    print(f"Mean return at the end: {curves[:, -1].mean():.1f} and {own[:, -1].mean():.1f}")
