import json
import re
import sys

import gymnasium
import numpy as np
import pygame
import pytest
from gymnasium import spaces

import dopa
from dopa import record
from dopa.datasets.demonstration import read
from dopa.envs.actions import action_converter
from dopa.envs.text import number_words, with_text_as_words
from dopa.imitation.checking import load_demonstration
from dopa.imitation.expert import as_trajectory
from dopa.imitation.keyboard import Keyboard
from tests.support.environments import Counter, Sampler
from tests.support.players import RandomPlayer, Script
from tests.support.runs import gym, small, train


def cartpole(**settings):
    return dopa.create_gym_environment("CartPole-v1", **settings)


def load(path, create=cartpole, replays=1):
    env = create()
    space = with_text_as_words(env.observation_space, 9)
    spec = dopa.EnvSpec(space, env.action_space, create_environment=create)
    return load_demonstration(Script([]), str(path), spec, replays=replays), spec


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "new" / "demo.npz"
    assert dopa.record_episodes(path, cartpole(), Script([0, 1] * 3), episodes=2, max_steps=6) == [
        6,
        6,
    ]
    return path


def tamper(path, name, change):
    arrays = dict(np.load(path, allow_pickle=False))
    np.savez(path, **arrays | {name: change(arrays[name])})


def with_header(**fields):
    return lambda x: np.frombuffer(json.dumps(json.loads(x.tobytes()) | fields).encode(), np.uint8)


def at(index):
    return lambda x: (x.T + (np.arange(len(x)) == index)).T.astype(x.dtype)


def test_it_holds_what_gymnasium_gives(path):
    episodes, env = load(path)[0].episodes, gymnasium.make("CartPole-v1")
    assert len({episode.seed for episode in episodes}) == 2
    for seed, (observations,), actions, rewards, terminated in episodes:
        expected = [env.reset(seed=seed)[0], *(env.step(action)[0] for action in [0, 1] * 3)]
        np.testing.assert_array_equal(observations, expected)
        assert (actions.tolist(), rewards.tolist(), terminated) == ([0, 1] * 3, [1] * 6, False)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("rewards", at(8), "episode 1, step 3 gives the reward 1.0, not the recorded 2.0"),
        ("observations_0", at(4), "episode 0, step 4 gives another observation"),
        ("observations_0", at(7), "episode 1, the reset gives another observation"),
        ("actions", at(2), "episode 0, step 3 gives another observation"),
        ("actions", at(1), "step 2 takes the action 2, which is not in Discrete"),
        ("actions", lambda x: x[:-1], "11 rows of actions, but its episodes need 12"),
        ("observations_0", lambda x: x[:, :3], r"shape \(3,\), not \(4,\)"),
        ("rewards", lambda x: x.astype(object), "not a whole dopa-demonstration"),  # a pickle
        ("rewards", lambda x: x * np.nan, "not a whole dopa-demonstration"),
        ("header", with_header(version=2), "version 2.*Upgrade dopa"),
        ("header", with_header(episodes=[]), "not a whole dopa-demonstration"),
    ],
)
def test_a_mismatch_names_the_file_and_the_step(path, name, change, message):
    tamper(path, name, change)
    with pytest.raises(dopa.DopaError, match=f"{re.escape(str(path))}.*{message}"):
        load(path)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (
            lambda: gymnasium.make("Acrobot-v1"),
            "environment is CartPole-v1, but here it is Acrobot",
        ),
        (lambda: cartpole(sutton_barto_reward=True), "sutton_barto_reward is unset, but here it"),
        (lambda: cartpole(fixed_seed=3), "fixed_seed is unset, but here it is 3"),
        (lambda: cartpole(max_episode_steps=4), "step 4 ends the episode"),
    ],
)
def test_another_environment_is_refused(path, create, message):
    with pytest.raises(dopa.DopaError, match=message):
        load(path, create)


def test_missing_and_broken_files(path):
    whole = path.read_bytes()
    for content in b"", b"text", whole[:-30], whole[:200] + bytes(9) + whole[209:]:
        path.write_bytes(content)
        with pytest.raises(dopa.DopaError, match="not a whole dopa-demonstration"):
            read(path)
    for source, message in (path.parent / "none", "cannot be read"), ("dopa:x", "dopa:cartpole"):
        with pytest.raises(dopa.DopaError, match=message):
            read(source)


