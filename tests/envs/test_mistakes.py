"""What environments get wrong, and wrappers whose statistics would stay behind."""

import gin
import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import dopa
from dopa.envs import running_statistics
from dopa.envs.batch import EnvBatch, EnvRules
from dopa.envs.vector import VectorBatch
from tests.support.environments import Counter
from tests.support.runs import at_step, small, train, train_until

RULES = EnvRules(0, "train")


class Changed(Counter):
    def __init__(self, place, value):
        super().__init__()
        self.place, self.value = place, value

    def step(self, action):
        result = [*super().step(action)]
        result[self.place] = self.value
        return result


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (4, None, "info from the environment's step is None"),
        (4, [], r"step is \[\]. Return a dictionary"),
        (4, {"life_lost": np.ones(2)}, "life_lost is array"),
        (2, np.array([True, False]), "terminated is array.*one True or False"),
        (2, [False, False], "terminated is"),
        (2, np.nan, "terminated is nan"),
        (3, {"agent": False}, "truncated is"),
        (3, "False", "truncated is 'False'"),
    ],
)
def test_a_steps_parts(place, value, message):
    with pytest.raises(dopa.DopaError, match=f"In train environment 0, at step 1: .*{message}"):
        EnvBatch(lambda: Changed(place, value), 1, RULES).advance([0])


@pytest.mark.parametrize(("flag", "ends"), [([False], False), (np.ones(1), True), (0, False)])
def test_one_flag_in_any_form(flag, ends):
    assert bool(EnvBatch(lambda: Changed(2, flag), 1, RULES).advance([0])) is ends


def test_no_info_at_a_reset_and_no_result_of_a_step():
    env = Counter()
    envs = EnvBatch(lambda: env, 1, RULES)
    env.step, env.reset = lambda _: None, lambda seed: (np.zeros(1, np.float32), None)
    with pytest.raises(dopa.DopaError, match="did not return 5 values"):
        envs.advance([0])
    with pytest.raises(dopa.DopaError, match="info from the environment's reset is None"):
        EnvBatch(lambda: env, 1, RULES)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [(4, None, "info from"), (2, False, "terminated is False"), (1, np.ones((2, 3)), "rewards is")],
)
def test_a_vector_steps_parts(place, value, message):
    env = SyncVectorEnv([Counter] * 2)
    envs, step = VectorBatch(env, RULES), env.step
    env.step = lambda x: [value if n == place else part for n, part in enumerate(step(x))]
    with pytest.raises(dopa.DopaError, match=message):
        envs.advance(np.zeros(2, int))


def normalized():
    return wrappers.NormalizeObservation(Counter())


def frozen():
    (env := normalized()).update_running_mean = False
    return env


class Holder(Counter):
    def __init__(self):
        super().__init__()
        self.inner = normalized()


@pytest.mark.parametrize(
    ("create", "named"),
    [
        (Counter, []),
        (frozen, []),
        (lambda: wrappers.ClipReward(wrappers.TimeLimit(normalized(), 9), 0, 1), ["Observation"]),
        (lambda: wrappers.NormalizeReward(normalized()), ["Observation", "Reward"]),
        (Holder, ["Observation"]),
        (lambda: SyncVectorEnv([frozen, normalized]), ["Observation"]),
        (lambda: wrappers.vector.NormalizeObservation(SyncVectorEnv([Counter])), ["Observation"]),
        (lambda: wrappers.vector.NormalizeReward(SyncVectorEnv([Counter])), ["Reward"]),
        (lambda: AsyncVectorEnv([normalized] * 2, context="spawn"), ["Observation"]),
        (lambda: AsyncVectorEnv([frozen], context="spawn"), []),
    ],
)
def test_wrappers_that_learn_are_found_at_any_depth(create, named):
    env = create()
    found = running_statistics.find_problems(env)
    env.close()
    assert len(found) == len(named) and all(f"Normalize{x}," in "".join(found) for x in named)


@gin.configurable
def normalized_cartpole(is_normalized=True):
    env = gymnasium.make("CartPole-v1")
    return wrappers.NormalizeObservation(env) if is_normalized else env


WRAPPED = small("dqn", ["Runner.create_environment_fn = @normalized_cartpole"])


@pytest.mark.parametrize(
    "more",
    [
        [],
        ["Runner.num_workers = 1"],
        [
            "normalized_cartpole.is_normalized = False",
            "eval/normalized_cartpole.is_normalized = True",
        ],
    ],
)
def test_a_new_run_is_refused_with_dopas_own_setting(tmp_path, more):
    with pytest.raises(
        dopa.DopaError, match=r"NormalizeObservation.*normalize_observations = True"
    ):
        train(tmp_path / "run", *WRAPPED, *more)
    assert not (tmp_path / "run").exists()


def test_a_run_that_exists_goes_on_and_is_warned_of(tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as earlier:
        earlier.setattr(running_statistics, "find_problems", lambda _: [])
        train_until(at_step(30), tmp_path, *WRAPPED)
    train(tmp_path, *WRAPPED)
    assert "Note: The environment is wrapped in NormalizeObservation" in capsys.readouterr().out
    with pytest.warns(UserWarning, match="scores will be wrong"):
        dopa.load_policy(tmp_path).evaluate(1)


@gin.configurable
class Spike(Counter):
    def __init__(self, place):
        super().__init__(length=1000)
        self.place = place

    def step(self, action):
        result = [*super().step(action)]
        result[self.place] *= 1e19 if self.time == 13 else 1
        return result


@pytest.mark.parametrize(
    ("agent", "place", "bindings"),
    [
        ("ppo", 0, ["PPOAgent.normalize_observations = True"]),
        ("dqn", 0, ["DQNAgent.normalize_observations = True", "Runner.replay_memory = 'host'"]),
        ("ppo", 1, ["Runner.reward_transforms = [@NormalizeRewards]"]),
    ],
)
def test_one_huge_number_under_normalisation_is_named_with_its_step(
    tmp_path, agent, place, bindings
):
    environment = ["Runner.create_environment_fn = @Spike", f"Spike.place = {place}"]
    with pytest.raises(dopa.DopaError, match="At step 13, the environment gave") as refusal:
        train(tmp_path, *small(agent, environment), *bindings)
    assert "learning rate" not in refusal.value.message and not (tmp_path / "policy").exists()
