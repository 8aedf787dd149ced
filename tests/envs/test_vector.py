import functools

import ale_py
import gin
import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import dopa
from dopa.envs.batch import EnvRules
from dopa.envs.vector import VectorBatch
from tests.support.environments import Counter, Masked
from tests.support.runs import at_step, read_lines, small, train, train_until
from tests.support.streams import batch, stream
from tests.support.tiers import tiered

UNEQUAL = [functools.partial(Counter, length=n, terminates=n % 2 == 0) for n in (1, 2, 5)]


def vector(creators, mode, **rules):
    env = SyncVectorEnv(creators, copy=False, autoreset_mode=mode)
    return VectorBatch(env, EnvRules(0, "train", **rules))


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("limit", [None, 3])
def test_the_rows_are_those_of_single_environments(mode, limit):
    creators = iter(UNEQUAL)
    singles = batch(lambda: next(creators)(), 3, max_steps_per_episode=limit)
    envs = vector(UNEQUAL, mode, max_steps_per_episode=limit)
    np.testing.assert_equal(stream(envs, 25), stream(singles, 25))
    assert envs.steps == singles.steps


def test_masks_hold_even_in_a_step_that_is_dropped():
    """The environment fails on an illegal action."""
    shorter = functools.partial(gymnasium.wrappers.TimeLimit, Masked(), 2)
    rows = stream(vector([Masked, shorter], AutoresetMode.SAME_STEP), 30)
    assert (rows.action_mask.sum(-1) == 2).all()


def test_a_lane_that_sat_out_an_evaluation_starts_a_whole_episode():
    envs = vector(UNEQUAL[1:], AutoresetMode.NEXT_STEP)
    stream(envs, 2)
    stream(envs, 3, indices=[1])
    assert stream(envs, 3).observation[1:, :, 0].tolist() == [[0, 0], [1, 1], [2, 2]]


def test_one_that_cannot_reset_an_instance_alone_is_refused():
    class Deaf(SyncVectorEnv):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)

    envs = VectorBatch(Deaf(UNEQUAL, autoreset_mode=AutoresetMode.SAME_STEP), EnvRules(0, "train"))
    with pytest.raises(dopa.DopaError, match=r"ignored reset.*reset_mask"):
        stream(envs, 2)


def test_ales_own_in_both_modes_at_once():
    """Its instances share their metadata, and its final_obs holds rubbish for the unfinished."""
    settings = {"noop_max": 0, "use_fire_reset": False, "max_num_frames_per_episode": 80}
    modes = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP
    envs = [ale_py.AtariVectorEnv("pong", 2, autoreset_mode=mode, **settings) for mode in modes]
    batches = [VectorBatch(env, EnvRules(0, "train")) for env in envs]
    next_step, same_step = (stream(each, 45) for each in batches)
    assert next_step.is_last.sum() == 4
    np.testing.assert_equal(same_step, next_step)


@gin.configurable
def counters(count=3):
    return SyncVectorEnv([functools.partial(Counter, length=7)] * count, autoreset_mode="SameStep")


def test_a_run_says_that_it_will_not_resume_exactly_and_scores_whole_episodes(tmp_path, capsys):
    bindings = small("dqn", ["Runner.create_environment_fn = @counters"])
    train_until(at_step(70), tmp_path, *bindings)
    assert "cannot be restored" in capsys.readouterr().out
    train(tmp_path, *bindings)
    assert {line["length"] for line in read_lines(tmp_path / "episodes.jsonl")} == {7}
    assert dopa.load_policy(tmp_path).evaluate(4) == [7] * 4
    with pytest.raises(dopa.DopaError, match=r"3 instances, but Runner\.num_envs is 2"):
        train(tmp_path / "other", *bindings, "Runner.num_envs = 2")


@pytest.mark.parametrize("count", tiered([1, 5], quick=[5]))
def test_evaluation_may_have_another_number_of_instances(tmp_path, count):
    bindings = small("recurrent_ppo", ["Runner.create_environment_fn = @counters"])
    train(tmp_path, *bindings, f"eval/counters.count = {count}", "Runner.evaluation_steps = 1")
    episodes = read_lines(tmp_path / "episodes.jsonl")
    assert [line["length"] for line in episodes if line["phase"] == "eval"] == [7] * 2 * count
    assert dopa.load_policy(tmp_path).evaluate(4) == [7] * 4
