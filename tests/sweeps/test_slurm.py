"""SLURM's signals and variables. `tests.benchmarks.slurm` does the same under a real SLURM."""

import os
import signal
import sys

import gin
import pytest

import dopa
from dopa import sweep, train
from tests.support.runs import read_lines, small


@gin.configurable
class Warned(dopa.Callback):
    number = signal.SIGUSR1

    def on_iteration(self, run, metrics):
        if metrics["iteration"] == 0:
            signal.raise_signal(self.number)


BINDINGS = "--gin_bindings", *small("ppo"), "Runner.callbacks = [@Warned()]"


@pytest.fixture
def requeued(tmp_path, monkeypatch):
    (program := tmp_path / "scontrol").write_text('#!/bin/sh\necho "$@" >> "$0.log"\nexit $FAILS\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("SLURM_JOB_ID", "41")
    (log := tmp_path / "scontrol.log").touch()
    return lambda: log.read_text().splitlines()


@pytest.fixture
def command(tmp_path, monkeypatch):
    def run(module, *flags):
        monkeypatch.setattr(sys, "argv", ["", f"--base_dir={tmp_path}/runs", *flags, *BINDINGS])
        monkeypatch.setattr("gc.freeze", lambda: None)
        module.main()

    return run


@pytest.mark.parametrize(("number", "calls"), [(signal.SIGUSR1, 1), (signal.SIGTERM, 0)])
def test_a_warning_saves_and_requeues_but_a_cancellation_only_saves(
    tmp_path, monkeypatch, command, requeued, number, calls
):
    monkeypatch.setattr(Warned, "number", number)
    with pytest.raises(SystemExit, match=str(128 + number)):
        command(train, "--requeue")
    assert (tmp_path / "runs/checkpoints/sentinel_checkpoint_complete.0").exists()
    command(train, "--requeue")
    assert requeued() == ["requeue 41"] * calls
    assert [line["iteration"] for line in read_lines(tmp_path / "runs/metrics.jsonl")] == [0, 1]


def test_a_warning_during_the_start_requeues_too(monkeypatch, command, requeued):
    monkeypatch.setattr(dopa, "configure", lambda *_: signal.raise_signal(signal.SIGUSR2))
    monkeypatch.setattr("gc.disable", lambda: None)
    with pytest.raises(SystemExit, match=str(128 + signal.SIGUSR2)):
        command(train, "--requeue")
    assert requeued() == ["requeue 41"] and signal.getsignal(signal.SIGUSR2) == signal.SIG_DFL


def test_a_task_of_an_array_trains_its_own_run(tmp_path, monkeypatch, command, requeued, capsys):
    grid = "--seeds", "5", "6", "7"
    command(sweep, *grid, "--list")
    assert capsys.readouterr().out == "0 seed_5\n1 seed_6\n2 seed_7\n"
    for name, value in {"JOB_ID": "41", "TASK_ID": "1"}.items():
        monkeypatch.setenv(f"SLURM_ARRAY_{name}", value)
    monkeypatch.setenv("FAILS", "1")
    with pytest.raises(dopa.DopaError, match="did not requeue job 41_1"):
        command(sweep, *grid, "--array_task=1", "--requeue")
    for _ in range(2):
        command(sweep, *grid, "--array_task=1", "--requeue")
    assert "It has already finished" in capsys.readouterr().out and requeued() == ["requeue 41_1"]
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["seed_6"]
    with pytest.raises(dopa.DopaError, match="Submit it with --array=0-2"):
        command(sweep, *grid, "--array_task=3")


def test_requeuing_outside_a_job_is_refused(tmp_path, monkeypatch, command):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with pytest.raises(dopa.DopaError, match="needs a SLURM job"):
        command(train, "--requeue")
    assert not any(tmp_path.iterdir())
