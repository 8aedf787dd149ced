"""Checks this machine for dopa: versions, devices, memory, the device's arithmetic, and speed.

Run it on a new machine, and put what it prints in a bug report.
"""

import contextlib
import os
import platform
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from dopa.command import create_parser, run_command
from dopa.diagnosis.sight import Sight, look
from dopa.errors import DopaError
from dopa.machine import cores, gpus, installation

_FULL_RUN_STEPS = 50_000_000
_TIMED_SECONDS, _PATIENCE_SECONDS = 4, 300
_SMALL_REPLAY = "ReplayBuffer.max_capacity = 10_000", "DQNAgent.min_replay_history = 32"
_ONE_UPDATE = *_SMALL_REPLAY, "DQNAgent.update_period = 32", "Runner.training_steps = 32"


def main() -> None:
    parser = create_parser("doctor", __doc__)
    parser.add_argument(
        "--skip_training", action="store_true", help="check only versions, devices and memory"
    )
    flags, problems = parser.parse_args(), 0
    for problem in _examine(flags.skip_training):
        _say("Problem", problem)
        problems += 1
    if problems:
        sys.exit(f"Found {problems} problem{'s' * (problems > 1)}.")
    print("All is well.")


def _examine(skip_training: bool) -> Iterator[str]:
    """Prints what it finds, and yields the problems."""
    _say("Machine", f"{platform.platform()}, {cores.usable()} usable core(s)")
    versions = ", ".join(" ".join(each) for each in installation.versions().items())
    mismatches = installation.mismatches()
    _say("Versions", f"{versions}. They {'do not match' if mismatches else 'match'}.")
    yield from mismatches
    try:
        sight = look()
        yield from _devices(sight)
        for free, where in sight.free_bytes:
            _say("Memory", f"{free / 1e9:,.1f} GB of {where} is free.")
        if not skip_training:
            yield from _train(sight.is_accelerator)
    except DopaError as error:
        yield error.message


def _devices(sight: Sight) -> Iterator[str]:
    _say("Devices", sight.devices)
    cards, named = len(gpus.nvidia_cards()), os.environ.get("CUDA_VISIBLE_DEVICES")
    if not sight.has_cpu:
        _say("", "JAX_PLATFORMS hides the CPU, which a replay in the host's memory would need.")
    if not sight.is_accelerator and installation.accelerator():
        yield sight.why_no_accelerator
    elif not sight.is_accelerator:
        _say("", "This machine shows no GPU or TPU. If it has one, install its driver.")
    elif sight.num_devices < cards and named is not None:
        _say("", f"Of {cards} cards, CUDA_VISIBLE_DEVICES={named} hides the others.")
    elif sight.num_devices < cards:
        yield f"JAX sees {sight.num_devices} of {cards} cards. Check the others in nvidia-smi."


def _train(is_accelerator: bool) -> Iterator[str]:
    from dopa.diagnosis import trial  # imports JAX, which is now known to work

    deadline = time.monotonic() + _PATIENCE_SECONDS
    gin_file, steps = ("dqn_gpu.gin", 128) if is_accelerator else ("dqn.gin", 32)
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        endless = f"Runner.training_steps = {steps}", "Runner.num_iterations = 1_000_000"
        bindings = *_SMALL_REPLAY, *endless, "Runner.evaluation_steps = 0"
        # It compiles while the update is checked, and is timed afterwards.
        timed = cleanup.enter_context(trial.Trial(folder / "speed", gin_file, bindings, deadline))
        if is_accelerator:
            one_update = "dqn.gin", "DQNAgent", _ONE_UPDATE, deadline
            with (
                trial.update_trial(folder / "device", *one_update) as on_device,
                trial.update_trial(folder / "cpu", *one_update, JAX_PLATFORMS="cpu") as on_cpu,
            ):
                difference = trial.update_difference(on_device, on_cpu)
            _say("Update", f"DQN's differs from the CPU's by {difference:.1e} of its length.")
            if not difference <= trial.UPDATE_TOLERANCE:
                yield (
                    "The device computes wrongly, so do not trust a run on it. Update its driver, "
                    "unset XLA_FLAGS and LD_LIBRARY_PATH, or try another version of JAX."
                )
        else:
            _say("Update", "The device is the CPU, so there is no other to compare.")
        speed = timed.steps_per_second(_TIMED_SECONDS)
    hours = _FULL_RUN_STEPS / speed / 3600
    _say(
        "Speed",
        f"{gin_file} takes {speed:,.0f} steps/s on Pong. A full run's {_FULL_RUN_STEPS:,} would "
        f"take {f'{hours:.1f} hours' if hours < 48 else f'{hours / 24:.1f} days'}, without "
        "evaluation.",
    )


def _say(topic: str, text: str) -> None:
    print((topic and f"{topic}:").ljust(10) + text.replace("\n", "\n" + " " * 10), flush=True)


if __name__ == "__main__":
    run_command(main)
