"""A sweep's runs as one fused program."""

import gin
import numpy as np
import pandas as pd
import pytest

import dopa
from dopa.checkpoint.policy_folder import read_policy
from dopa.machine import cores
from dopa.runner.experiment import Experiment
from dopa.sweeps import grid
from dopa.sweeps.groups import Apart, GroupJob, Queue
from tests.support.agents import AGENTS
from tests.support.runs import execute, gym, read_lines, results, small
from tests.support.tiers import tiered
from tests.sweeps.test_sweep import sweep

FUSED = gym("phys2d/CartPole-v1")
RATE = "optax.adam.learning_rate"


def bindings_for(agent):
    case = AGENTS[agent]
    environment = FUSED if case.discrete else gym("phys2d/Pendulum-v0")
    return [*small(agent, environment), f"{case.name}.optimizer = @optax.adam()", f"{RATE} = 1e-3"]


def group(folder, bindings, *axes, seeds=()):
    (job,) = Queue().fill(grid.plan(folder, [], bindings, axes, [], seeds), room=1)
    return job


def assert_alike(one, other):
    """The same but for rounding, which is too small here to change an action."""
    assert (one / "config.gin").read_text() == (other / "config.gin").read_text()
    lines = [pd.DataFrame(results(each)["metrics"], dtype=float) for each in (one, other)]
    pd.testing.assert_frame_equal(*lines, rtol=2e-3, atol=1e-4)
    weights, others = (read_policy(each).weights for each in (one, other))
    for name, array in weights.items():
        np.testing.assert_allclose(array, others[name], rtol=1e-2, atol=1e-3, err_msg=name)


@gin.configurable
class DiagnosedDQN(dopa.DQNAgent):
    def diagnostic_metrics(self, state, batch, key):
        return {"discount": batch.discount.max()}


CASES = {
    name: (bindings_for(name), [[RATE, "1e-3", "1e-2"], [f"{case.name}.gamma", "0.9", "0.5"]])
    for name, case in AGENTS.items()
    if name != "es"
}
CASES["es"] = bindings_for("es"), [[RATE, "1e-3", "1e-2"]]
CASES["ppo"][1][1:] = [
    ["PPOAgent.gamma", "0.9", "0.5"],
    ["PPOAgent.entropy_coefficient", "0", "0.5"],
]
CASES["stacked"] = [*CASES["a2c"][0], "ActorCriticNetwork.hidden_units = [96, 96]"], CASES["a2c"][1]
CASES["rainbow"][1][:1] = [["PrioritizedReplayBuffer.priority_exponent", "1.0", "0.3"]]
CASES["dqn"][0].extend([f"import {__name__}", "Runner.create_agent_fn = @DiagnosedDQN"])
CASES["dqn"][1].append(["DQNAgent.epsilon_eval", "0.0", "1.0"])


@pytest.mark.parametrize("agent", tiered(CASES, quick=["ppo"]))
def test_a_member_gets_the_run_that_it_would_have_alone(tmp_path, agent):
    bindings, axes = CASES[agent]
    together = group(tmp_path / "together", bindings, *axes, seeds=[3, 4])
    assert together.train() == {} and all(each.is_finished for each in together.members)
    alone = group(tmp_path / "alone", bindings, *axes, seeds=[3, 4]).members[-1]
    alone.train()
    assert_alike(together.members[-1].location, alone.location)
    finals = {str(results(each.location)["weights"]) for each in together.members}
    assert len(finals) == len(together.members) // (2 if agent == "dqn" else 1)


@gin.configurable
class StopEarly(dopa.Callback):
    def __init__(self, from_rate):
        self._from_rate = from_rate

    def on_iteration(self, run, metrics):
        if run.hyperparameters[RATE] == self._from_rate:
            run.stop()


