"""`Runner.log_period`, the ways of combining a metric, and costly diagnostics."""

import gin
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dopa
from tests.support.resume_cases import tensorboard_curve
from tests.support.runs import at_step, gym, read_lines, results, small, train, train_and_copy
from tests.support.tiers import tiered

CALLS = []


@gin.configurable
class MeasuredDQN(dopa.DQNAgent):
    def after_update(self, learner, batch, key):
        n = learner.updates
        return learner, {
            "mean": n,
            "sum": dopa.Sum(jnp.array([n, 1])),
            "last": dopa.Last(n % 7),
            "max": dopa.Max(jnp.array([-1 - n, -2 - n])),
            "histogram": dopa.Histogram(jnp.array([n % 4, -5, 99]), 0, 4, bins=4),
        }

    def diagnostic_metrics(self, state, batch, key):
        if CALLS:
            jax.debug.callback(lambda: CALLS.append(None))
        actions = dopa.Histogram(batch.action, 0, 2, bins=2)
        return {"updates_so_far": state.updates, "actions": actions, "unknown": jnp.nan}


@gin.configurable
class MeasuredPPO(dopa.PPOAgent):
    def loss(self, params, batch, key):
        loss, metrics = super().loss(params, batch, key)
        return loss, metrics | {"seen": dopa.Sum(batch.is_transition), "one": dopa.Max(1)}

    def diagnostic_metrics(self, state, batch, key):
        assert batch is None
        return {"steps_so_far": state.policy.steps}


def measured(agent, environment=None):
    return [*small(agent, environment), f"Runner.create_agent_fn = @Measured{agent.upper()}"]


def check_against_the_updates_numbers(lines):
    first = 0
    for line in lines:
        n = np.arange(first, first := first + line["updates"])
        assert line["sum"] == (n + 1).sum() and line["unknown"] is None
        if not len(n):
            assert [line[name] for name in ("mean", "last", "max", "histogram")] == [None] * 4
            continue
        assert line["mean"] == pytest.approx(n.mean())
        assert (line["last"], line["max"]) == (n[-1] % 7, -1 - n[0])
        counts = np.bincount(n % 4, minlength=4) + len(n) * np.array([1, 0, 0, 1])
        assert line["histogram"] == {"low": 0, "high": 4, "counts": counts.tolist()}
        assert line["updates_so_far"] == first and sum(line["actions"]["counts"]) == 16
    assert first > 10


WAYS = {
    "stepped": [],
    "fused": [*gym("phys2d/CartPole-v1"), "Runner.num_seeds = 2", "Runner.num_envs = 8"],
    "host": ["Runner.replay_memory = 'host'", "Runner.overlap_updates = True"],
    "devices": ["Runner.num_devices = 2", "Runner.num_seeds = 2"],
    "actors": [
        *("Runner.num_actors = 1", "ApeX.num_shards = 1", "Runner.training_steps = 150"),
        *("ApeX.updates_per_fetch = 2", "ApeX.rollout_length = 5"),
    ],
}


