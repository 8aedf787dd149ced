"""Boxes with a floor or a ceiling alone."""

import json

import gin
import numpy as np
import pytest
from gymnasium import spaces

import dopa
from dopa.envs.actions import action_converter
from dopa.runner import assembly
from dopa.types import centre_inside
from tests.support.environments import Counter
from tests.support.runs import at_step, results, small, train, train_until
from tests.support.tiers import tiered

INF, FLOAT_MAX = np.inf, np.finfo(np.float32).max
LOW = np.float32([5, -INF, 0, -3, -INF, 2, 1e9, 1e20, 7])
HIGH = np.float32([INF, -40, INF, INF, INF, 4, INF, 2e20, FLOAT_MAX])
ENVIRONMENT = ["Runner.create_environment_fn = @OneSided"]


@gin.configurable
class OneSided(Counter):
    actions = None

    def __init__(self):
        super().__init__()
        self.action_space, OneSided.actions = spaces.Box(LOW, HIGH), []

    def step(self, action):
        self.actions.append(action)
        return super().step(action)


def test_the_centre():
    expected = [6, -41, 1, 0, 0, 0, 1.001e9, 1.001e20, 8]
    assert centre_inside(spaces.Box(LOW, HIGH)) == pytest.approx(expected)
    assert centre_inside(spaces.Box(-INF, INF)) is centre_inside(spaces.Box(5, 6)) is None
    whole = spaces.Box(5, np.iinfo(np.int64).max, (1,), np.int64)
    assert action_converter(whole)(np.float32(centre_inside(whole))) == 6


@pytest.mark.parametrize("agent", tiered(["ppo", "a2c", "acktr", "impala", "es"], ["ppo", "es"]))
def test_an_agent_explores_inside_and_its_policy_stays_there(tmp_path, agent):
    bindings = *small(agent, ENVIRONMENT), "Runner.evaluation_steps = 0"
    train(tmp_path, *bindings, "ESAgent.noise_std = 0.1")
    actions = np.array(OneSided.actions)
    assert (((actions > LOW) & (actions < HIGH)).mean(0) > 0.5).all()
    assert all(len(set(column)) > 5 for column in actions.T)
    action = dopa.load_policy(tmp_path).act(np.float32([1]))
    assert ((action > LOW) & (action < HIGH)).all()


def test_weights_from_before_there_was_a_centre_keep_their_meaning(tmp_path, monkeypatch, capsys):
    bindings = small("ppo", ENVIRONMENT)
    with monkeypatch.context() as earlier:
        earlier.setattr(assembly, "centre_inside", lambda _: None)
        unbroken = train(tmp_path / "unbroken", *bindings)
        run = train_until(at_step(70), tmp_path / "run", *bindings)
    assert "action_centre" not in json.loads((run / "policy" / "policy.json").read_text())["spec"]
    assert results(train(run, *bindings)) == results(unbroken)
    assert "began with actions around 0" in capsys.readouterr().out
    child = train(tmp_path / "child", *bindings, initial_policy=run)
    for folder in run, child:
        assert dopa.load_policy(folder).act(np.float32([1]))[:2].tolist() == [5, -40]
