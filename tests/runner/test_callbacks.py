"""Callbacks, `iterations`, and what is logged from `info`."""

import signal
import sys

import gin
import pytest

import dopa
from dopa.checkpoint.policy_folder import read_policy
from tests.support.combinations import ADAPTER
from tests.support.runs import (
    SHORT,
    at_step,
    gym,
    read_lines,
    results,
    small,
    toy,
    train,
    train_and_copy,
)
from tests.support.tiers import tiered


@gin.configurable
class Counting(dopa.Callback):
    def __init__(self, stop_at=None):
        self.heard, self.stop_at = [], stop_at

    def on_start(self, run):
        self.heard.append(("start", run.steps))

    def on_episode(self, run, episode):
        self.heard.append(("episode", episode))
        run.state["episodes"] = run.state.get("episodes", 0) + 1
        if episode["phase"] == "train":
            run.log({"mean_length": episode["length"]})

    def on_iteration(self, run, metrics):
        self.heard.append(("iteration", metrics))
        run.log({"episodes": run.state["episodes"], "unknown": float("nan")})
        if self.stop_at and metrics["iteration"] == self.stop_at[run.seed]:
            run.stop()

    def on_checkpoint(self, run):
        self.heard.append(("checkpoint", len(list(run.folder.glob("checkpoints/sentinel*")))))

    def on_end(self, run):
        self.heard.append(("end", run.steps))

    def of(self, kind):
        return [value for each, value in self.heard if each == kind]


def run(folder, *bindings, **arguments):
    dopa.configure(gin_bindings=[*small(), *bindings])
    return dopa.Runner(folder, **arguments).run_experiment()


def test_a_callback_hears_the_logs_lines_adds_to_them_and_changes_no_result(tmp_path, capsys):
    result = run(tmp_path / "heard", callbacks=[callback := Counting()], quiet=True)
    assert capsys.readouterr().out == ""
    episodes = read_lines(tmp_path / "heard" / "episodes.jsonl")
    assert callback.of("episode") == episodes
    assert callback.heard[0] == ("start", 0) and callback.heard[-2:] == [
        ("checkpoint", 1),
        ("end", 120),
    ]
    assert result.is_finished and result.metrics == read_lines(result.folders[0] / "metrics.jsonl")
    for heard, line in zip(callback.of("iteration"), result.metrics, strict=True):
        assert line == heard | {"episodes": line["episodes"], "unknown": None}
        assert line["mean_length"] == line["train_average_return"]  # CartPole pays 1 a step
    assert result.metrics[-1]["episodes"] == len(episodes)
    plain = results(train(tmp_path / "plain", *small()))
    assert plain["weights"] == results(tmp_path / "heard")["weights"]
    assert run(tmp_path / "heard").metrics == result.metrics  # of a run that has already finished


def test_its_state_and_what_it_logged_resume_exactly(tmp_path):
    bindings = *small(), "Runner.callbacks = [@Counting(), @Counting]"
    train_and_copy(at_step(100), tmp_path / "unbroken", tmp_path / "broken", *bindings)
    assert results(train(tmp_path / "broken", *bindings)) == results(tmp_path / "unbroken")


def test_seeds_stop_once_each_has_been_asked_to(tmp_path):
    bindings = "Runner.num_seeds = 2", "Runner.num_iterations = 3"
    result = run(tmp_path, *bindings, callbacks=[Counting(stop_at={0: 0, 1: 1})])
    last = result.metrics[-1]
    assert not result.is_finished and (last["seed"], last["iteration"]) == (1, 1)
    assert last["episodes"] == len(read_lines(result.folders[1] / "episodes.jsonl"))
    assert dopa.load_policy(result.folders[0])._policy.steps > 100


def test_early_stopping_stays_stopped_until_its_rule_changes(tmp_path, capsys):
    rule = "Runner.callbacks = [@EarlyStopping()]", "Runner.num_iterations = 9"
    steps = *rule, "EarlyStopping.metric = 'env_steps'"
    for _ in range(2):
        assert len(run(tmp_path, *steps, "EarlyStopping.target = 100").metrics) == 2
        assert "env_steps has reached 100" in capsys.readouterr().out
    patient = "EarlyStopping.better = 'lower'", "EarlyStopping.patience = 2"
    assert len(run(tmp_path, *steps, *patient).metrics) == 5
    assert run(tmp_path, *rule, *patient, "EarlyStopping.metric = 'los'").is_finished
    assert "no value of 'los' so far. Did you mean 'loss'?" in capsys.readouterr().out


def test_the_policy_is_the_current_one_and_videos_show_it(tmp_path):
    class Asking(dopa.Callback):
        def on_iteration(self, run, metrics):
            run.log({"q": run.policy().q_values([[0, 0, 0, 0]])[0, 0]})

    lines = run(tmp_path, callbacks=[Asking(), dopa.EvaluationVideos(2, ".gif")]).metrics
    assert lines[0]["q"] != lines[1]["q"] == dopa.load_policy(tmp_path).q_values([[0] * 4])[0, 0]
    assert [path.name for path in (tmp_path / "videos").iterdir()] == ["iteration_1.gif"]


