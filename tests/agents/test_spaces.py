import copy

import jax
import numpy as np
import pytest
from gymnasium import spaces

import dopa
from dopa.agents.inputs import Inputs
from dopa.envs.text import with_text_as_words
from dopa.types import Step, Trajectory
from tests.support.environments import CONTINUOUS, DISCRETE, Sampler
from tests.support.runs import assembled, create_experiment, read_lines, small, toy, train

VECTOR = spaces.Box(-1, 1, (3,))
EVERYTHING = spaces.Dict(
    {
        "image": spaces.Box(0, 255, (60, 80, 3), np.uint8),
        "grid": spaces.Box(0, 1, (14, 14, 5), bool),
        "a/b.c": spaces.Box(-np.inf, np.inf, (2,), np.float64),
        "text": spaces.Text(9, charset="ab ."),
        "scalar": spaces.Box(-9, 9, (), np.int64),
        "nested": spaces.Tuple(
            [
                spaces.Discrete(5, start=-2),
                spaces.MultiDiscrete([[2, 3], [4, 5]]),
                spaces.Dict(
                    {"flags": spaces.MultiBinary(3), "rank4": spaces.Box(0, 1, (2, 1, 2, 2))}
                ),
            ]
        ),
    }
)
ASYMMETRIC = spaces.Box(
    np.array([[0.1, -7.0], [5.0, 2.0]]), np.array([[0.3, -1.0], [9.0, 2.0]]), dtype=np.float64
)


def sampler(observations, actions):
    return lambda: Sampler(copy.deepcopy(observations), actions)


def check_trains_and_reloads(folder, agent, observations, actions, *bindings):
    create = sampler(observations, actions)
    train(folder, *small(agent), "Runner.num_envs = 2", *bindings, create_environment_fn=create)
    assert read_lines(folder / "metrics.jsonl")[-1]["updates"] > 0
    policy, env = dopa.load_policy(folder), create()
    assert policy.spec.observation_space == with_text_as_words(observations, 64)
    assert policy.spec.action_space == actions
    env.step(policy.act(env.reset(seed=0)[0]))  # which checks the action


@pytest.mark.exhaustive
def test_every_kind_of_observation_at_once(tmp_path):
    """test_encoders.py traces the other agents on it."""
    bindings = "DQNAgent.normalize_observations = True", "DQNAgent.stack_size = 2"
    check_trains_and_reloads(tmp_path, "dqn", EVERYTHING, DISCRETE, *bindings)


@pytest.mark.parametrize(
    ("agent", "observations", "actions"),
    [
        ("dqn", spaces.Discrete(4, start=3), spaces.Discrete(3, start=-7)),
        ("ppo", VECTOR, spaces.MultiDiscrete([[2, 5], [3, 1]], start=[[1, -3], [0, 4]])),
        ("ppo", spaces.MultiBinary(4), spaces.MultiBinary([2, 3])),
        ("ppo", VECTOR, ASYMMETRIC),
        ("sac", VECTOR, ASYMMETRIC),
    ],
)
def test_actions_arrive_inside_their_space(tmp_path, agent, observations, actions):
    check_trains_and_reloads(tmp_path, agent, observations, actions)


@pytest.mark.parametrize(
    ("agent", "actions", "fitting"),
    [
        ("dqn", CONTINUOUS, "@SACAgent or @PPOAgent"),
        ("dqn", spaces.MultiBinary(2), "to @PPOAgent"),
        ("sac", DISCRETE, "@DQNAgent or @PPOAgent"),
        ("sac", spaces.Box(0, np.inf, (1,)), "to @PPOAgent"),
        ("ppo", spaces.Tuple([DISCRETE]), "No agent.*ActionWrapper"),
    ],
)
def test_a_mismatch_names_the_agents_that_fit(tmp_path, agent, actions, fitting):
    with pytest.raises(dopa.DopaError, match=fitting):
        train(tmp_path, *small(agent), create_environment_fn=sampler(VECTOR, actions))


def test_a_mask_in_the_observation_holds_in_training_evaluation_and_the_loaded_policy(tmp_path):
    train(tmp_path, *small("dqn", toy("Masked", in_observation=True)))
    assert dopa.load_policy(tmp_path).evaluate(3) == [-5] * 3


def test_stacks_are_zero_padded_newest_last_and_the_same_when_learning():
    inputs = Inputs(dopa.EnvSpec(spaces.Box(0, 9, ()), DISCRETE), stack_size=3, normalize=False)
    is_first = np.array([0, 0, 1, 0, 0, 0], bool)[:, None]
    steps = Step(np.arange(1.0, 7.0)[:, None], None, None, is_first, None)
    stacked = inputs.stack_trajectory(Trajectory(steps, None, None, np.array([[7.0, 8.0, 9.0]])))
    assert stacked[:, 0].tolist() == [
        [8, 9, 1],
        [9, 1, 2],
        [0, 0, 3],
        [0, 3, 4],
        [3, 4, 5],
        [4, 5, 6],
    ]


def test_normalisation_evens_out_columns_of_very_different_scale():
    columns = spaces.Box(np.float32([0, 1e6, 5]), np.float32([1e-6, 2e6, 5]))
    create = sampler(spaces.Dict({"columns": columns, "kind": spaces.Discrete(3)}), DISCRETE)
    bindings = *small("ppo"), "PPOAgent.normalize_observations = True"
    with assembled(*bindings, create_environment_fn=create) as assembly:
        training = create_experiment(assembly).training
        for _ in range(1000):
            training.advance()
    columns.seed(0)
    samples = {
        "columns": np.array([columns.sample() for _ in range(1000)]),
        "kind": np.full(1000, 2),
    }
    inputs = jax.device_get(assembly.agent.inputs.normalize(training.policy.normalizer, samples))
    assert inputs["columns"].mean(0) == pytest.approx([0, 0, 0], abs=0.15)
    assert inputs["columns"].std(0) == pytest.approx([1, 1, 0], abs=0.1)
    assert (inputs["kind"] == 2).all()
