"""`Runner.num_workers = 'auto'`, and the advice to a run whose device waits."""

import json

import pytest

import dopa
from dopa.machine import cores
from dopa.runtime import platforms
from dopa.trainers import idle_device
from dopa.trainers.idle_device import IdleWatch
from tests.accelerators.test_stand_in import KINDS
from tests.support.runs import assembled, results, small, train
from tests.support.tiers import tiered

AUTO = "Runner.num_workers = 'auto'"


@pytest.mark.parametrize(
    ("num_envs", "usable", "workers"),
    [(32, 16, 16), (32, 15, 11), (128, 16, 16), (8, 64, 8), (3, 2, 2), (1, 16, 0), (32, 1, 0)],
)
def test_the_automatic_number(monkeypatch, num_envs, usable, workers):
    monkeypatch.setattr(cores, "usable", lambda: usable)
    assert cores.workers_for(num_envs) == workers


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/pod", {"pod/cpu.max": "max 100000", "cpu.max": "250000 100000"}, 3),
        ("4:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, 2),
        ("4:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 64),
    ],
)
def test_a_containers_ration_of_cores_counts(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(cores, "allowed", lambda: range(64))
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cores.usable(tmp_path, tmp_path / "cgroup") == expected


@pytest.mark.exhaustive
def test_automatic_workers_change_no_result(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cores, "usable", lambda: 2)
    bindings = *small(), "Runner.num_envs = 3"
    run = train(tmp_path / "auto", *bindings, AUTO)
    assert "Workers: 2" in capsys.readouterr().out
    assert json.loads((run / "run.json").read_text())["num_workers"] == 2
    assert results(run) == results(train(tmp_path / "none", *bindings))
    with pytest.raises(dopa.DopaError, match="at least 0, or 'auto', not 'all'"):
        train(tmp_path / "all", *bindings, "Runner.num_workers = 'all'")


@pytest.mark.parametrize("kind", ["vector", "fused", "Ape-X", "plain Python", "self-play"])
def test_it_is_none_where_there_can_be_none(kind, monkeypatch):
    monkeypatch.setattr(cores, "usable", lambda: 2)
    bindings = KINDS.get(kind, ["include 'dqn_tictactoe.gin'"])
    with assembled(*bindings, AUTO, *["Runner.num_envs = 3"] * (kind != "plain Python")) as run:
        assert run.num_workers == 0


@pytest.mark.parametrize(
    ("num_envs", "acting", "stepping", "updates", "said"),
    [
        (1, [0.01], 0.03, 5, ["The device waits for the environment 80% of the time. Fix."]),
        (8, [0.01], 0.03, 5, ["The device waits for the environments 60% of the time. Fix."]),
        (1, [0.01], 0.03, 0, []),  # a warm-up
        (1, [0.01, 0.2], 0.03, 5, []),  # actions queue behind updates
    ],
)
def test_the_share_of_waiting(num_envs, acting, stepping, updates, said):
    notices = []
    watch = IdleWatch(num_envs, "Fix.", notices.append)
    for seconds in acting * 500:
        watch.count(acting=seconds, stepping=stepping, learning=0.01, updates=lambda: updates)
    assert notices == said


@pytest.mark.parametrize(
    ("is_accelerator", "num_envs", "advice"),
    tiered(
        [(True, 1, "Runner.num_envs = 32"), (True, 2, "bind Runner.num_workers"), (False, 1, None)],
        quick=[2],
    ),
)
def test_a_run_says_once_what_to_bind(
    tmp_path, monkeypatch, capsys, is_accelerator, num_envs, advice
):
    monkeypatch.setattr(platforms, "is_accelerator", lambda _: is_accelerator)
    monkeypatch.setattr(cores, "usable", lambda: 2)
    monkeypatch.setattr(idle_device, "_PERIOD_SECONDS", 0.2)
    slow = ["import tests.support.slow", "Runner.create_environment_fn = @Sleeper"]
    bindings = *small("dqn", slow), "Sleeper.seconds = 0.02", "Runner.evaluation_steps = 0"
    train(tmp_path, *bindings, f"Runner.num_envs = {num_envs}")
    notices = [line for line in capsys.readouterr().out.splitlines() if "device waits" in line]
    assert [advice in line for line in notices] == [True] * is_accelerator