@pytest.mark.parametrize("way", tiered(WAYS, quick=["stepped", "fused"]))
def test_each_line_combines_exactly_its_own_updates(tmp_path, way):
    train(tmp_path, *measured("dqn"), "Runner.log_period = 16", *WAYS[way])
    for path in [*tmp_path.rglob("metrics.jsonl")]:
        fine = read_lines(path.with_name("fine_metrics.jsonl"))
        check_against_the_updates_numbers(read_lines(path))
        check_against_the_updates_numbers(fine)
        periods = [line["env_steps"] // 16 for line in fine]
        assert periods == list(range(1, len(periods) + 1)) and len(periods) >= 7
        assert all(line["train_steps_per_second"] > 0 for line in fine)


def test_fine_curves_change_no_result_resume_exactly_and_can_be_read(tmp_path):
    class Adding(dopa.Callback):
        def on_log(self, run, metrics):
            run.log({"twice": 2 * metrics["env_steps"]})

    def fine(folder):
        lines = read_lines(folder / "fine_metrics.jsonl")
        return [line | {"train_steps_per_second": None} for line in lines]

    bindings = *measured("dqn"), "Runner.log_period = 16"
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    train_and_copy(at_step(71), whole, broken, *bindings)
    (broken / "fine_metrics.jsonl").write_bytes((whole / "fine_metrics.jsonl").read_bytes())
    assert fine(train(broken, *bindings)) == fine(whole)
    assert results(broken) == results(whole) == results(train(tmp_path / "no", *measured("dqn")))
    assert not (tmp_path / "no" / "fine_metrics.jsonl").exists()

    episodes = [x for x in read_lines(whole / "episodes.jsonl") if x["phase"] == "train"]
    for line in fine(whole):
        own = [x["return"] for x in episodes if 0 <= line["env_steps"] - x["env_steps"] < 16]
        assert line["train_average_return"] == (np.mean(own) if own else None)
    expected = [(line["env_steps"], line["sum"]) for line in fine(whole)]
    assert tensorboard_curve(broken, "fine/sum") == expected
    table = dopa.read_experiment(whole, metrics="sum", fine=True)
    assert list(zip(table.env_steps, table.value, strict=True)) == expected
    shown = EventAccumulator(str(broken / "tensorboard")).Reload().Histograms("fine/histogram")[-1]
    assert shown.histogram_value.bucket == fine(whole)[-1]["histogram"]["counts"]
    assert shown.histogram_value.bucket_limit == [1, 2, 3, 4]
    with pytest.raises(dopa.DopaError, match=r"Train it with Runner\.log_period"):
        dopa.read_experiment(tmp_path, fine=True)

    train(tmp_path / "no", *bindings, "Runner.num_iterations = 3", callbacks=[Adding()])
    late = fine(tmp_path / "no")
    assert [(x["env_steps"], x["twice"], x["updates"]) for x in late][:2] == [
        (131, 262, 2),
        (147, 294, 4),
    ]


def test_diagnostics_run_once_for_each_line(tmp_path):
    CALLS.append(None)
    train(tmp_path, *measured("dqn"), "Runner.log_period = 40")
    calls = len(CALLS) - 1
    CALLS.clear()
    assert calls == 3 + 2


def test_an_on_policy_agents_metrics_combine_over_epochs(tmp_path):
    train(tmp_path, *measured("ppo"), "Runner.log_period = 10")
    lines, before = read_lines(tmp_path / "fine_metrics.jsonl"), 0
    for line in lines:  # one for each rollout, since those are longer than the period
        assert (line["seen"], line["one"]) == (2 * (line["env_steps"] - before), 1)
        assert line["steps_so_far"] == (before := line["env_steps"])
    assert len(lines) == 4


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (lambda: {"loss": 1.0}, "already has a metric named 'loss'"),
        (lambda: {"x": dopa.Last(jnp.zeros(2))}, r"'x' has shape \(2,\)"),
        (lambda: {"x": dopa.Histogram(0, 1, 1)}, "low < high"),
    ],
)
def test_a_mistake_is_refused_before_training(tmp_path, monkeypatch, metrics, message):
    monkeypatch.setattr(MeasuredDQN, "diagnostic_metrics", lambda *_: metrics())
    with pytest.raises(dopa.DopaError, match=message):
        train(tmp_path, *measured("dqn"))
    assert not any(tmp_path.iterdir())


def test_a_histogram_of_nan_stops_the_run(tmp_path, monkeypatch):
    def after_update(self, learner, batch, key):
        return learner, {"h": dopa.Histogram(jnp.log(2.5 - learner.updates), 0, 1)}

    monkeypatch.setattr(MeasuredDQN, "after_update", after_update)
    with pytest.raises(dopa.DopaError, match="agent's h became NaN or infinite at step 3"):
        train(tmp_path, *measured("dqn"))
