"""PettingZoo's parallel games, played by one shared policy."""

import numpy as np
import pytest
from gymnasium import spaces

import dopa
from dopa.envs.batch import EnvBatch, EnvRules
from dopa.envs.observations import stack
from dopa.envs.several_agents import AgentBatch, JointEnv
from tests.support.games import Relay
from tests.support.runs import at_step, read_lines, results, small, train, train_and_copy
from tests.support.tiers import tiered

RELAY = ["import tests.support.games", "Runner.create_environment_fn = @Relay"]
SPREAD = [
    "Runner.create_environment_fn = @create_parallel_environment",
    "create_parallel_environment.game = 'mpe/simple_spread-v4'",
]


def play(timesteps, limit=None):
    envs = AgentBatch(EnvBatch(lambda: JointEnv(Relay()), 2, EnvRules(0, "train", limit)), True)
    seen, ended = [envs.timesteps()], []
    for _ in range(timesteps):
        ended += envs.advance(np.array([0, 0, 0, 0, 1, 1, 1, 1])).items()
        seen.append(envs.timesteps())
    return envs, stack(seen), ended


def drawn(steps, index):
    """F is a first timestep, - one in between, T a terminal, L a time limit, and a space a wait."""
    marks, was_last = "", True
    for is_first, is_last, discount in zip(
        *(x[:, index] for x in (*steps[3:5], steps[2])), strict=True
    ):
        marks += (" " if was_last else "TL"[int(discount)]) if is_last else "-F"[int(is_first)]
        was_last = is_last
    return marks


def test_each_agent_has_its_own_episodes_and_the_game_one_score():
    envs, steps, ended = play(8)
    assert envs.spec.num_envs == 8 and envs.spec.action_space == spaces.Discrete(2, start=1)
    assert [drawn(steps, x) for x in range(4)] == ["F-T F-LF-", "F--L   F-", " F---T  F", " " * 9]
    assert steps.observation[3, 1].tolist() == [1, 3]  # the true last one, to bootstrap from
    assert steps.reward[:7, 6].tolist() == [0, 0, 22, 22, 22, 22, 0]  # nothing for joining
    assert envs.steps == 2 * (11 + 2)
    assert ended == [(0, (4 * 1 + 3 * 11 + 4 * 21, 6)), (1, (4 * 2 + 3 * 12 + 4 * 22, 6))]


def test_the_runners_time_limit_cuts_all_agents_short():
    _, steps, _ = play(4, limit=2)
    assert [drawn(steps, x) for x in range(3)] == ["F-TF-", "F-LF-", " FL F"]


@pytest.mark.parametrize("agent", tiered(["dqn", "recurrent_ppo"], quick=["dqn"]))
def test_a_run_keeps_to_masks_and_resumes_in_workers(tmp_path, agent):
    bindings = *small(agent, RELAY), "Relay.masked = True", "Runner.num_envs = 2"
    train_and_copy(at_step(70), tmp_path / "unbroken", tmp_path / "broken", *bindings)
    train(tmp_path / "broken", *bindings, "Runner.num_workers = 1")
    assert results(tmp_path / "broken") == results(tmp_path / "unbroken")
    last = read_lines(tmp_path / "broken" / "metrics.jsonl")[-1]
    score = 10 * (3 + 2 * 4) + (1 + 2 + 1 + 2) + (1 + 2 + 1) + (2 + 1 + 2 + 1)
    assert (last["eval_average_return"], last["train_is_success"]) == (score, 1)
    assert dopa.load_policy(tmp_path / "broken").evaluate(3) == [score] * 3


@pytest.mark.parametrize("agent", tiered(["ppo", "sac"], quick=["sac"]))
def test_the_real_package_trains_resumes_and_is_filmed(tmp_path, agent):
    continuous = f"create_parallel_environment.continuous_actions = {agent == 'sac'}"
    bindings = *small(agent, SPREAD), continuous
    train_and_copy(at_step(70), tmp_path / "unbroken", tmp_path / "broken", *bindings)
    assert results(train(tmp_path / "broken", *bindings)) == results(tmp_path / "unbroken")
    policy = dopa.load_policy(tmp_path / "broken")
    game = policy.create_environment().unwrapped.game
    observations, _ = game.reset(seed=0)
    actions = policy.predict(list(observations.values())).action
    assert [action in game.action_space("agent_0") for action in actions] == [True] * 3
    if agent == "ppo":
        policy.evaluate(1, video=tmp_path / "game.gif")
        assert (tmp_path / "game.gif").stat().st_size > 1000


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("game = 'mpe/simple_adversary-v3'", "need the same spaces, but adversary_0 has"),
        ("game = 'mpe/simple_spread-v1'", "Did you mean 'mpe/simple_spread-v4'"),
        ("agents = 3", "Correct or remove create_parallel_environment.agents"),
    ],
)
def test_a_wrong_game_is_refused(tmp_path, binding, message):
    with pytest.raises(dopa.DopaError, match=message):
        train(tmp_path, *small("ppo", SPREAD), f"create_parallel_environment.{binding}")
