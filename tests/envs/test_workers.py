import contextlib
import copy
import multiprocessing
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import spaces

from dopa.checkpoint import plain_data
from dopa.envs.worker_batch import WorkerError
from dopa.errors import DopaError
from tests.support.environments import Counter, Faulty, Masked, Sampler
from tests.support.runs import ROOT, at_step, environment, gym, results, small, train, train_until
from tests.support.streams import batch, stream, worker_batch

EVERY_DTYPE = spaces.Dict(
    floats=spaces.Tuple([spaces.Box(0, 1, (3,), dtype) for dtype in "efd"]),
    integers=spaces.Tuple([spaces.Box(0, 99, (1, 5), dtype) for dtype in "bBhHiIlL"]),
    others=spaces.Dict(
        flags=spaces.Box(0, 1, (3,), bool),
        scalar=spaces.Box(0, 1, ()),
        choice=spaces.Discrete(3, start=-1),
        choices=spaces.MultiDiscrete([2, 3]),
        bits=spaces.MultiBinary(2),
    ),
)


@pytest.fixture(autouse=True)
def nothing_is_left():
    method = multiprocessing.get_start_method(allow_none=True)
    yield
    assert not multiprocessing.active_children()
    assert multiprocessing.get_start_method(allow_none=True) == method


def test_workers_give_the_rows_that_one_process_does():
    def create():
        return Sampler(copy.deepcopy(EVERY_DTYPE), spaces.Discrete(2))

    here, restored = batch(create, 5), batch(create, 5)
    with contextlib.closing(worker_batch(create, 5, 2)) as spread:
        for indices in None, [1, 4], None:
            expected, rows = stream(here, 9, indices), stream(spread, 9, indices)
            np.testing.assert_equal(rows, expected)
        assert [x.dtype for x in rows.observation["floats"]] == ["float16", "float32", "float32"]
        assert (spread.steps, spread.episodes()) == (here.steps, here.episodes())
        state = plain_data.unpack(plain_data.pack(spread.get_state()))
        later = stream(spread, 9)
        for envs in spread, restored:
            assert envs.set_state(state, True) == 0
            np.testing.assert_equal(stream(envs, 9), later)


def test_a_run_does_not_depend_on_its_workers_even_across_a_resume(tmp_path, capsys):
    bindings = [*small("dqn", gym("CartPole-v1")), "Runner.num_envs = 3"]
    bindings.append("eval/create_gym_environment.sutton_barto_reward = True")
    plain, spread = train(tmp_path / "plain", *bindings), tmp_path / "spread"
    train_until(at_step(70), spread, *bindings, "Runner.num_workers = 2")
    train(spread, *bindings, "Runner.num_workers = 1", "Runner.reset_ahead = True")
    assert results(spread) == results(plain)
    assert results(plain)["metrics"][0]["eval_average_return"] <= 0
    lines = [set((run / "config.gin").read_text().splitlines()) for run in (spread, plain)]
    assert lines[0] - lines[1] == {"Runner.num_workers = 1", "Runner.reset_ahead = True"}
    assert "Note" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        ("own error", WorkerError, r"(?s)Worker 0.*environments\.py.*in step.*ZeroDivisionError"),
        ("nan observation", DopaError, "In train environment 0, at step 3: The observation holds"),
        ("crash", DopaError, r"Worker 0 .*train environments 0 to 1\) was killed by SIGKILL"),
        ("hang", DopaError, r"Worker 0 .* no answer for 0.5 seconds.*worker_timeout_seconds"),
    ],
)
def test_a_workers_trouble_is_named(fault, kind, message, capfd):
    envs = worker_batch(lambda: Faulty(fault, after=2), 2, timeout=0.5)
    with contextlib.closing(envs), pytest.raises(kind, match=message):
        stream(envs, 2)
    assert ("in step" in capfd.readouterr().err) == (fault == "hang")


def test_a_creator_that_cannot_be_sent_is_refused():
    lock = threading.Lock()
    with pytest.raises(DopaError, match="create_environment_fn cannot be sent to another"):
        worker_batch(lambda: lock and Counter())


def test_a_scripts_own_definitions_reach_workers_without_jax_and_a_kill_leaves_nothing():
    command = [sys.executable, ROOT / "tests" / "support" / "workers_script.py"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment())
    try:
        assert process.stdout.readline() == "[[7.0, 8.0, 0.0], [7.0, 8.0, 0.0]] forkserver\n"
        assert "stuck" in process.stdout.readline()
        family = psutil.Process(process.pid).children(recursive=True)
        maps = Path(f"/proc/{process.pid}/maps")
        shared = [line for line in maps.read_text().splitlines() if "psm_" in line]
    finally:
        process.kill()
    process.communicate(timeout=30)  # its children hold the pipe too
    assert len(shared) == 1 and shared[0].endswith("(deleted)")
    _, alive = psutil.wait_procs(family, timeout=0.5)
    assert len(family) >= 2 and all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


@pytest.mark.parametrize("create", [Masked, lambda: gymnasium.make("CartPole-v1")])
def test_resetting_ahead_changes_no_row_and_resumes(create):
    plain, ahead, restored = (batch(create, 2, reset_ahead=each) for each in (False, True, True))
    np.testing.assert_equal(stream(ahead, 33), stream(plain, 33))
    assert restored.set_state(ahead.get_state(), True) == 0
    np.testing.assert_equal(stream(restored, 33), stream(plain, 33))


def test_an_episode_goes_on_while_the_spare_is_still_resetting():
    may_finish, resets = threading.Event(), []

    class SlowAfterTheFirst(Counter):
        def reset(self, **kwargs):
            resets.append(kwargs["seed"])
            assert len(resets) == 1 or may_finish.wait(30)
            return super().reset(**kwargs)

    with contextlib.closing(batch(SlowAfterTheFirst, reset_ahead=True)) as envs:
        assert stream(envs, 3).is_last[-1]
        may_finish.set()
        assert stream(envs, 1).is_first[-1]
    assert len(set(resets)) == 3  # this episode's, the one before, and the next


def test_what_a_creator_draws_depends_on_its_lane_alone():
    def create():
        return Counter(reward=np.random.random())

    rewards = stream(batch(create, 3, seeds_globals=True), 1).reward[1]
    with contextlib.closing(worker_batch(create, 3, 2, seeds_globals=True)) as envs:
        assert stream(envs, 1).reward[1].tolist() == rewards.tolist()
    assert len(set(rewards)) == 3


def test_a_worker_that_waited_awake_goes_to_sleep_when_no_request_comes():
    with contextlib.closing(worker_batch(Counter, 1, 1)) as envs:
        for _ in range(100):
            envs.advance(np.zeros(1, int))
        process, deadline = psutil.Process(envs._workers[0].process.pid), time.monotonic() + 30
        while process.status() != psutil.STATUS_SLEEPING:
            assert time.monotonic() < deadline
            time.sleep(0.01)
