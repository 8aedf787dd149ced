"""Every pair of features that the table allows trains and resumes, and every other is refused."""

import itertools
import math
from pathlib import Path

import pytest

import dopa
from dopa.games.opponents import RandomOpponent
from dopa.trainers.features import CONFLICTS
from tests.stored import observe
from tests.support.combinations import (
    GROUPS,
    REFUSED,
    F,
    bindings_of,
    covering_runs,
    features_of,
    name_of,
    pairs_of,
    smallest_runs,
    tried_pairs,
)
from tests.support.players import Script
from tests.support.runs import ROOT, SHORT, at_step, python_path, train, train_until

RUNS = covering_runs()
APART = {F.HINDSIGHT}  # it needs environments with goals, and has tests of its own
BASE = *SHORT, "Runner.max_steps_per_episode = 12"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", python_path(ROOT))  # for workers and actors


def record_demonstration(features):
    name = "phys2d/CartPole-v1" if F.JAX_ENV in features else "CartPole-v1"
    env, player = dopa.create_gym_environment(name), Script([0, 1] * 4)
    if F.SELF_PLAY in features:
        env = dopa.create_two_player_environment("tictactoe_v3")
        player = RandomOpponent(env.action_space)
    dopa.record_episodes("demonstration.npz", env, player, max_steps=8)


def train_first_policy(run):
    """Of the same agent in the same environment. A step or so is enough."""
    same = [*run[:2], *run[2:3] * (F.SELF_PLAY in features_of(run))]
    brief = "Runner.num_iterations = 1", "Runner.training_steps = 1", "Runner.evaluation_steps = 0"
    train("first", *BASE, *bindings_of(same), *brief)


def test_the_runs_hold_every_pair_that_can_be_asked_for_and_is_not_refused():
    covered = set().union(*map(tried_pairs, RUNS))
    assert not covered & REFUSED
    left = set(map(frozenset, itertools.combinations(set(F) - APART, 2))) - covered - REFUSED
    alternatives = [features_of(group) - {F.SEVERAL_ENVS} for group in GROUPS]
    left = {pair for pair in left if not any(pair <= each for each in alternatives)}
    assert left == {  # the first of each is a curriculum, which the second does not go with
        frozenset(pair)
        for pair in itertools.product(
            [F.LEAD_IN, F.SELF_PLAY], [F.RESET_AHEAD, F.VECTOR_ENV, F.SEVERAL_AGENTS]
        )
    }


def a_run_for_each_feature():
    """Leaving out Ray, which is slow to start, and several devices, slow to compile for."""
    runs = [run for run in RUNS if not {F.ACTORS, F.SEVERAL_DEVICES} & set(features_of(run))]
    left = set().union(*map(features_of, runs))
    while left:
        yield (run := max(runs, key=lambda run: len(left.intersection(features_of(run)))))
        left.difference_update(features_of(run))


QUICK_RUNS = list(a_run_for_each_feature())


def tiered_run(run):
    features = features_of(run)
    is_quick = run in QUICK_RUNS
    return pytest.param(run, id=name_of(features), marks=[pytest.mark.exhaustive] * (not is_quick))


@pytest.mark.parametrize("run", list(map(tiered_run, RUNS)))
def test_it_trains_resumes_and_leaves_a_policy(run, capsys):
    features, bindings = features_of(run), [*BASE, *bindings_of(run)]
    record_demonstration(features)
    if F.INITIAL_POLICY in features:
        train_first_policy(run)
    train_until(at_step(70), "resumed", *bindings)
    train("resumed", *bindings)
    folders = observe.seed_folders(Path("resumed"))
    assert (said := capsys.readouterr().out).count("Resuming from") == len(folders), said
    assert len(folders) == (2 if F.SEVERAL_SEEDS in features else 1)

    for folder in folders:
        logs = observe.logs(folder)
        assert [line["iteration"] for line in logs["metrics"]] == [0, 1]
        assert logs["metrics"][-1]["env_steps"] >= 120
        assert all(math.isfinite(line["eval_average_return"]) for line in logs["metrics"])
        if F.PLAIN_AGENT not in features:
            assert sum(line["updates"] for line in logs["metrics"]) > 0
            if F.SEVERAL_AGENTS in features:
                assert len(dopa.load_policy(folder).evaluate(2)) == 2
            else:
                assert len(observe.advice(folder)["actions"]) == 60
    # Actors never repeat themselves, and a vector environment starts new episodes.
    if not features & {F.ACTORS, F.VECTOR_ENV}:
        unbroken = observe.seed_folders(train(Path("unbroken"), *bindings))
        for one, other in zip(folders, unbroken, strict=True):
            assert observe.logs(one) == observe.logs(other)
            assert observe.weights(one) == observe.weights(other)


@pytest.mark.parametrize(
    ("conflict", "other"),
    [(each, other) for each in CONFLICTS if each.feature not in APART for other in each.others],
    ids=lambda x: (getattr(x, "feature", x)).name.lower(),
)
def test_it_is_refused_with_its_reason_before_anything_is_written(conflict, other):
    pair = frozenset((conflict.feature, other))
    run = next(each for each in smallest_runs() if pairs_of(each) & REFUSED == {pair})
    record_demonstration(features_of(run))
    bindings = bindings_of(run)
    if pair == {F.JAX_ENV, F.SELF_PLAY}:
        bindings += run[1].bindings  # in place of the game
    with pytest.raises(dopa.DopaError) as error:
        train("run", *BASE, *bindings)
    message = error.value.message
    assert all(part in message for part in (conflict.feature.value, other.value, conflict.reason))
    assert not list(Path().glob("run/**/*.json*"))
