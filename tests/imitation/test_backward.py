import numpy as np
import pytest

import dopa
from dopa.envs.batch import EnvBatch, EnvRules
from dopa.envs.episode_runner import Episode
from dopa.imitation.backward import BackwardCurriculum
from dopa.types import Start
from tests.support.environments import Counter, Lock
from tests.support.players import Script, record_lock
from tests.support.runs import ROOT, python_path, read_lines, small, toy, train
from tests.support.tiers import tiered


def curriculum(path, create=Lock, **settings):
    spec = dopa.EnvSpec(create().observation_space, create().action_space, 2, 3, False, create)
    return BackwardCurriculum(spec, None, demonstration=str(path), **settings)


def test_the_start_moves_back_when_enough_episodes_match_what_was_still_to_come(tmp_path):
    def create():
        return Counter(length=10)

    dopa.record_episodes(tmp_path / "x", create(), Script([0] * 10))
    settings = {"stride": 4, "spread": 0, "window": 2, "threshold": 0.5, "tolerance": 0.5}
    course, random = curriculum(tmp_path / "x", create, **settings), np.random.default_rng(0)
    course.choose(1, random)
    starts = []
    for score in 3.4, 3.4, 0, 3.5, 7.4, 7.4, 7.5, 0, 10, 10:
        course.choose(0, random)
        starts.append(len(course.start(0).actions))
        course.record(0, Episode(score, 1))
        if len(starts) == 4:
            course.record(1, Episode(4, 4))  # from the old start, so it says nothing of the new
    assert starts == [6, 6, 6, 6, 2, 2, 2, 2, 0, 0]
    assert course.start(1)[3:5] == (2, 4 + 50) and course.metrics() == {"demonstration_start": 0}


def test_it_retreats_only_when_nothing_matches_and_no_further_than_it_began(tmp_path):
    def create():
        return Counter(length=10)

    dopa.record_episodes(tmp_path / "x", create(), Script([0] * 10))
    settings = {"stride": 2, "spread": 0, "window": 2, "threshold": 1, "retreat": True}
    course, points = curriculum(tmp_path / "x", create, **settings), []
    for scores in (10, 10), (10, 0), (0, 0), (0, 0):
        for score in scores:
            course.choose(0, np.random.default_rng(0))
            course.record(0, Episode(score, 1))
        points.append(course.metrics()["demonstration_start"])
    assert points == [6, 6, 8, 8]


def test_a_share_of_episodes_review_the_later_steps(tmp_path):
    def create():
        return Counter(length=10)

    dopa.record_episodes(tmp_path / "x", create(), Script([0] * 10))
    course = curriculum(tmp_path / "x", create, stride=4, spread=1, review_share=0.4)
    random, starts = np.random.default_rng(0), []
    for _ in range(2000):
        course.choose(0, random)
        starts.append(len(course.start(0).actions))
    expected = [0] * 5 + [0.3, 0.3 + 0.1, 0.1, 0.1, 0.1]
    np.testing.assert_allclose(np.bincount(starts) / 2000, expected, atol=0.03)


@pytest.mark.parametrize("one_life", [False, True])
def test_a_lost_life_ends_the_episode_only_if_asked(one_life):
    game = {"sticky_actions": False, "terminal_on_life_loss": True}
    envs = EnvBatch(
        lambda: dopa.create_atari_environment("MontezumaRevenge", **game), 1, EnvRules(0, "train")
    )
    envs.set_starts({0: Start(one_life=one_life)})
    left = np.array([envs.runners[0].env.get_action_meanings().index("LEFT")])  # off the ledge
    while envs.timesteps().discount.item():
        ended = envs.advance(left)
    assert bool(ended) == envs.timesteps().is_last.item() == one_life


def test_a_lead_in_is_seen_but_is_no_step_and_no_score():
    envs = EnvBatch(lambda: Counter(length=9), 1, EnvRules(0, "train"))
    envs.set_starts({0: Start(actions=[0] * 5, lead_in=2, max_steps=2)})
    rows, ended = [], []
    for _ in range(6):
        row = envs.timesteps()
        rows.append((row.observation.item(), row.is_first.item(), row.is_last.item()))
        ended += envs.advance(np.zeros(1, int)).values()
    assert rows == [(3, 1, 1), (4, 0, 1), (5, 0, 0), (6, 0, 0), (7, 0, 1), (3, 1, 1)]
    assert (ended, envs.steps) == ([Episode(2, 2)], 2)


def test_an_environment_that_does_not_repeat_itself_is_refused(tmp_path):
    class Leaky(Counter):
        def reset(self, **kwargs):
            self.reward += 1
            return super().reset(**kwargs)

    dopa.record_episodes(tmp_path / "x", Leaky(), Script([0] * 3))
    with pytest.raises(dopa.DopaError, match=r"step 1 gives the reward 3\.0, not the recorded 2"):
        curriculum(tmp_path / "x", Leaky)


def test_a_resume_refuses_another_demonstration(tmp_path):
    state = curriculum(record_lock(tmp_path)).get_state()
    dopa.record_episodes(tmp_path / "other", Lock(), Script([2, 2]))
    with pytest.raises(dopa.DopaError, match="another demonstration"):
        curriculum(tmp_path / "other").set_state(state)


@pytest.mark.parametrize("agent", tiered(["ppo", "recurrent_ppo"], quick=["recurrent_ppo"]))
def test_ppo_opens_a_lock_that_chance_opens_once_in_65_536_tries(tmp_path, agent):
    run = train(
        tmp_path / "run",
        *small(agent, toy("Lock")),
        "Runner.num_envs = 8",
        "Runner.num_iterations = 20",
        "Runner.training_steps = 200",
        "PPOAgent.optimizer = @optax.adam()",
        "optax.adam.learning_rate = 3e-3",
        "Runner.curriculum = @BackwardCurriculum",
        f"BackwardCurriculum.demonstration = {record_lock(tmp_path)!r}",
        "BackwardCurriculum.stride = 1",
        "BackwardCurriculum.spread = 0",
        "BackwardCurriculum.threshold = 0.7",
        "BackwardCurriculum.lead_in = 1",
    )
    first, *_, last = read_lines(run / "metrics.jsonl")
    assert first["demonstration_start"] >= 5 and first["train_average_return"] > 0.2
    assert first["eval_average_return"] == 0  # from the true start
    assert (last["demonstration_start"], last["eval_average_return"]) == (0, 1)
    table = dopa.read_experiment(run)
    marked = table.protocol.str.contains("curriculum=BackwardCurriculum")
    assert marked.equals(table.metric == "train_average_return")


@pytest.mark.exhaustive
def test_actors_with_workers_share_one_curriculum_and_open_the_lock(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", python_path(ROOT))
    run = train(
        tmp_path / "run",
        *small("impala", toy("Lock")),
        *("Runner.num_actors = 2", "Runner.num_workers = 1", "Runner.num_envs = 8"),
        *("Runner.num_iterations = 20", "Runner.training_steps = 1500"),
        *("A2CAgent.update_period = 32", "A2CAgent.optimizer = @optax.adam()"),
        "optax.adam.learning_rate = 1e-2",
        "Runner.curriculum = @BackwardCurriculum",
        f"BackwardCurriculum.demonstration = {record_lock(tmp_path)!r}",
        *(f"BackwardCurriculum.{x}" for x in ("stride = 1", "spread = 0", "threshold = 0.7")),
    )
    last = read_lines(run / "metrics.jsonl")[-1]
    assert last["demonstration_start"] == 0 and last["train_average_return"] > 0.5