def test_leaving_the_iterations_saves_and_the_loops_body_has_the_process_to_itself(tmp_path):
    dopa.configure(gin_bindings=small())
    runners = [dopa.Runner(tmp_path / name) for name in ("left", "whole")]
    dopa.configure(gin_bindings="Runner.seed = 7")
    before = sys.stdout, signal.getsignal(signal.SIGINT)
    whole = runners[1].iterations()
    for line in runners[0].iterations():
        assert (sys.stdout, signal.getsignal(signal.SIGINT)) == before
        assert gin.query_parameter("Runner.seed") == 7
        assert next(whole)["loss"] == line["loss"]  # two runs can take turns
        break
    assert read_lines(tmp_path / "left" / "metrics.jsonl") == [line]
    for rest in runners[0].iterations(), whole:
        assert [line["iteration"] for line in rest] == [1]
    assert results(tmp_path / "left") == results(tmp_path / "whole")


def logging(**metrics):
    return type("Logging", (dopa.Callback,), {"on_start": lambda _, run: run.log(metrics)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"callbacks": [print]}, "Make each a subclass of dopa.Callback"),
        ({"callbacks": [logging(name="text")]}, "Logging logged 'name': 'text'"),
        ({"callbacks": [logging(loss=1)]}, "already has a metric named 'loss'"),
        ({"info_keys": ["length"]}, "already use the name 'length'"),
    ],
)
def test_a_mistake_is_named(tmp_path, arguments, message):
    with pytest.raises(dopa.DopaError, match=message):
        run(tmp_path, **arguments)


def test_a_logger_comes_last_and_the_best_policy_goes_by_what_others_logged(tmp_path):
    class Scoring(dopa.Callback):
        def on_iteration(self, run, metrics):
            run.log({"cost": [5, 1, 3, 2][metrics["iteration"]]})

    class Reading(dopa.Logger):
        def on_iteration(self, run, metrics):
            assert run.history()[-1] == metrics and "cost" in metrics
            run.save_policy(f"at_{metrics['iteration']}")

    callbacks = [Reading(), dopa.KeepBestPolicy("cost", "lower"), Scoring()]
    for length in 2, 4:
        run(tmp_path, f"Runner.num_iterations = {length}", callbacks=callbacks)
    kept = {path.name: read_policy(path).weights for path in (tmp_path / "policies").iterdir()}
    assert len(kept) == 5 and kept["best"]["steps"] == kept["at_1"]["steps"] == 120


def test_a_plain_python_agent_has_callbacks_and_fine_curves(tmp_path):
    bindings = *SHORT, *gym("CartPole-v1"), "Runner.log_period = 30", *ADAPTER
    dopa.configure(gin_bindings=["import tests.support.combinations", *bindings])
    result = dopa.Runner(tmp_path, callbacks=[callback := Counting()]).run_experiment()
    assert callback.of("episode") == read_lines(tmp_path / "episodes.jsonl")
    fine = read_lines(tmp_path / "fine_metrics.jsonl")
    assert len(fine) >= 3 and fine[-1]["env_steps"] == result.metrics[-1]["env_steps"]
    with pytest.raises(dopa.DopaError, match="a plain Python agent has none"):
        dopa.Runner(tmp_path / "best", callbacks=[dopa.KeepBestPolicy()]).run_experiment()


def test_an_error_is_heard_and_the_built_in_loggers_can_be_turned_off(tmp_path, capsys):
    class Failing(Counting):
        def on_checkpoint(self, run):
            raise ZeroDivisionError

        def on_error(self, run):
            self.heard.append(("error", run.steps))

    with pytest.raises(ZeroDivisionError):
        run(tmp_path, callbacks=[callback := Failing()], loggers=[])
    assert callback.heard[-1] == ("error", 120) and not callback.of("end")
    assert "Iteration" not in capsys.readouterr().out and not (tmp_path / "tensorboard").exists()


ENVIRONMENTS = {
    "python": toy("Reporting"),
    "workers": [*toy("Reporting"), "Runner.num_workers = 1"],
    "vector": toy("reporting_vector"),
    "jax": ["import tests.support.jax_environments", *toy("JaxReporting")],
    "actors": [*toy("Reporting"), "Runner.num_actors = 1", "ApeX.num_shards = 1"],
}


@pytest.mark.parametrize("kind", tiered(ENVIRONMENTS, quick=ENVIRONMENTS.keys() - {"actors"}))
def test_info_of_the_last_step_is_logged(tmp_path, capsys, kind):
    """An episode succeeds if its length is even, and `time` counts its steps."""
    bindings = *small("dqn", ENVIRONMENTS[kind]), "Runner.num_envs = 2", "Runner.num_iterations = 1"
    bindings += "Runner.info_keys = ['time', 'typo']", "Runner.callbacks = [@Counting()]"
    episodes = read_lines(train(tmp_path, *bindings) / "episodes.jsonl")
    assert all((x["time"], x["is_success"]) == (x["length"], 1 - x["length"] % 2) for x in episodes)
    (line,) = read_lines(tmp_path / "metrics.jsonl")
    for phase in "train", "eval":
        successes = [each["is_success"] for each in episodes if each["phase"] == phase]
        assert line[f"{phase}_is_success"] == pytest.approx(sum(successes) / len(successes))
    assert 0 < line["train_is_success"] < 1 and line["episodes"] == len(episodes)
    assert "No episode has ended with typo in its info" in capsys.readouterr().out


def test_an_info_that_is_no_number_is_refused_only_if_asked_for(tmp_path):
    assert "train_success" not in run(tmp_path / "unasked", *toy("Reporting")).metrics[0]
    with pytest.raises(dopa.DopaError, match=r"info\['success'\] is 'maybe'"):
        run(tmp_path / "asked", *toy("Reporting"), info_keys=["success"])