@pytest.mark.parametrize(
    "actions",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3]], start=[[1, 5]]),
        spaces.MultiBinary(2),
        spaces.Box(np.float32([[0, -4]]), np.float32([[1, 8]])),
    ],
    ids=str,
)
def test_any_spaces_become_an_agents_rows(tmp_path, actions):
    def create():
        fields = [("z", spaces.Text(12)), ("a", spaces.Tuple([spaces.Discrete(9)]))]
        return Sampler(spaces.Dict(fields), actions)

    dopa.record_episodes(tmp_path / "x", create(), RandomPlayer(actions), episodes=2)
    stored, spec = load(tmp_path / "x", create)
    rows, first = as_trajectory(stored, spec), stored.episodes[0]
    observation, end = create().reset(seed=first.seed)[0], len(first.actions)
    assert (rows.steps.observation["z"][0, 0] == number_words(observation["z"], 9)).all()
    assert rows.steps.observation["a"][0][0, 0] == observation["a"][0]
    assert rows.steps.is_last.nonzero()[0].tolist() == [end, len(rows.actions)]
    assert rows.steps.is_first.nonzero()[0].tolist() == [0, end + 1]
    assert (rows.steps.discount == ~rows.steps.is_last).all() and not rows.steps.reward.any()
    placed = [action_converter(actions)(action) for action in rows.actions[:end, 0]]
    np.testing.assert_allclose(placed, first.actions, atol=1e-6)


def test_nothing_is_overwritten_or_lost(path, tmp_path):
    with pytest.raises(dopa.DopaError, match="exists already"):
        dopa.record_episodes(path, cartpole(), Script([]))
    with pytest.raises(dopa.DopaError, match="chose 7"):
        dopa.record_episodes(tmp_path / "x", cartpole(), Script([1, 0, 7]))
    assert read(tmp_path / "x").episodes[0].actions.tolist() == [1, 0]


def run_record(monkeypatch, *flags):
    monkeypatch.setattr(sys, "argv", ["record", *map(str, flags)])
    record.main()


def test_the_command_records_a_policy(tmp_path, monkeypatch):
    run, output = train(tmp_path / "run", *small()), tmp_path / "x.npz"
    run_record(monkeypatch, "--checkpoint", run, "--output", output, "--episodes=2")
    policy, episodes = dopa.load_policy(run), load(output)[0].episodes
    assert len(episodes) == 2
    assert [policy.act(x) for x in episodes[1].observations[0][:-1]] == episodes[1].actions.tolist()


def post(monkeypatch, *events):
    """Real key events, in a window that nobody sees: '+a' goes down and '-a' comes up."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    pygame.display.init()
    pygame.event.clear()
    for event in events:
        kind = pygame.KEYDOWN if event[0] == "+" else pygame.KEYUP
        pygame.event.post(pygame.event.Event(kind, key=pygame.key.key_code(event[1:])))


def test_the_command_records_a_step_for_each_key_until_escape(tmp_path, monkeypatch, capsys):
    post(monkeypatch, "+1", "-1", "+x", "+0", "+1", "-0", "-1", "+escape")
    flags = "--keyboard", "--output", tmp_path / "x", "--gin_bindings", *gym("CartPole-v1")
    run_record(monkeypatch, *flags)
    assert load(tmp_path / "x")[0].episodes[0].actions.tolist() == [1, 0, 1]
    assert "return 3 in 3 steps" in capsys.readouterr().out


def test_in_atari_time_runs_and_keys_combine(monkeypatch):
    env = dopa.create_atari_environment("MontezumaRevenge")
    post(monkeypatch)
    keyboard, chosen = Keyboard(env), []
    keyboard.reset(0)
    for events in ["+left"], [], ["+space"], ["-left", "-space"]:
        post(monkeypatch, *events)
        chosen.append(env.get_action_meanings()[keyboard.act(None, None)])
    assert chosen == ["LEFT", "LEFT", "LEFTFIRE", "NOOP"]


def test_keys_of_ones_own(monkeypatch):
    env = Counter(continuous=True)
    env.metadata, env.render = {"render_modes": ["rgb_array"]}, lambda: np.zeros((4, 4, 3))
    post(monkeypatch, "+a")
    keyboard = Keyboard(env, ["a=[0.5]", "none=[0]"])
    keyboard.reset(0)
    assert keyboard.act(None, None).tolist() == [0.5]
    for keys, message in ([], "No keys"), (["a=[2]"], "cannot use"), (["aa=[0]"], "cannot use"):
        with pytest.raises(dopa.DopaError, match=message):
            Keyboard(env, keys)
