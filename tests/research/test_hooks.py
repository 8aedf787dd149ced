"""What a researcher can change in a replay agent, through public names alone."""

import ast
import re
from pathlib import Path

import gin
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import dopa
from dopa.checkpoint.policy_folder import read_policy
from tests.support import manual
from tests.support.runs import (
    ROOT,
    assembled,
    at_step,
    create_experiment,
    gym,
    python_path,
    read_lines,
    results,
    small,
    toy,
    train,
    train_and_copy,
)
from tests.support.tiers import tiered


class Diary:
    """Notes, for each update, its steps, the target's syncs so far and whether work was due."""

    def init_own_state(self, params, key):
        return jnp.full((200, 3), -1)

    def after_update(self, learner, batch, key):
        note = jnp.array([learner.steps, learner.target_syncs, self.is_due(10, learner.updates)])
        return learner._replace(own_state=learner.own_state.at[learner.updates].set(note)), {}


@gin.configurable
class DiaryDQN(Diary, dopa.DQNAgent):
    pass


@gin.configurable
class FourfoldDQN(DiaryDQN):
    def updates_due(self, steps):
        return 4 * super().updates_due(steps)


@pytest.mark.parametrize(
    "bindings",
    [
        ["DQNAgent.updates_per_period = 4"],
        ["DQNAgent.updates_per_period = 4", "Runner.num_envs = 5", "Runner.replay_memory = 'host'"],
        ["Runner.create_agent_fn = @FourfoldDQN", "Runner.num_envs = 3"],
    ],
)
def test_several_updates_in_a_period_leave_the_other_periods_in_steps(bindings):
    periods = "DQNAgent.update_period = 3", "DQNAgent.target_update_period = 7"
    base = *small("dqn", toy("Counter")), "Runner.create_agent_fn = @DiaryDQN", *periods
    with assembled(*base, *bindings) as assembly:
        training = create_experiment(assembly).training
        while training.steps < 60 or not training.is_between_rollouts:
            training.advance()
        learner = training.state.agent.learner
    expected = [
        [steps, (steps - 21) // 7, turn == 0 and steps // 10 > (steps - 3) // 10]
        for steps in range(23, training.steps + 1, 3)
        for turn in range(4)
    ]
    assert learner.own_state[learner.own_state[:, 0] >= 0].tolist() == expected
    assert learner.optimizer_state[0].count == len(expected) >= 52


class Auxiliary:
    def init_auxiliary(self, params, key, observations):
        return jnp.float32(0)

    def auxiliary_loss(self, params, learner, batch, key):
        rewards = jnp.where(batch.sequence.is_transition, batch.sequence.reward, 0)
        return (params["auxiliary"] - rewards.max(1)) ** 2, {"guess": params["auxiliary"]}


AUXILIARY = {
    name: gin.configurable(f"Auxiliary{name}")(type("Agent", (Auxiliary, getattr(dopa, name)), {}))
    for name in ("DQNAgent", "SACAgent", "CrossQAgent")
}


@pytest.mark.parametrize(
    ("agent", "name"),
    tiered([("dqn", "DQNAgent"), ("sac", "SACAgent"), ("crossq", "CrossQAgent")], ["dqn", "sac"]),
)
def test_an_auxiliary_loss_trains_its_own_weights_with_priorities(tmp_path, agent, name):
    owner = "DQNAgent" if agent == "dqn" else "SACAgent"
    settings = (
        "sequence_length = 2",
        "replay = @PrioritizedReplayBuffer",
        "optimizer = @optax.sgd()",
    )
    train(
        tmp_path,
        *small(agent, toy("Counter", reward=0.5, continuous=agent != "dqn", clock=False)),
        *(f"{owner}.{each}" for each in (*settings, "update_period = 1")),
        "PrioritizedReplayBuffer.importance_exponent = 0",
        "optax.sgd.learning_rate = 0.01",
        f"Runner.create_agent_fn = @Auxiliary{name}",
    )
    updates = sum(line["updates"] for line in read_lines(tmp_path / "metrics.jsonl"))
    expected = 0.5 * (1 - 0.98**updates)  # each step takes 2% off the gap
    assert read_policy(tmp_path).weights["params/auxiliary"] == pytest.approx(expected, rel=1e-4)
    assert 0 < read_lines(tmp_path / "metrics.jsonl")[-1]["guess"] < expected
    assert len(dopa.load_policy(tmp_path).evaluate(1)) == 1


def test_a_reset_redraws_only_its_layers_and_clears_their_moments():
    with assembled(
        *small("dqn"), "DQNAgent.optimizer = @optax.adamw()", "optax.adamw.learning_rate=1"
    ) as x:
        agent, key = x.agent, jax.random.key(1)
        learner = jax.tree.map(jnp.ones_like, jax.jit(agent.init)(jax.random.key(0)).learner)
        fresh = jax.jit(agent.fresh_params)(key)["params"]
        after = jax.jit(lambda: agent.reset(learner, key, layers="Dense_1", keep=0.25))()
        with pytest.raises(dopa.DopaError, match="There are: params/Dense_0, params/Dense_1"):
            agent.reset(learner, key, layers="Conv")
    weights, adam = after.params["params"], after.optimizer_state[0]
    np.testing.assert_allclose(
        weights["Dense_1"]["kernel"], 0.25 + 0.75 * fresh["Dense_1"]["kernel"], 1e-5
    )
    assert (weights["Dense_0"]["kernel"] == 1).all() and adam.count == 1
    for moments in adam.mu["params"], adam.nu["params"]:
        assert (moments["Dense_0"]["kernel"] == 1).all() and not moments["Dense_1"]["kernel"].any()
    assert all((x == 1).all() for x in jax.tree.leaves(after.target_params))


@pytest.mark.exhaustive
def test_another_agents_encoder_is_taken_and_stays_frozen(tmp_path, capsys):
    encoder = "MLPEncoder.hidden_units = [8]", "DQNAgent.encoder = @MLPEncoder"
    shared = "ActorCriticNetwork.share_torso = True", "PPOAgent.encoder = @MLPEncoder"
    first = train(tmp_path / "first", *small("ppo"), *encoder, *shared)
    bindings = *small("dqn"), *encoder, f"Runner.initial_policy = {str(first)!r}"
    with pytest.raises(dopa.DopaError, match="initial_layers = '' to take what fits"):
        train(tmp_path / "refused", *bindings)
    with pytest.raises(
        dopa.DopaError, match=r"No layer .* matches .*'Conv'.* It has network/params/"
    ):
        train(tmp_path / "refused", *bindings, "Runner.initial_layers = 'Conv'")
    frozen = (
        "DQNAgent.optimizer = [@optax.adamw(), @freeze_layers()]",
        "optax.adamw.learning_rate = 0.1",
    )
    second = train(tmp_path / "second", *bindings, "Runner.initial_layers = 'Encoder'", *frozen)
    said = "params/MLPEncoder_0/Dense_0. Left fresh: params/Dense_0, params/Dense_1."
    assert said in capsys.readouterr().out
    before, after = read_policy(first).weights, read_policy(second).weights
    name = "params/MLPEncoder_0/Dense_0/kernel"
    np.testing.assert_array_equal(after[f"params/{name}"], before[f"params/network/{name}"])
    assert after["params/params/Dense_1/bias"].any()


@gin.configurable
class LastStepReplay:
    """Holds one transition of each environment, and how often each was learned from."""

    has_priorities = True

    def __init__(self, num_envs, gamma, flaw=""):
        self.num_envs, self.gamma, self.flaw = num_envs, gamma, flaw

    def init(self, example):
        return self.add((None, jnp.zeros(self.num_envs)), example)

    def add(self, state, trajectory):
        steps = jax.tree.map(lambda x: x[-2:], trajectory.steps)
        uses = state[1][:1] if self.flaw == "add" and state[0] else state[1]
        return (steps, trajectory.actions[-1]), uses

    def sample(self, state, key, update):
        (steps, action), uses = state
        return dopa.Batch(
            *(steps.observation[0], None, action[:, None] if self.flaw == "sample" else action, ()),
            *(steps.reward[1], self.gamma * steps.discount[1], steps.observation[1], None),
            *(jnp.float32(~steps.is_last[0]), uses),
        )

    def set_priorities(self, state, batch, priorities):
        return state[0], state[1] + 1


OWN_REPLAY = *small("dqn"), "Runner.num_envs = 2", "DQNAgent.replay = @LastStepReplay"


@pytest.mark.parametrize("memory", ["device", "host"])
def test_a_replay_of_the_users_own_keeps_its_state_and_resumes(tmp_path, memory):
    bindings, seen = (*OWN_REPLAY, f"Runner.replay_memory = {memory!r}"), []

    def watch(experiment):
        state = experiment.training.state.agent
        seen.append((state.replay[1].tolist(), int(state.updates)))
        return experiment.training.steps >= 70

    train_and_copy(watch, tmp_path / "unbroken", tmp_path / "broken", *bindings)
    assert all(uses == [updates] * 2 for uses, updates in seen) and seen[-1][1] > 10
    assert results(train(tmp_path / "broken", *bindings)) == results(tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        (
            "LastStepReplay.flaw = 'add'",
            r"LastStepReplay.add must return a state like that of `init`",
        ),
        (
            "LastStepReplay.flaw = 'sample'",
            r"sample .* action has the shape \(2,\), but .* \(2, 1\)",
        ),
        ("DQNAgent.update_horizon = 3", "no `update_horizon` parameter"),
        ("DQNAgent.monte_carlo_weight = 0.5", "subclass"),
        (
            "DQNAgent.replay = @optax.identity",
            "has no has_priorities, init|has no has_priorities, add",
        ),
        ("Runner.num_actors = 1", "its own kind of replay"),
    ],
)
def test_a_wrong_replay_is_refused_before_training(tmp_path, binding, message):
    with pytest.raises(dopa.DopaError, match=message):
        train(tmp_path / "run", *OWN_REPLAY, binding)
    assert not (tmp_path / "run").exists()


