"""A day's ordinary accidents lose nothing."""

import codecs
import json
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path
from unittest import mock

import pytest

import dopa
from dopa.checkpoint.policy_folder import read_policy
from dopa.runner import watchdog
from dopa.runner.seed_run import SeedRun
from tests.support.dopamine import extract
from tests.support.resume_cases import tensorboard_curve
from tests.support.runs import (
    at_step,
    contents,
    environment,
    gym,
    read_lines,
    results,
    small,
    train,
    train_command,
    train_until,
)
from tests.support.tiers import tiered

THREE = [*small(), "Runner.num_iterations = 3", "Checkpointer.keep_best_policy = True"]
ENDLESS = [*small(), "Runner.num_iterations = 1e6"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"), *THREE)


def train_through(accident, folder, *bindings):
    """It happens just after a checkpoint, in the second iteration."""
    advance, happened = SeedRun.advance, []

    def advance_and_meddle(run):
        line = advance(run)
        if run.experiment.training.steps >= 80 and not happened:
            run.save()
            happened.append(accident())
        return line

    with mock.patch.object(SeedRun, "advance", advance_and_meddle):
        train(folder, *bindings)
    return happened[0]


def assert_whole(run, unbroken, tmp_path):
    """It equals the unbroken one, and goes on as that does."""
    assert results(run) == results(unbroken)
    assert tensorboard_curve(run) == tensorboard_curve(unbroken)
    assert len(dopa.read_experiment(run)) == len(dopa.read_experiment(unbroken))
    longer = train(shutil.copytree(unbroken, tmp_path / "longer"), *THREE, num_iterations=4)
    assert results(train(run, *THREE, num_iterations=4)) == results(longer)


def test_a_run_follows_its_folder_and_leaves_the_old_name_alone(tmp_path, unbroken, capsys):
    run, moved = tmp_path / "run", tmp_path / "moved"

    def rename_and_reuse():
        run.rename(moved)
        return contents(shutil.copytree(unbroken, run))

    others = train_through(rename_and_reuse, run, *THREE)
    assert contents(run) == others
    assert f"The run's folder is now {moved}." in capsys.readouterr().out
    assert_whole(moved, unbroken, tmp_path)


def test_a_rename_inside_a_checkpoint(tmp_path, unbroken):
    run, moved, write = tmp_path / "run", tmp_path / "moved", Path.write_bytes
    others = {}

    def rename_and_write(path, content):
        if path.name == "progress.msgpack" and not others:
            run.rename(moved)
            others.update(contents(shutil.copytree(unbroken, run)))
        return write(path, content)

    with mock.patch.object(Path, "write_bytes", rename_and_write):
        train(run, *THREE)
    assert contents(run) == others and results(moved) == results(unbroken)


@pytest.mark.parametrize("is_replaced", tiered([False, True], quick=[True]))
def test_a_deleted_run_saves_beside_its_folder(tmp_path, unbroken, capsys, is_replaced):
    run, rescued = tmp_path / "run", tmp_path / f"run.rescued-{os.getpid()}"

    def delete():
        shutil.rmtree(run)
        return contents(shutil.copytree(unbroken, run) if is_replaced else run)

    assert train_through(delete, run, *THREE) == contents(run)
    assert capsys.readouterr().out.count(f"so it goes on in {rescued}.") == 1
    assert_whole(rescued, unbroken, tmp_path)


@pytest.mark.parametrize("pattern", tiered(["[!.]*", "checkpoints/replay"], quick=["[!.]*"]))
def test_what_is_deleted_from_a_live_run_is_written_again(tmp_path, unbroken, pattern):
    def delete():
        for path in [*(tmp_path / "run").glob(pattern)]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    train_through(delete, tmp_path / "run", *THREE)
    assert_whole(tmp_path / "run", unbroken, tmp_path)


def started(folder, *bindings, before=()):
    """A run in a process group of its own, after its first iteration."""
    process = subprocess.Popen(
        ["env", "--default-signal=HUP", *before, *train_command(folder, *ENDLESS, *bindings)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment(),
        start_new_session=True,
    )
    assert any(line.startswith("Iteration") for line in process.stdout)
    return process


@pytest.mark.exhaustive
def test_a_run_whose_folder_turns_read_only_saves_elsewhere(tmp_path):
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root writes anywhere, and setpriv is not there to stop that")
    as_a_user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    with started(tmp_path / "run", before=as_a_user * (os.geteuid() == 0)) as process:
        subprocess.run(["chmod", "-R", "a-w", tmp_path / "run"], check=True)
        process.terminate()
        said = process.stdout.read()
    rescued = tmp_path / f"run.rescued-{process.pid}"
    assert "Permission denied" in said and f"with --base_dir={rescued}" in said
    assert read_policy(rescued).weights["steps"] >= 60 and read_lines(rescued / "metrics.jsonl")
    subprocess.run(["chmod", "-R", "u+w", tmp_path / "run"], check=True)


WORKERS = "Runner.num_envs = 2", "Runner.num_workers = 2"
ACTORS = "Runner.num_actors = 1", "DQNAgent.replay_scheme = 'prioritized'"


@pytest.mark.parametrize(
    ("name", "helpers"),
    tiered([("SIGHUP", WORKERS), ("SIGUSR1", WORKERS), ("SIGHUP", ACTORS)], quick=["SIGUSR1"]),
)
def test_a_signal_to_all_its_processes_gets_a_checkpoint(tmp_path, name, helpers):
    with started(tmp_path, *helpers) as process:
        os.killpg(process.pid, getattr(signal, name))
        said = process.stdout.read()
    assert process.returncode == 128 + getattr(signal, name), said
    assert "with a checkpoint written" in said and "was lost" not in said


def test_a_closed_pipe_gets_a_checkpoint(tmp_path):
    with started(tmp_path) as process:
        process.stdout.close()
    assert process.returncode == 128 + signal.SIGPIPE
    assert read_policy(tmp_path).weights["steps"] >= 60


@pytest.mark.exhaustive
def test_under_nohup_it_goes_on(tmp_path):
    with started(tmp_path, before=["nohup"]) as process:
        process.stdout.close()
        process.send_signal(signal.SIGHUP)
        log = tmp_path / "metrics.jsonl"
        enough = log.read_text().count("\n") + 20
        while process.poll() is None and log.read_text().count("\n") < enough:
            time.sleep(0.05)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM


EDITS = {
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "a byte order mark, and no last line end": lambda text: codecs.BOM_UTF8 + text.rstrip(),
    "blank lines": lambda text: text.replace(b"\n", b"\n\n"),
    "other spacing": lambda text: text.replace(b": ", b":"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_logs_are_cut_by_records(tmp_path, unbroken, capsys, edit):
    run = train_until(at_step(80), tmp_path / "run", *THREE)
    for log in run.glob("*.jsonl"):  # with what a killed run wrote after its checkpoint
        log.write_bytes(EDITS[edit]((unbroken / log.name).read_bytes()))
    for path in *run.glob("checkpoints/sentinel*"), *run.glob("checkpoints/*/manifest.json"):
        path.write_bytes(EDITS["CRLF"](path.read_bytes()))
    assert len(dopa.read_experiment(run)) == len(dopa.read_experiment(unbroken))
    train(run, *THREE)
    assert read_lines(run / "episodes.jsonl") == read_lines(unbroken / "episodes.jsonl")
    assert results(run)["metrics"] == results(unbroken)["metrics"]
    assert "lost lines" not in capsys.readouterr().out


def test_the_logs_of_a_checkpoint_that_counts_only_bytes(tmp_path):
    extract(Path(__file__).parents[1] / "stored" / "version_1.tar.xz", tmp_path)
    log = (run := tmp_path / "rainbow") / "episodes.jsonl"
    log.write_bytes(EDITS["CRLF"](log.read_bytes()))
    dopa.configure(run / "config.gin")
    dopa.Runner(run).run_experiment()
    expected = json.loads((run / "expected.json").read_text())["returns"]
    assert [line["return"] for line in read_lines(log)] == expected


def test_a_log_that_is_no_longer_json_is_refused_and_kept(tmp_path):
    log = train_until(at_step(80), tmp_path, *THREE) / "episodes.jsonl"
    log.write_bytes(text := log.read_text().encode("utf-16"))
    with pytest.raises(dopa.DopaError, match=r"episodes\.jsonl is damaged.*UTF-8"):
        train(tmp_path, *THREE)
    assert log.read_bytes() == text


@pytest.mark.parametrize(
    ("name", "length", "ends"),
    tiered(
        [
            ("CartPole-v1", 20, [60, 120, 140, 160, 180]),
            ("CartPole-v1", 120, [60, 120, 240, 360, 480]),
            ("phys2d/CartPole-v1", 20, [60, 120, 140, 160, 180]),
        ],
        quick=["CartPole-v1"],
    ),
)
def test_iterations_take_a_changed_length_from_there_on(tmp_path, name, length, ends):
    bindings = [*small("dqn", gym(name)), "DQNAgent.update_period = 1"]
    train(tmp_path, *bindings)
    bindings.append(f"Runner.training_steps = {length}")
    train(tmp_path, *bindings, num_iterations=4, allow_config_change=True)
    train(tmp_path, *bindings, num_iterations=5)
    assert [line["env_steps"] for line in read_lines(tmp_path / "metrics.jsonl")] == ends


def test_an_iteration_that_is_already_past_its_new_length_ends(tmp_path):
    bindings = *THREE, "DQNAgent.update_period = 1"
    train_until(at_step(45), tmp_path, *bindings)
    train(tmp_path, *bindings, training_steps=10, allow_config_change=True)
    assert [line["env_steps"] for line in read_lines(tmp_path / "metrics.jsonl")] == [50, 60, 70]


def test_iterations_shorter_than_a_rollout_get_a_notice(tmp_path, capsys):
    train(tmp_path, *small("ppo"), training_steps=10)
    assert "A rollout has 32 steps" in capsys.readouterr().out


def test_a_stalled_run_says_where_it_is(tmp_path, monkeypatch):
    monkeypatch.setattr(watchdog, "_PATIENCE_SECONDS", 1.0)
    has_spoken, said = threading.Event(), []

    def notice(_, text):
        if "in stuck_in_my_code" in text:
            said.append(text)
            has_spoken.set()

    def stuck_in_my_code():
        assert has_spoken.wait(200)

    monkeypatch.setattr("dopa.metrics.console.Console.notice", notice)
    train_through(stuck_in_my_code, tmp_path, *small())
    assert re.match(r"The run has made no progress for \d+ minutes", said[0])
    assert len(read_lines(tmp_path / "metrics.jsonl")) == 2
