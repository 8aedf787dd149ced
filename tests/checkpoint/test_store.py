import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dopa
from dopa.checkpoint import plain_data, replay_chunks
from dopa.checkpoint.policy_folder import read_policy
from dopa.checkpoint.store import CheckpointStore
from dopa.replay.ring import Ring
from tests.support.runs import (
    at_step,
    contents,
    execute,
    read_lines,
    results,
    small,
    train,
    train_command,
    train_until,
)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run with checkpoint 0 at step 70 and checkpoint 1 at its end."""
    folder = tmp_path_factory.mktemp("finished")
    return train(train_until(at_step(70), folder, *small()), *small())


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "r\u00fcn [1] 50% #?")


def flip_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-3])


@pytest.mark.parametrize("damage", [flip_byte, truncate, lambda path: path.unlink()])
def test_damage_to_any_file_of_the_newest_checkpoint_is_noticed(run, damage):
    folder = run / "checkpoints"
    targets = [path for path in (folder / "ckpt.1").rglob("*") if path.is_file()]
    targets += [folder / "sentinel_checkpoint_complete.1", *folder.glob("replay/1.*")]
    assert len(targets) >= 6
    for path in targets:
        original, notices = path.read_bytes(), []
        damage(path)
        assert CheckpointStore(folder).find_latest(notices.append).number == 0
        assert "Checkpoint 1 is unusable" in notices[0]
        path.write_bytes(original)


def test_the_one_before_is_used_and_leads_to_the_same_result(run, finished, capsys):
    flip_byte(run / "checkpoints" / "ckpt.1" / "progress.msgpack")
    assert results(train(run, *small())) == results(finished)
    assert "Using checkpoint 0" in capsys.readouterr().out


@pytest.mark.parametrize("loss", ["sentinels", "manifests", "folder"])
def test_without_a_usable_checkpoint_nothing_is_started_over(run, loss):
    for path in run.glob("checkpoints/sentinel*") if loss == "sentinels" else []:
        path.unlink()
    for path in run.glob("checkpoints/*/manifest.json") if loss == "manifests" else []:
        truncate(path)
    if loss == "folder":
        shutil.rmtree(run / "checkpoints")
    before = contents(run)
    with pytest.raises(dopa.DopaError, match="nothing was changed"):
        train(run, *small())
    assert contents(run) == before


def test_a_newer_format_is_refused_by_name(run):
    path = run / "checkpoints" / "ckpt.1" / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(dopa.DopaError, match=r"dopa-checkpoint format version 99.*Upgrade"):
        train(run, *small())


def test_a_full_disk_leaves_the_earlier_checkpoints_whole(run):
    before = contents(run / "checkpoints") | contents(run / "policy")
    script = (  # the system then fails any write beyond 5 kB, as it does when no space is left
        "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)); "
        "runpy.run_module('dopa.train', run_name='__main__')"
    )
    command = train_command(run, *small(), "Runner.num_iterations = 3", launcher=("-Bc", script))
    result = execute(command, JAX_ENABLE_COMPILATION_CACHE="false")
    assert result.returncode == 1
    assert "Iteration 2" in result.stdout and "no space left" in result.stdout
    assert "Traceback" not in result.stdout
    assert contents(run / "checkpoints") | contents(run / "policy") == before
    train(run, *small(), "Runner.num_iterations = 3")
    assert [line["iteration"] for line in read_lines(run / "metrics.jsonl")] == [0, 1, 2]


def test_no_file_is_a_pickle(finished):
    for content, _ in contents(finished).values():
        assert not (content[:1] == b"\x80" and content[-1:] == b".")
        assert b"numpy.core" not in content and b"numpy._core" not in content


def test_only_changed_chunks_are_written_and_every_kept_checkpoint_restores(tmp_path, monkeypatch):
    monkeypatch.setattr(replay_chunks, "_CHUNK_BYTES", 40)  # ten rows
    store, ring = CheckpointStore(tmp_path), Ring.empty({"x": np.zeros(1, np.int32)}, 95)
    store.begin()
    history, written = [], []
    for number, count in enumerate([25, 3, 0, 60, 14, 90, 90]):
        ring = (
            ring.write({"x": 1000 * number * (count > 0) + jnp.arange(count + 1)[:, None] + 1})
            if count
            else ring
        )
        if number == 5:
            ring = ring.write({"x": -jnp.arange(91)[:, None]})  # more than a whole turn
        with store.writing({"ring": ring, "weight": jnp.float32(number)}, None, {}):
            pass
        store.tidy(keep_last=3)
        written.append(len(list(tmp_path.glob(f"replay/{number}.*"))))
        history.append(jax.device_get(ring))
        for kept in range(max(number - 2, 0), number + 1):
            fresh = {"ring": Ring.empty({"x": np.zeros(1, np.int32)}, 95), "weight": jnp.float32(0)}
            state, _ = store.restore(store._open(kept), fresh)
            np.testing.assert_equal(jax.device_get(state["ring"]), history[kept])
            assert state["weight"] == kept
    assert written == [3, 1, 0, 7, 3, 10, 10]
    assert {path.name[0] for path in tmp_path.glob("replay/*")} <= set("03456")
    assert sorted(path.name for path in tmp_path.glob("ckpt.*")) == ["ckpt.4", "ckpt.5", "ckpt.6"]


def test_every_kth_policy_and_the_best_are_kept_across_a_resume(tmp_path):
    bindings = [*small(), "Runner.num_iterations = 7", "Runner.max_steps_per_episode = 200"]
    bindings += ["Checkpointer.keep_policy_every = 3", "Checkpointer.keep_best_policy = True"]
    train(train_until(at_step(330), tmp_path, *bindings), *bindings)
    metrics = read_lines(tmp_path / "metrics.jsonl")
    best = max(metrics, key=lambda line: line["eval_average_return"])
    kept = {
        path.name: read_policy(path).weights["steps"] for path in (tmp_path / "policies").iterdir()
    }
    assert kept == {
        "iteration_2": metrics[2]["env_steps"],
        "iteration_5": metrics[5]["env_steps"],
        "best": best["env_steps"],
    }


def test_plain_data_keeps_types_and_refuses_objects():
    data = {
        1: (np.float32(2), [b"x", None, 2**100, -(2**70)]),
        "a": np.eye(2, dtype=np.uint8),
        "t": True,
    }
    assert repr(plain_data.unpack(plain_data.pack(data))) == repr(data)
    for value in object(), np.array([object()]):
        with pytest.raises(dopa.DopaError, match="cannot hold"):
            plain_data.pack(value)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        np.arange(6.0)[::-2],
        np.broadcast_to(True, (2, 2)),
        np.zeros((2, 0)),
        np.array(1.5),
        np.array(["", "text"]),
        jnp.ones(2, jnp.bfloat16),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_arrays_read_back_however_they_lie_in_memory(array):
    stored = plain_data.unpack(plain_data.pack(array))
    np.testing.assert_array_equal(stored, np.asarray(array), strict=True)
