import os
import signal
import sys
from unittest import mock

import pytest
from jaxlib import xla_client

import dopa
from dopa.sweeps import grid, local, running
from dopa.sweeps.job import Job
from tests.support import stand_in
from tests.support.cards import pretend_cards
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
    assert len({job.location for job in jobs}) == 8
    assert [job.location.name for job in jobs] == ["seed_1"] * 4 + ["seed_0"] * 4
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


def test_a_card_that_jax_cannot_use_holds_no_run_back(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(pretend_cards(tmp_path / "programs")), prepend=os.pathsep)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    given = []

    def launch(jobs, gpus=None):
        running.run_all(running.Launcher(tmp_path, 1, gpus, None), jobs)

    monkeypatch.setattr(local, "run", lambda _, *slots_and_gpus: [given.append(slots_and_gpus)][:0])
    jobs = plan(tmp_path, seeds=[0, 1])
    launch(jobs)
    assert given == [([([core], []) for core in sorted(os.sched_getaffinity(0))], 0)]
    assert "The runs are on the CPU, since JAX cannot see" in capsys.readouterr().out
    with pytest.raises(dopa.DopaError, match=r"--gpus_per_run is 0\.5, but JAX cannot see"):
        launch(jobs, 0.5)

    for name, value in stand_in.variables(stand_in.CPU_HIDDEN).items():
        monkeypatch.setenv(name, value)
    launch(jobs)
    assert [cards for _, cards in given[1][0]] == [["0"]] and given[1][1] == 1
    on_the_cpu = plan(tmp_path, seeds=[0, 1], bindings=["Runner.device = 'cpu'"])
    launch(on_the_cpu)
    assert given[2] == given[0]


@pytest.mark.parametrize(
    "users_own", [{}, {"XLA_CLIENT_MEM_FRACTION": ".1"}, {"XLA_PYTHON_CLIENT_MEM_FRACTION": ".1"}]
)
def test_a_share_of_a_card_is_set_in_a_way_that_jax_accepts(tmp_path, monkeypatch, users_own):
    for name in "train", "_write_output_to_log":
        monkeypatch.setattr(Job, name, lambda _: None)
    with mock.patch.dict(os.environ, users_own):
        assert Job("job", tmp_path, [], "auto").run(gpus=0.5) is None
        options = xla_client.generate_pjrt_gpu_plugin_options()
        assert users_own or "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ
    assert options["memory_fraction"] == (0.1 if users_own else 0.375)


@pytest.mark.exhaustive
def test_a_clusters_card_that_jax_cannot_use_holds_no_run_back(tmp_path, server):
    with Cluster(server, 1, gpus=1) as cluster:
        command = sweep(tmp_path, "--seeds=0", f"--ray_address={cluster.address}", bindings=small())
        result = execute(command, **cluster.variables)
    assert result.returncode == 0, result.stdout
    assert "The runs are on the CPU" in result.stdout and "and 0 GPU(s)" in result.stdout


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
