import os
import signal
import sys

import pytest

import dopa
from dopa.sweeps import grid, local
from tests.support.ray_cluster import Cluster, Watched, is_alive, wait_until
from tests.support.runs import contents, execute, gym, read_lines, small, toy

USERS_MODULE = """
import gymnasium

from tests.support.environments import Counter

gymnasium.register("Mine-v0", Counter)
"""


def sweep(folder, *arguments, bindings):
    command = [sys.executable, "-m", "dopa.sweep", f"--base_dir={folder}", *arguments]
    return [*command, "--gin_bindings", *bindings]


def plan(folder, axes=(), games=(), seeds=(), files=("dqn.gin",), bindings=()):
    return grid.plan(folder, files, bindings, axes, games, seeds)


def test_every_combination_has_its_own_folder_and_settings(tmp_path):
    axes = [["DQNAgent.gamma", "0.5", "0.9"], ["QNetwork.hidden_units", "[8, 8]"]]
    jobs = plan(tmp_path, axes, ["Pong", "ALE/Qbert-v5"], [1, 0])
    assert len({job.folder for job in jobs}) == 8
    assert [job.folder.name for job in jobs] == ["seed_1"] * 4 + ["seed_0"] * 4
    assert jobs[0].name.startswith("DQNAgent.gamma=0.5/QNetwork.hidden_units=_8,_8_")
    assert [each.value for each in jobs[-1].config[-4:]] == [0.9, [8, 8], "ALE/Qbert-v5", 0]
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("text", ["..", "../../x", "a/b", "$(x) `y`", "-rf", "é" * 300, ""])
def test_a_value_stays_inside_one_folder_name(text):
    name = grid._folder(text)
    assert name.replace("_", "").isalnum() and name.isascii() and len(name) < 100
    assert name != grid._folder(text + "/")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "nothing to sweep"),
        ({"axes": [["DQNAgent.gama", "0.5"]]}, "Did you mean 'gamma'"),
        ({"axes": [["DQNAgent.gamma=0.5,0.9"]]}, "spaces between them"),
        ({"axes": [["Runner.num_envs", "1", "0"]]}, "num_envs=0: Runner.num_envs must be"),
        ({"axes": [["Runner.seed", "1"]], "seeds": [2]}, "Runner.seed twice"),
        ({"seeds": [2, 2]}, "seed_2 twice"),
        ({"games": ["Pong", "Pnog"]}, "Pnog"),
        ({"games": ["Pong"], "bindings": toy("Counter")}, "with --grid"),
        ({"games": ["nowhere:Mine-v0"], "bindings": gym("x")}, "no module 'nowhere'"),
    ],
)
def test_mistakes_show_before_any_run(tmp_path, arguments, message):
    with pytest.raises(dopa.DopaError, match=message):
        plan(tmp_path, **arguments)


def test_cores_and_gpus_are_shared_out(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    monkeypatch.setattr("psutil.Process.cpu_affinity", lambda _: list(range(7)))
    assert local.find_slots(3, 0) == [([0, 1, 2], []), ([3, 4, 5], [])]
    assert local.find_slots(2, 2) == [([0, 1], ["4", "7"])]
    assert [gpus for _, gpus in local.find_slots(1, 0.5)] == [["4"], ["7"], ["4"], ["7"]]
    with pytest.raises(dopa.DopaError, match="--gpus_per_run asks for 3, but this machine has 2"):
        local.find_slots(1, 3)


def test_a_failed_run_stops_no_other_and_is_all_that_runs_again(tmp_path):
    bindings = small("dqn", toy("Faulty", fault="own error"))
    bindings += ["DQNAgent.min_replay_history = 300", "Runner.evaluation_steps = 0"]
    command = sweep(tmp_path, "--grid", "Faulty.after", "1", "999", bindings=bindings)
    result = execute(command)
    assert result.returncode == 1
    assert "Faulty.after=1 failed: ZeroDivisionError" in result.stdout, result.stdout
    assert "Traceback" in (tmp_path / "Faulty.after=1" / "train.log").read_text()
    assert dopa.read_experiment(tmp_path).value.tolist() == [3, 3]
    jobs = plan(tmp_path, [["Faulty.after", "1", "999"]], files=(), bindings=bindings)
    assert [job.is_finished for job in jobs] == [False, True]
    longer = [*bindings, "Runner.num_iterations = 3"]
    assert not plan(tmp_path, [["Faulty.after", "999"]], files=(), bindings=longer)[0].is_finished


def has_trained(folder):
    log = folder / "train.log"
    return lambda: log.exists() and "Iteration 1" in log.read_text()


@pytest.mark.exhaustive
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_runs_stop_with_their_sweep_and_go_on_with_the_next(tmp_path, ending):
    bindings = [*small(), "Runner.training_steps = 1000", "Runner.num_iterations = 12"]
    cores = f"--cpus_per_run={len(os.sched_getaffinity(0))}"
    command = sweep(tmp_path, "--seeds", "0", "1", cores, bindings=bindings)
    with Watched(command) as first:
        wait_until(has_trained(tmp_path / "seed_0"))
        family = first.family()
        first.process.send_signal(ending)
        wait_until(lambda: not any(map(is_alive, family)))
    assert "with a checkpoint written" in (tmp_path / "seed_0" / "train.log").read_text()
    assert not (tmp_path / "seed_1").exists()
    assert execute(command).returncode == 0
    assert "Resuming" in (tmp_path / "seed_0" / "train.log").read_text()
    before = contents(tmp_path)
    assert "of which 2 had finished" in execute(command).stdout
    assert contents(tmp_path) == before
    report = execute([sys.executable, "-m", "dopa.report", tmp_path], tmp_path)
    assert report.returncode == 0 and (tmp_path / "report" / "report.html").exists()


@pytest.mark.exhaustive
def test_on_a_cluster_a_lost_nodes_run_goes_on_elsewhere(tmp_path, server):
    (tmp_path / "mine.py").write_text(USERS_MODULE)
    bindings = [*small(), "Runner.training_steps = 1000", "Runner.num_iterations = 30"]
    bindings += ["Checkpointer.interval_seconds = 1"]
    arguments = "--seeds", "0", "1", "--games", "mine:Mine-v0"
    with Cluster(server, 1, 1) as cluster:
        command = sweep("runs", *arguments, f"--ray_address={cluster.address}", bindings=bindings)

        def count(text):
            return sum(log.read_text().count(text) for log in tmp_path.rglob("train.log"))

        with Watched(command, tmp_path, **cluster.variables) as first:
            wait_until(lambda: count("Iteration 1:") == 2)
            first.process.send_signal(signal.SIGINT)
            assert first.finish() == 130 and count("with a checkpoint written") == 2, first.output
        with Watched(command, tmp_path, **cluster.variables) as second:
            wait_until(lambda: count("Resuming") == 2)
            (tmp_path / "mine.py").unlink()
            cluster.lose_last_node()
            assert second.finish() == 0, second.output
    assert count("Resuming") == 3
    assert [len(read_lines(path)) for path in tmp_path.rglob("metrics.jsonl")] == [30, 30]