def test_members_fail_stop_and_resume_by_themselves(tmp_path, monkeypatch):
    bindings = [*bindings_for("a2c"), f"import {__name__}", "Runner.num_iterations = 3"]
    bindings += ["Runner.callbacks = [@StopEarly()]", "StopEarly.from_rate = 0.01"]
    axis = [RATE, "1e30", "0.001", "0.01"]
    whole, broken = (group(tmp_path / name, bindings, axis) for name in ("whole", "broken"))
    problems = whole.train()
    assert list(problems) == [f"{RATE}=1e30"] and "NaN or infinite" in problems[f"{RATE}=1e30"]
    assert [each.is_finished for each in whole.members] == [False, True, True]
    lengths = [len(read_lines(each.location / "metrics.jsonl")) for each in whole.members]
    assert lengths == [0, 3, 1]

    end_iteration = Experiment._end_iteration

    def interrupt(experiment, listener):
        if experiment.tally.iteration == 2:
            raise KeyboardInterrupt
        return end_iteration(experiment, listener)

    broken = group(tmp_path / "broken", [*bindings, "Checkpointer.interval_seconds = 0"], axis)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Experiment, "_end_iteration", interrupt)
        broken.train()
    broken.train()
    assert results(broken.members[1].location) == results(whole.members[1].location)


@gin.configurable
def windy(wind):
    return dopa.create_gym_environment("phys2d/CartPole-v1")


WINDY = [f"import {__name__}", "Runner.create_environment_fn = @windy"]


@pytest.mark.parametrize(
    ("bindings", "axis", "reason"),
    [
        (small("dqn"), ["DQNAgent.gamma", "0.5", "0.9"], ""),
        (small("dqn", FUSED), ["DQNAgent.monte_carlo_weight", "0.0", "0.5"], "in Python"),
        (
            [*small("dqn", WINDY), "DQNAgent.gamma = %G", "windy.wind = %G"],
            ["G", "0.5", "0.9"],
            "G is no setting of the agent's alone",
        ),
        ([*small("dqn", FUSED), "DQNAgent.gamma = %G"], ["G", "0.5", "1.5"], "from 0 to 1"),
    ],
    ids=["not fused", "a branch", "the environment's too", "out of range"],
)
def test_runs_that_cannot_share_a_program_are_left_alone(tmp_path, bindings, axis, reason):
    result = group(tmp_path, bindings, axis).train()
    assert (
        isinstance(result, Apart)
        and reason in result.reason
        and bool(result.reason) == bool(reason)
    )
    assert not list(tmp_path.rglob("*.json*"))


def test_families_are_split_among_the_processes(tmp_path):
    axes = [[RATE, "0.1", "0.2", "1"], ["PPOAgent.batch_size", "8", "1.6e1"]]
    jobs = grid.plan(tmp_path, [], bindings_for("ppo"), axes, [], [0, 1])

    def sizes(room):
        return [len(x.members) if isinstance(x, GroupJob) else 1 for x in Queue().fill(jobs, room)]

    assert [sizes(room) for room in (1, 2, 4, 12)] == [[6, 6], [6, 6], [3] * 4, [1] * 12]
    jobs[0].location.mkdir(parents=True)
    jobs[0].mark_finished()
    assert sorted(sizes(4)) == [2, 3, 3, 3]


@pytest.mark.exhaustive
@pytest.mark.parametrize("setting", ["gamma", "monte_carlo_weight"])
def test_the_command_groups_by_itself_and_says_where_it_cannot(tmp_path, setting):
    flags = "--grid", f"DQNAgent.{setting}", "0.1", "0.2", f"--cpus_per_run={len(cores.allowed())}"
    bindings = *small("dqn", FUSED), "DQNAgent.monte_carlo_horizon = 5"
    done = execute(sweep(tmp_path, *flags, bindings=bindings))
    assert done.returncode == 0 and done.stdout.count("finished\n") == 2, done.stdout
    log = (tmp_path / f"DQNAgent.{setting}=0.2" / "train.log").read_text()
    assert ("trained with others" in log) == (setting == "gamma")
    assert ("cannot share one program" in done.stdout) == (setting != "gamma")
    assert dopa.read_experiment(tmp_path).agent.nunique() == 2
