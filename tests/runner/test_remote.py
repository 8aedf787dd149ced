"""Runs whose --base_dir is in object storage."""

import shutil
import sys
import uuid

import pytest

import dopa
from dopa import remote
from dopa.checkpoint.policy_folder import read_policy
from dopa.checkpoint.store import CheckpointStore
from tests.support.ray_cluster import Watched
from tests.support.runs import contents, execute, results, small, train, train_command
from tests.support.s3 import S3Server

THREE = *small(), "Runner.num_iterations = 3", "Checkpointer.keep_last = 1"


@pytest.fixture(scope="module")
def _s3(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    server.start()
    yield server
    server.stop()


@pytest.fixture
def s3(_s3, monkeypatch):
    for name, value in _s3.variables.items():
        monkeypatch.setenv(name, value)
    return _s3


@pytest.fixture
def address(s3):
    return remote.locate(f"s3://bucket/{uuid.uuid4().hex}/a run [1]")


@pytest.fixture
def new_machine(tmp_path, monkeypatch):
    return lambda name=None: monkeypatch.setenv(
        "DOPA_CACHE_DIR", str(tmp_path / (name or uuid.uuid4().hex))
    )


def fetched(address, tmp_path):
    address.download(address.names(), folder := tmp_path / uuid.uuid4().hex)
    return folder


def test_a_run_goes_on_from_machine_to_machine_and_is_read_from_anywhere(
    address, new_machine, tmp_path, capsys
):
    for length, machine in enumerate(["first", "second", "first"], 1):
        new_machine(machine)
        train(str(address), *THREE, f"Runner.num_iterations = {length}")
    assert capsys.readouterr().out.count("has changed since this machine last wrote") == 1
    copy, plain = fetched(address, tmp_path), train(tmp_path / "plain", *THREE)
    assert results(copy) == results(plain)
    own = remote.working_folder(address)
    assert set(address.names()) == {
        str(path.relative_to(own)) for path in contents(own) if ".dopa.mirror" not in path.name
    }
    new_machine()
    assert dopa.load_policy(str(address)).evaluate(2) == dopa.load_policy(plain).evaluate(2)
    table = dopa.read_experiment(str(address).rpartition("/")[0])
    assert table.value.tolist() == dopa.read_experiment(plain).value.tolist()
    assert set(table.path) == {str(address)}
    shutil.make_archive(tmp_path / "policy", "zip", plain / "policy")
    (address / "p.zip").write_bytes((tmp_path / "policy.zip").read_bytes())
    assert dopa.load_policy(f"{address}/p.zip").spec.num_actions == 2
    for read in dopa.load_policy, dopa.read_experiment:
        with pytest.raises(dopa.DopaError, match=r"^s3://bucket/nothing (holds no|does not)"):
            read("s3://bucket/nothing")


def test_the_copy_has_a_whole_checkpoint_after_every_write_and_removal(
    address, tmp_path, monkeypatch
):
    """So it has one wherever a kill falls."""
    train(str(address), *THREE, "Runner.num_iterations = 1")
    copy, newest = fetched(address, tmp_path), []

    def watched(method, repeat):
        def change(self, *content):
            method(self, *content)
            path = copy / self.path.removeprefix(f"{address.path}/")
            path.parent.mkdir(parents=True, exist_ok=True)
            repeat(path, *content)
            newest.append(CheckpointStore(copy / "checkpoints").find_latest(print).number)
            assert read_policy(copy)

        return change

    monkeypatch.setattr(remote, "_AT_ONCE", 1)
    for name in "write_bytes", "unlink":
        change = watched(getattr(remote.Address, name), getattr(type(copy), name))
        monkeypatch.setattr(remote.Address, name, change)
    train(str(address), *THREE)
    assert newest == sorted(newest) and set(newest) == {0, 1} and len(newest) > 15


def test_an_outage_stops_no_training_and_loses_nothing(s3, address, tmp_path, capsys, monkeypatch):
    class Outage(dopa.Callback):
        def on_iteration(self, run, metrics):
            [s3.stop, s3.start, s3.stop][metrics["iteration"]]()
            run._run.saver.due_at = 0

    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    with pytest.raises(dopa.DopaError, match=r"The run is safe in .*: the same command uploads it"):
        train(str(address), *THREE, callbacks=[Outage()])
    output = capsys.readouterr().out
    assert output.count("The run goes on") == 2 and output.count("is up to date again") == 1
    with pytest.raises(dopa.DopaError, match="Cannot use s3://bucket"):
        train(str(address), *THREE)
    s3.start()
    train(str(address), *THREE)
    assert "has already finished" in capsys.readouterr().out
    assert results(fetched(address, tmp_path)) == results(train(tmp_path / "plain", *THREE))


def test_a_second_machine_at_the_same_address_is_found_out(address, new_machine):
    dopa.configure(gin_bindings=THREE)
    first = dopa.Runner(str(address)).iterations()
    next(first)
    new_machine()
    train(str(address), *THREE)
    names = address.names()
    with pytest.raises(dopa.DopaError, match="Train there on one machine at a time"):
        list(first)
    assert address.names() == names


def test_what_cannot_hold_a_run_is_refused_before_training(address, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (address / "metrics.jsonl").write_bytes(b"mine")
    (mistaken := tmp_path / "s3:" / "bucket" / "old").mkdir(parents=True)
    (mistaken / "run.json").touch()
    for base_dir, message in {
        str(address): "is not a dopa run, and a run would overwrite its metrics.jsonl",
        "s3://no-bucket/run": "there is no such bucket",
        "s3://bucket/old": "An earlier dopa trained this run into the local folder",
    }.items():
        with pytest.raises(dopa.DopaError, match=message):
            train(base_dir, *THREE)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(dopa.DopaError, match="your credentials"):
        train("s3://bucket/new", *THREE)
    assert "Iteration" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("base_dir", "message"),
    [
        ("ftp://host/run", "cannot train into ftp:// addresses"),
        ("hf://owner/name", "cannot train into hf:// addresses"),
        ("gs://", "needs a bucket's name"),
        ("gs://bucket/../run", "can have no"),
        ("s3://bucket/run", "needs dopa's 's3' extra"),
    ],
)
def test_an_unusable_address_is_no_folder(tmp_path, monkeypatch, base_dir, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(dopa.DopaError, match=message):
        train(base_dir, *THREE)
    assert not any(tmp_path.iterdir())


@pytest.mark.exhaustive
def test_killed_runs_of_two_seeds_resume_on_fresh_machines(address, new_machine, tmp_path):
    bindings = *THREE, "Runner.num_seeds = 2", "Runner.num_iterations = 12"
    command = train_command(address, *bindings, "Checkpointer.interval_seconds = 0.1")
    for iteration in 1, 4, 7:
        new_machine()
        with Watched(command) as run:
            run.wait_for(f"Seed 1 | Iteration {iteration}")
    new_machine()
    result = execute(command)
    assert result.returncode == 0 and "Resuming" in result.stdout, result.stdout
    copy, plain = fetched(address, tmp_path), train(tmp_path / "plain", *bindings)
    assert all(results(copy / seed) == results(plain / seed) for seed in ("seed_0", "seed_1"))
    for module, *flags in ["evaluate", f"--checkpoint={address}/seed_0"], ["report", address]:
        result = execute([sys.executable, "-m", f"dopa.{module}", *flags], tmp_path)
        assert result.returncode == 0, result.stdout


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "arguments",
    [
        ["dopa.sweep", "--seeds", 0, 1],
        ["dopa.tune", "--trials=2", "--uniform", "DQNAgent.gamma", 0, 1],
    ],
)
def test_sweeps_and_studies_live_in_object_storage(address, new_machine, arguments):
    command = [sys.executable, "-m", *arguments, f"--base_dir={address}", "--gin_bindings", *THREE]
    for done in 0, 2:
        new_machine()
        result = execute(command)
        assert result.returncode == 0 and f"of which {done} had" in result.stdout, result.stdout
    assert dopa.read_experiment(str(address)).path.nunique() == 2
