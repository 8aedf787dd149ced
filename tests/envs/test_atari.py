import ale_py
import cv2
import gymnasium
import numpy as np
import pytest

import dopa
from dopa.checkpoint import plain_data
from dopa.envs.atari import create_atari_environment
from dopa.envs.atari_names import find_rom
from dopa.envs.batch import EnvBatch, EnvRules

gymnasium.register_envs(ale_py)


def play(env, actions):
    return [(result[0].tobytes(), *result[1:4]) for result in map(env.step, actions)]


def random_actions(env, count):
    return np.random.default_rng(0).integers(env.action_space.n, size=count)


def test_frames_and_rewards_equal_the_protocol_applied_to_the_raw_game():
    env = dopa.create_atari_environment("SpaceInvaders", sticky_actions=False)
    raw = gymnasium.make(
        "ALE/SpaceInvaders-v5", frameskip=1, repeat_action_probability=0.0, obs_type="grayscale"
    )
    assert env.action_space == raw.action_space
    first = cv2.resize(raw.reset(seed=0)[0], (84, 84), interpolation=cv2.INTER_AREA)
    np.testing.assert_array_equal(env.reset(seed=0)[0], first)
    rewards = []
    for action in random_actions(env, 200):
        frames = [raw.step(action) for _ in range(4)]
        pooled = np.maximum(frames[2][0], frames[3][0])
        observation, reward, *_ = env.step(action)
        np.testing.assert_array_equal(
            observation, cv2.resize(pooled, (84, 84), interpolation=cv2.INTER_AREA)
        )
        assert reward == sum(frame[1] for frame in frames)
        rewards.append(reward)
    assert max(rewards) > 1  # not clipped


def test_a_quarter_of_frames_repeat_the_previous_action():
    env = dopa.create_atari_environment("Freeway", frame_skip=1, observation_type="ram")
    observation, _ = env.reset(seed=0)
    assert (observation.shape, observation.dtype) == ((128,), np.uint8)
    env.step(0)
    repeats = []
    for _ in range(4000):
        before = env.get_state()["played"][-1]
        env.step(1 if before == 0 else 0)
        repeats.append(env.get_state()["played"][-1] == before)
    assert np.mean(repeats) == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("game", ["Pong", "Qbert", "Tetris", "RoadRunner"])
def test_an_episode_depends_only_on_its_seed_and_survives_saving(game):
    used, fresh = dopa.create_atari_environment(game), dopa.create_atari_environment(game)
    actions = random_actions(used, 100)
    used.reset(seed=1)
    play(used, actions)
    frames_of_other_seed = used.get_state()["played"]
    np.testing.assert_array_equal(used.reset(seed=0)[0], fresh.reset(seed=0)[0])
    expected = play(used, actions)
    assert play(fresh, actions) == expected
    assert fresh.get_state()["played"] != frames_of_other_seed

    used.reset(seed=0)
    for start in range(0, 100, 25):
        assert fresh.set_state(plain_data.unpack(plain_data.pack(used.get_state())))
        assert play(fresh, actions[start : start + 25]) == expected[start : start + 25]
        play(used, actions[start : start + 25])


@pytest.mark.parametrize(("terminal_on_life_loss", "cuts"), [(False, 1), (True, 3)])
def test_a_lost_life_cuts_the_bootstrap_but_not_the_game_or_its_score(terminal_on_life_loss, cuts):
    def create():
        return dopa.create_atari_environment(
            "SpaceInvaders", terminal_on_life_loss=terminal_on_life_loss
        )

    envs, rows, ended = EnvBatch(create, 1, EnvRules(0, "train")), [], {}
    while not ended:
        ended = envs.advance(np.array([1]))
        rows.append(envs.timesteps())
    assert sum(row.discount[0] == 0 for row in rows) == cuts
    assert not any(row.is_first[0] for row in rows)
    assert envs.runners[0].env.ale.game_over()
    assert ended[0] == (sum(row.reward[0] for row in rows), len(rows))


