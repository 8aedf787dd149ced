"""Several seeds in one process, in environments that step in Python."""

import shutil

import numpy as np
import pytest

from dopa.checkpoint.policy_folder import read_policy
from dopa.runtime.profiler import Profiler
from tests.support.runs import assembled, at_step, results, small, train, train_until
from tests.support.tiers import tiered


@pytest.mark.parametrize("agent", tiered(["dqn", "recurrent_ppo", "sac", "es"], quick=["dqn"]))
def test_each_is_the_run_that_it_would_be_alone(tmp_path, agent):
    bindings = "Runner.num_envs = 2", *small(agent)
    together = train(tmp_path / "together", *bindings, "Runner.seed = 5", "Runner.num_seeds = 2")
    alone = train(tmp_path / "alone", *bindings, "Runner.seed = 6")
    assert results(together / "seed_5")["weights"] != results(together / "seed_6")["weights"]
    for name, weights in read_policy(together / "seed_6").weights.items():
        np.testing.assert_allclose(read_policy(alone).weights[name], weights, atol=1e-5)
    assert agent == "sac" or results(alone)["episodes"] == results(together / "seed_6")["episodes"]


@pytest.mark.exhaustive
def test_they_resume_exactly_from_different_moments(tmp_path):
    bindings = *small("recurrent_ppo"), "Runner.num_envs = 2", "Runner.num_seeds = 3"
    unbroken = train(tmp_path / "unbroken", *bindings)
    broken = train_until(at_step(41), tmp_path / "broken", *bindings)
    later = train_until(at_step(77), tmp_path / "later", *bindings)
    for source, name in (later, "seed_1"), (unbroken, "seed_2"):
        shutil.rmtree(broken / name)
        shutil.copytree(source / name, broken / name)
    train(broken, *bindings)
    for name in "seed_0", "seed_1", "seed_2":
        assert results(broken / name) == results(unbroken / name)


def test_one_call_chooses_the_actions_of_all():
    with assembled(*small("dqn"), "Runner.num_envs = 2", "Runner.num_seeds = 3") as assembly:
        trainers = [x.training for x in assembly.create_experiments(False, print, Profiler())]
        batched, shapes = trainers[0]._collector._work._work.__self__, []
        act = batched._act
        batched._act = lambda *x: shapes.append(x[3].observation.shape) or act(*x)
        for trainer in trainers * 4:
            trainer.advance()
    assert shapes == [(3, 2, 4)] * 4 and [each.steps for each in trainers] == [8] * 3
