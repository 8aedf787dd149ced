"""The real clients: W&B's offline, and MLflow's with a local store."""

import json
import shutil
import struct
import sys
import threading

import pytest

import dopa
from dopa.trackers import tracker
from tests.metrics.test_fine_curves import measured
from tests.support.runs import at_step, read_lines, results, small, train, train_and_copy

_BLOCK, _HEADER = 32768, 7


@pytest.fixture(autouse=True)
def nowhere_but_here(tmp_path, monkeypatch, server):
    for name in "CACHE", "CONFIG", "DATA":
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    monkeypatch.setenv("WANDB_BASE_URL", server.address)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.address)
    yield
    if wandb := sys.modules.get("wandb"):
        wandb.teardown()


def wandb_records(path):
    """An offline run's file is a LevelDB log of protocol buffers."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, pieces = path.read_bytes(), _HEADER, b""
    while at + _HEADER <= len(content):
        length, kind = struct.unpack_from("<HB", content, at + 4)
        pieces += content[at + _HEADER : (at := at + _HEADER + length)]
        if kind in (1, 4):  # whole, or the last piece
            yield Record.FromString(pieces)
            pieces = b""
        at += -at % _BLOCK if -at % _BLOCK < _HEADER else 0


def as_dict(items):
    return {x.key or ".".join(x.nested_key): json.loads(x.value_json) for x in items}


def killed_and_resumed(folder, *bindings):
    """The tracker has had two iterations, of which the checkpoint knows only the first."""
    bindings = *measured("dqn"), "Runner.log_period = 25", *bindings
    train_and_copy(at_step(70), folder, earlier := folder.with_name("earlier"), *bindings)
    shutil.rmtree(folder / "checkpoints")
    (earlier / "checkpoints").rename(folder / "checkpoints")
    train(folder, *bindings, "Runner.num_iterations = 3")
    return (read_lines(folder / f"{name}.jsonl") for name in ("metrics", "fine_metrics"))


def test_wandb_gets_the_config_and_each_line_once_in_one_run(tmp_path, capsys):
    bindings = "Runner.callbacks = [@WandbLogger()]", "WandbLogger.mode = 'offline'"
    lines, fine = killed_and_resumed(tmp_path / "run", *bindings)
    assert "wandb" not in capsys.readouterr().out.replace(str(tmp_path), "")
    paths = sorted(
        tmp_path.glob("run/wandb/offline-run-*/*.wandb"), key=lambda x: x.stat().st_mtime
    )
    records = [record for path in paths for record in wandb_records(path)]
    starts = [record.run for record in records if record.HasField("run")]
    assert len(paths) == 2 and len({start.run_id for start in starts}) == 1
    config = as_dict(starts[-1].config.update)
    assert (config["Runner.num_iterations"], config["DQNAgent.gamma"]) == (3, 0.99)
    rows = [as_dict(record.history.item) for record in records if record.HasField("history")]
    assert [row["_step"] for row in rows] == list(range(len(lines) + len(fine)))
    for name, log in ("sum", lines), ("fine/sum", fine):
        sent = [(row["env_steps"], row[name]) for row in rows if name in row]
        assert sent == [(line["env_steps"], line["sum"]) for line in log]
    assert rows[-1]["histogram.values"] == lines[-1]["histogram"]["counts"]


def test_mlflow_gets_the_config_and_each_line_once_in_one_run(tmp_path):
    import mlflow

    store = f"sqlite:///{tmp_path}/mlflow.db"
    bindings = "Runner.callbacks = [@MLflowLogger()]", f"MLflowLogger.tracking_uri = {store!r}"
    lines, fine = killed_and_resumed(tmp_path / "run", *bindings)
    client = mlflow.MlflowClient(store)
    (run,) = client.search_runs(client.get_experiment_by_name("dopa").experiment_id)
    assert run.info.status == "FINISHED" and run.info.run_name.endswith("CartPole-v1, seed 0")
    assert run.data.params["DQNAgent.gamma"] == "0.99"
    assert [x["Runner.num_iterations"] for x in (run.data.params, run.data.tags)] == ["2", "3"]
    for name, log in ("sum", lines), ("fine/sum", fine):
        sent = sorted((x.step, x.value) for x in client.get_metric_history(run.info.run_id, name))
        assert sent == [(line["env_steps"], line["sum"]) for line in log]

    seeds = *small(), *bindings, "Runner.num_seeds = 2", "MLflowLogger.experiment = 'seeds'"
    train(tmp_path / "seeds", *seeds)
    runs = client.search_runs(client.get_experiment_by_name("seeds").experiment_id)
    assert sorted(each.data.params["Runner.seed"] for each in runs) == ["0", "1"]


def test_trackers_that_fail_give_one_notice_each_and_change_nothing(tmp_path, capsys):
    train(tmp_path / "failing", *small(), "Runner.callbacks = [@WandbLogger(), @MLflowLogger()]")
    output = capsys.readouterr().out
    for name in "wandb", "mlflow":
        assert output.count(f"{name} failed, and training goes on") == 1
        assert f"{name} may lack the run's last lines" in output
    assert "Run `wandb login`" in output
    assert results(tmp_path / "failing") == results(train(tmp_path / "plain", *small()))
    assert set(dopa.read_experiment(tmp_path).agent) == {"DQNAgent"}


def test_lines_wait_out_an_outage_and_a_hung_tracker_holds_nothing_up(tmp_path, monkeypatch):
    class Unreliable(tracker.Tracker):
        name, id = "unreliable", "1"

        def __init__(self, trouble):
            super().__init__()
            self.trouble, self.got = trouble, []

        def connect(self, run, earlier_id):
            return self

        def send(self, points):
            self.trouble()
            self.got += [point.env_steps for point in points]

        def close(self, outcome):
            self.got.append(outcome)

    monkeypatch.setattr(tracker, "_CLOSING_SECONDS", 1)
    train(tmp_path, *small(), callbacks=[hung := Unreliable(threading.Event().wait)])
    failures = iter([0])
    flaky = Unreliable(lambda: 1 / next(failures, 1))
    train(tmp_path, *small(), "Runner.num_iterations = 3", callbacks=[flaky])
    assert (hung.got, flaky.got) == ([], [61, 120, 180, "finished"])


def test_a_missing_client_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(dopa.DopaError, match="WandbLogger needs dopa's 'wandb' extra"):
        train(tmp_path, *small(), "Runner.callbacks = [@WandbLogger()]")
