import re

import pytest

import dopa
from dopa.runtime import memory
from tests.support.environments import Counter
from tests.support.runs import at_step, contents, small, toy, train, train_until
from tests.support.tiers import tiered


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan observation", "train environment 0, at step 30: The observation holds NaN"),
        ("infinite reward", "train environment 0, at step 30: The reward is inf"),
        ("shape", r"at step 30: The observation has shape \(2,\), not \(1,\)"),
        ("huge reward", r"agent's loss became NaN or infinite at step \d\d;"),
    ],
)
def test_bad_numbers_stop_the_run_and_reach_no_checkpoint(tmp_path, fault, message):
    bindings = small("dqn", toy("Faulty", fault=fault))
    train_until(at_step(3), tmp_path, *bindings)  # between episodes, so the fault comes 30 later
    saved = contents(tmp_path / "checkpoints") | contents(tmp_path / "policy")
    with pytest.raises(dopa.DopaError, match=message.replace("30", "33")):
        train(tmp_path, *bindings)
    assert contents(tmp_path / "checkpoints") | contents(tmp_path / "policy") == saved


@pytest.mark.parametrize("agent", tiered(["sac", "ppo"], quick=["ppo"]))
def test_a_diverged_agent_is_named_before_its_action_reaches_the_environment(tmp_path, agent):
    bindings = small(agent, toy("Faulty", fault="huge reward", continuous=True))
    with pytest.raises(dopa.DopaError, match=r"critic_loss.* became NaN or infinite at step"):
        train(tmp_path, *bindings)
    assert not (tmp_path / "policy").exists()


def test_a_replay_that_cannot_fit_is_refused_with_a_capacity_that_does(tmp_path):
    dopa.configure("dqn.gin", "ReplayBuffer.max_capacity = 1e9")
    with pytest.raises(dopa.DopaError, match=r"needs 7,070\.00 GB") as refusal:
        dopa.Runner(tmp_path).run_experiment()
    free, capacity = re.search(
        r"but ([\d.]+) GB.*max_capacity = (\d+)", str(refusal.value)
    ).groups()
    assert 0.3 * float(free) < int(capacity) * 7070 / 1e9 < float(free)


@pytest.mark.parametrize(
    ("membership", "folder", "limit_file", "usage"),
    [
        ("0::/job/step", "job", "memory.max", "anon 100\nfile 700"),
        ("0::/", "", "memory.max", "anon 100"),
        ("5:cpu:/x\n4:memory:/job", "memory/job", "memory.limit_in_bytes", "total_rss 100"),
    ],
)
def test_a_containers_limit_counts(tmp_path, membership, folder, limit_file, usage):
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / folder / "step").mkdir(parents=True)
    (tmp_path / folder / "step" / "memory.max").write_text("max\n")
    (tmp_path / folder / limit_file).write_text("1000\n")
    (tmp_path / folder / "memory.stat").write_text(usage)
    assert memory.free_container_bytes(tmp_path, tmp_path / "cgroup") == 900


@pytest.mark.parametrize(
    "name", ["metrics.jsonl", "run.json", "policy/notes.txt", "checkpoints/ckpt.3"]
)
def test_someone_elses_files_are_never_overwritten(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    before = contents(tmp_path)
    with pytest.raises(dopa.DopaError, match=r"(?i)nothing was changed"):
        train(tmp_path, *small())
    assert contents(tmp_path) == before


def test_unrelated_files_stay_through_a_run_and_its_clean_ups(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    train_until(at_step(9), tmp_path, *small())
    names = (
        "checkpoints/ckpt.0.backup",
        "checkpoints/replay/notes.zst",
        "policy/weights.npz",
        "tensorboard/x",
    )
    for name in names:
        (tmp_path / name).write_text("mine")
    train(tmp_path, *small(), "Checkpointer.keep_last = 1")
    assert not (tmp_path / "checkpoints" / "ckpt.0").exists()
    assert all((tmp_path / name).read_text() == "mine" for name in (*names, "thesis.tex"))


def test_a_state_that_cannot_be_saved_is_refused_before_training(tmp_path):
    class Opaque(Counter):
        def get_state(self):
            return object()

        def set_state(self, state):
            pass

    with pytest.raises(dopa.DopaError, match="cannot hold the object"):
        train(tmp_path, *small(), create_environment_fn=Opaque)
    assert not (tmp_path / "episodes.jsonl").exists()
