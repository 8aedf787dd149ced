"""DeepMind Control and gymnasium-robotics, with the real packages."""

import numpy as np
import pytest

import dopa
from dopa.envs import packages
from dopa.envs.pixels import create_pixel_environment
from tests.support.opengl import require_opengl
from tests.support.runs import at_step, gym, results, small, train, train_and_copy
from tests.support.tiers import tiered

SWINGUP = "dm_control/cartpole-swingup-v0"


def test_a_task_is_the_suites_own_and_its_end_is_a_time_limit():
    env = dopa.create_gym_environment(SWINGUP, action_repeat=4)
    from dm_control import suite

    first, _ = env.reset(seed=3)
    own = suite.load("cartpole", "swingup")
    own.reset()
    with own.physics.reset_context():
        own.physics.set_state(env.unwrapped._env.physics.get_state())
    for step in range(250):
        observation, reward, terminated, truncated, _ = env.step(np.float32([0.5]))
        timesteps = [own.step([0.5]) for _ in range(4)]
        assert reward == pytest.approx(sum(each.reward for each in timesteps))
        assert (terminated, truncated) == (False, step == 249)
    assert observation == pytest.approx(np.hstack([*timesteps[-1].observation.values()]), abs=1e-5)
    assert (env.reset(seed=3)[0] == first).all() and (env.reset(seed=4)[0] != first).any()


@pytest.mark.exhaustive
def test_pixels_show_the_task():
    require_opengl()
    dopa.configure(gin_bindings=[*gym(SWINGUP), "create_gym_environment.render_size = 84"])
    with create_pixel_environment(action_repeat=8) as env:
        first, later = env.reset(seed=0)[0], env.step(np.float32([1]))[0]
    assert first.shape == (84, 84, 3) and first.std() > 10 and (first != later).any()


@pytest.mark.parametrize(
    ("name", "replay"),
    tiered(
        [
            (SWINGUP, "ReplayBuffer"),
            ("dm_control/reacher-easy-v0", "ReplayBuffer"),
            ("FetchReach-v4", "HindsightReplayBuffer"),
            ("FetchPush-v4", "HindsightReplayBuffer"),
            ("PointMaze_UMaze-v3", "HindsightReplayBuffer"),
        ],
        quick=[SWINGUP],
    ),
)
def test_it_resumes_exactly(tmp_path, name, replay):
    bindings = *small("td3", gym(name)), f"TD3Agent.replay = @{replay}"
    train_and_copy(at_step(70), tmp_path / "unbroken", tmp_path / "broken", *bindings)
    assert results(train(tmp_path / "broken", *bindings)) == results(tmp_path / "unbroken")
    assert len(dopa.load_policy(tmp_path / "broken").evaluate(1)) == 1


def test_a_mujoco_that_is_too_new_is_refused_with_the_fix():
    with pytest.raises(dopa.DopaError, match=r"not work with mujoco .* pip install brax older"):
        packages.require_older_mujoco("brax", "99", "1.0", "older")
    packages.require_older_mujoco("brax", "0.1", "1.0", "older")
