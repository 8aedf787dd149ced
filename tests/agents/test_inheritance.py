"""Subclasses that use a method's former name, and what they inherit of a parent's capabilities."""

import gin
import pytest

import dopa
from tests.support.runs import read_lines, results, small, train


@gin.configurable
class FormerNamesSAC(dopa.SACAgent):
    def worth(self, critics, observations, actions):
        return 0 * super().worth(critics, observations, actions) + 100

    def follow(self, learner, passed_on):
        return super().follow(learner._replace(target_syncs=learner.target_syncs + 1), passed_on)


@gin.configurable
class CurrentNamesSAC(dopa.SACAgent):
    def q_value(self, critics, observations, actions):
        return 0 * super().q_value(critics, observations, actions) + 100


def test_an_override_under_either_name_is_what_training_calls(tmp_path):
    runs = [
        train(tmp_path / name, *small("sac"), f"Runner.create_agent_fn = @{name}")
        for name in ("FormerNamesSAC", "CurrentNamesSAC")
    ]
    assert read_lines(runs[0] / "metrics.jsonl")[-1]["actor_loss"] == pytest.approx(-100, abs=2)
    assert results(runs[0]) == results(runs[1])


@pytest.mark.parametrize(
    ("parent", "former", "current"),
    [
        (dopa.SACAgent, "worth", "q_value"),
        (dopa.TQCAgent, "worth", "q_value"),
        (dopa.CrossQAgent, "follow", "update_targets"),
        (dopa.RainbowAgent, "catch_up", "sync_due_targets"),
    ],
)
def test_both_names_lead_to_the_nearest_override(parent, former, current):
    assert getattr(parent, former) is getattr(parent, current)
    child = type("Child", (parent,), {former: lambda: "child"})
    grandchild = type("Grandchild", (child,), {current: lambda: "grandchild"})
    mixed = type("Mixed", (type("Mixin", (), {former: lambda: "mixin"}), grandchild), {})
    for kind, answer in (child, "child"), (grandchild, "grandchild"), (mixed, "mixin"):
        assert getattr(kind, former)() == getattr(kind, current)() == answer


def test_a_capability_goes_with_its_method_unless_it_is_declared_again():
    def subclass(parent, **members):
        return type("Child", (parent,), members)

    own = subclass(dopa.DQNAgent, learn=lambda: None)
    assert subclass(dopa.DQNAgent, loss=lambda: None).learns_in_parts
    assert not own.learns_in_parts and not subclass(own).learns_in_parts
    assert own.draws_plain_batches
    assert subclass(dopa.DQNAgent, learn=lambda: None, learns_in_parts=True).learns_in_parts