def test_the_step_limit_is_a_truncation():
    env = dopa.create_atari_environment("Breakout", max_episode_steps=5)
    env.reset(seed=0)
    assert [row[2:] for row in play(env, [0] * 5)] == [(False, False)] * 4 + [(False, True)]
    assert dopa.create_atari_environment("Pong").metadata["protocol"]["max_episode_steps"] == 27_000


@pytest.mark.parametrize(
    "name",
    ["SpaceInvaders", "space_invaders", "spaceinvaders", "Space Invaders", "ALE/SpaceInvaders-v5"],
)
def test_spellings_of_a_game(name):
    assert find_rom(name) == "space_invaders"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Brekout", "Did you mean 'Breakout'"),
        ("PongDeterministic-v4", "game_name = 'Pong'\n.*sticky_actions = False"),
        ("Pong-ram-v0", "sticky_actions = True\n.*observation_type = 'ram'"),
        ("Combat", "cannot play Combat"),
    ],
)
def test_names_that_are_refused(name, message):
    with pytest.raises(dopa.DopaError, match=message):
        dopa.create_atari_environment(name)


def test_mode_difficulty_and_all_actions_are_ales_own_and_part_of_the_protocol():
    settings = {"mode": 5, "difficulty": 1, "full_action_space": True}
    env = create_atari_environment("SpaceInvaders", False, observation_type="ram", **settings)
    assert env.metadata["protocol"].items() >= settings.items()
    assert env.action_space.n == 18 and env.get_action_meanings()[-1] == "DOWNLEFTFIRE"
    usual = create_atari_environment("SpaceInvaders", False, observation_type="ram", mode=0)
    assert not usual.metadata["protocol"].keys() & settings.keys()
    ales = ale_py.AtariEnv(
        "space_invaders", obs_type="ram", frameskip=4, repeat_action_probability=0, **settings
    )
    for _ in range(2):  # every episode is of that variant
        last = []
        for each in env, ales, usual:
            each.reset(seed=0)
            last.append([each.step(1)[0] for _ in range(100)][-1])
        assert (last[0] == last[1]).mean() > 0.95 > (last[0] == last[2]).mean()
    with pytest.raises(dopa.DopaError, match=r"Pong has no mode 9\. .*mode to one of 0, 1\."):
        create_atari_environment("Pong", mode=9)


@pytest.mark.parametrize("game", ["Breakout", "Boxing"])  # a paddle, and all 18 actions
def test_continuous_actions_are_ales_own(game):
    settings = {"continuous_action_threshold": 0.3}
    env = create_atari_environment(game, False, observation_type="ram", **settings)
    ales = ale_py.AtariEnv(
        game.lower(), obs_type="ram", repeat_action_probability=0, continuous=True, **settings
    )
    assert env.action_space == ales.action_space
    assert env.metadata["protocol"].items() >= settings.items()
    env.reset(seed=0), ales.reset(seed=0)
    for action in np.float32(
        [(x, angle, x) for x in (0.2, 0.9) for angle in np.arange(-3, 3, 0.75)]
        + [(x, angle, 1 - x) for x in (0.1, 0.8) for angle in np.arange(-3, 3, 0.75)]
    ).repeat(3, 0):
        assert env.step(action)[0].tolist() == ales.step(action)[0].tolist()
    assert len(set(env.get_state()["played"])) == 18


def test_a_state_holds_the_paddles_speeds_and_a_sticky_frame_repeats_them():
    env, other = (
        create_atari_environment("Breakout", continuous_action_threshold=0.5) for _ in range(2)
    )
    env.reset(seed=0), other.reset(seed=1), env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(60)]
    for action in actions:
        env.step(action)
    state = env.get_state()
    is_stuck = np.float32(state["strengths"][::4]) != np.array(actions)[:, 0]
    assert 0.1 < is_stuck.mean() < 0.4
    assert other.set_state(state)
    assert not other.set_state(state | {"strengths": [1.0] * 240})