@pytest.fixture
def manuals_files(tmp_path, monkeypatch):
    for page in "tutorial-research.md", "research.md":
        manual.write_files(page, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", python_path(ROOT))


def test_the_manuals_replay_draws_only_from_its_window(manuals_files):
    own = "import recent", "DQNAgent.replay = @RecentReplay", "RecentReplay.window = 5"
    with assembled(*small("dqn"), *own, "ReplayBuffer.batch_size = 200") as assembly:
        training = create_experiment(assembly).training
        while training.steps < 40:
            training.advance()
        state = training.state.agent.replay
        slots = jax.jit(assembly.agent.replay.sample)(state, jax.random.key(0)).slot
    assert len(set(slots.tolist())) >= 4 and slots.min() >= state.ring.cursor - 5


TRAINERS = {
    "stepped": ["Runner.num_envs = 2", "Runner.num_devices = 2"],
    "host": ["Runner.replay_memory = 'host'", "Runner.overlap_updates = True"],
    "fused": gym("phys2d/CartPole-v1"),
    "actors": ["Runner.num_actors = 1", "ApeX.rollout_length = 5"],
}


@pytest.mark.parametrize("trainer", tiered(TRAINERS, quick=["stepped"]))
def test_the_tutorials_agent_works_in_every_trainer(manuals_files, trainer):
    source = Path("plastic.py").read_text()
    assert len(source.splitlines()) < 80 and not re.search(r"\._[a-z]|from dopa", source)
    bindings = "include 'plastic.gin'", *small("dqn"), *TRAINERS[trainer]
    bindings += "Runner.create_agent_fn = @PlasticDQN", "PlasticDQN.reset_period = 40"
    unbroken, broken = Path("unbroken"), Path("broken")
    train_and_copy(at_step(70), unbroken, broken, *bindings)
    last = read_lines(train(broken, *bindings) / "metrics.jsonl")[-1]
    assert last["prediction_loss"] > 0 and 3 < last["horizon"] < 7 and last["updates"] > 150
    assert trainer == "actors" or results(broken) == results(unbroken)
    assert len(dopa.load_policy(broken).evaluate(2)) == 2


def test_type_checkers_see_the_same_names_as_programs():
    stub = ast.parse((ROOT / "dopa" / "__init__.pyi").read_text())
    homes = {x.names[0].name: x.module for x in stub.body if isinstance(x, ast.ImportFrom)}
    assert homes.keys() == {*dopa.__all__, "networks", "rl"}
    assert all(homes[name] == getattr(dopa, name).__module__ for name in dopa.__all__)
    assert dopa.rl.huber(3.0) == optax.huber_loss(3.0)
