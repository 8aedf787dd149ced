"""What works with a release works with the next, so `interface.txt` never loses a line."""

import ast
import sys
from pathlib import Path

import gin
import pytest

import dopa
from tests.support.runs import ROOT, execute, read_lines, small, train

RELEASED = Path(__file__).with_name("interface.txt").read_text().splitlines()
SIGNATURES = "call", "gin", "command"  # these may gain optional parameters
TRIED = "import", "from", "optimizer"  # these hold whether or not the manual still shows them


def of_kinds(kinds, lines):
    return [line for line in lines if line.split()[0] in kinds]


def parse(signature):
    """The positional names in order, and each parameter's default as text, or None."""
    found = ast.parse(f"def f{signature}: ...").body[0].args
    positional = [each.arg for each in found.args]
    values = [None] * (len(positional) - len(found.defaults)) + found.defaults + found.kw_defaults
    names = positional + [each.arg for each in found.kwonlyargs]
    defaults = {name: each and ast.unparse(each) for name, each in zip(names, values, strict=True)}
    rest = {"*": found.vararg, "**": found.kwarg}
    return positional, defaults | {stars: "" for stars, each in rest.items() if each}


def breaks(released, current):
    (old_order, old), (new_order, new) = parse(released), parse(current)
    if new_order[: len(old_order)] != old_order:
        yield f"the positional parameters were {old_order} and are {new_order}"
    for name, default in old.items():
        if name not in new:
            yield f"{name} is gone"
        elif default is not None and default != new[name]:
            yield f"the default of {name} was {default} and is {new[name]}"
    yield from (f"{name} is new and required" for name in new.keys() - old if new[name] is None)


def signatures(lines):
    parts = (line.partition("(") for line in of_kinds(SIGNATURES, lines))
    return {name: f"({rest}" for name, _, rest in parts}


def test_all_that_was_released_is_still_there():
    result = execute([sys.executable, "-m", "tests.stored.interface"], ROOT)
    assert result.returncode == 0, result.stdout
    lines = result.stdout.splitlines()
    exact = set(RELEASED) - set(of_kinds(SIGNATURES + TRIED, RELEASED))
    broken, current = [f"{line}: gone or changed" for line in exact - set(lines)], signatures(lines)
    for name, released in signatures(RELEASED).items():
        found = breaks(released, current[name]) if name in current else ["gone"]
        broken += [f"{name}: {each}" for each in found]
    assert not broken, "\n".join(sorted(broken))


@pytest.mark.parametrize(
    ("current", "is_allowed"),
    [
        ("(a, b=1, *, c=2, **rest)", True),
        ("(a=0, b=1, c=2, d=3, *, e=4, **others)", True),
        ("(a, b=2, *, c=2, **rest)", False),
        ("(a, b=1, *, c, **rest)", False),
        ("(a, b=1, **rest)", False),
        ("(a, b=1, *, c=2)", False),
        ("(a, *, b=1, c=2, **rest)", False),
        ("(a, d=3, b=1, *, c=2, **rest)", False),
        ("(a, b=1, *, c=2, d, **rest)", False),
    ],
)
def test_a_signature_may_only_accept_more(current, is_allowed):
    assert (not any(breaks("(a, b=1, *, c=2, **rest)", current))) == is_allowed


def test_the_released_imports_make_every_name_known_to_gins_own_parser():
    names = [name.replace("gin ", "dopa.") for name in signatures(of_kinds(["gin"], RELEASED))]
    names += [line.split()[1] for line in of_kinds(["optimizer"], RELEASED)]
    config = "\n".join(f"NAME_{index} = @{name}" for index, name in enumerate(names))
    script = [
        *of_kinds(["import", "from"], RELEASED),
        "import gin",
        f"gin.parse_config({config!r})",
    ]
    result = execute([sys.executable, "-c", "\n".join(script)])
    assert result.returncode == 0, result.stdout


@gin.configurable
class EveryHookDQN(dopa.DQNAgent):
    """Overrides each hook in the released manual's table, and reads each field named there."""

    def epsilon(self, steps):
        return 0.0 * super().epsilon(steps)

    def choose(self, policy, observations, action_mask, key, *, training):
        return 0 * super().choose(policy, observations, action_mask, key, training=training)

    def target(self, learner, batch, key):
        now = self.q_values(learner.params, batch.observation, key)
        then = self.q_values(learner.target_params, batch.next_observation, key)
        assert batch.action_mask is None and batch.next_action_mask is None
        assert now.shape == then.shape == (16, 2)
        assert batch.action.shape == batch.discount.shape == batch.weight.shape == (16,)
        return 7 * batch.reward + batch.action  # 7, if `choose` chose

    def loss(self, params, batch, target, key):
        return target + 0 * super().loss(params, batch, target, key)

    def update(self, learner, batch, key):
        learner, priorities, metrics = super().update(learner, batch, key)
        return learner, priorities, metrics | {"own": metrics["loss"] + 1}


def test_the_hooks_of_a_subclass_are_still_called(tmp_path):
    train(tmp_path, *small("dqn"), "Runner.create_agent_fn = @EveryHookDQN")
    last = read_lines(tmp_path / "metrics.jsonl")[-1]
    assert (last["loss"], last["own"]) == pytest.approx((7, 8))
