"""`predict`, `python -m dopa.export`, the Hub and the model card."""

import json
import sys

import flax.linen as nn
import gin
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
import yaml

import dopa
from dopa import export
from dopa.exporting import formats
from dopa.exporting.signature import PolicyFunction
from tests.config.test_shipped_configs import smaller
from tests.support.agents import AGENTS
from tests.support.hub import Hub
from tests.support.runs import execute, gym, small, toy, train
from tests.support.tiers import tiered

WITHOUT_JAX = """
import sys
sys.modules["jax"] = sys.modules["dopa"] = None
import numpy as np, onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
observations, starts = np.load(sys.argv[2]).values()
names, actions = [each.name for each in session.get_outputs()], []
types = {"tensor(uint8)": np.uint8, "tensor(float)": np.float32, "tensor(bool)": bool}
inputs = {each.name: np.zeros(each.shape, types[each.type]) for each in session.get_inputs()}
for observation, is_first in zip(observations, starts):
    given = {"observation": observation[None], "is_first": is_first[None]}
    inputs = {name: given.get(name, x) for name, x in inputs.items()}
    outputs = dict(zip(names, session.run(None, inputs)))
    inputs |= {name[5:]: x for name, x in outputs.items() if name.startswith("next_")}
    actions.append(outputs["action"][0].tolist())
print(actions)
"""
BRIEF = "Runner.num_iterations = 1", "Runner.evaluation_steps = 0"


def run_export(monkeypatch, *flags):
    monkeypatch.setattr(sys, "argv", ["export", *map(str, flags)])
    export.main()


def play(policy, steps):
    """The observations that it met, which of them began an episode, and its actions."""
    env, seen, is_over = policy.create_environment(), [], True
    for step in range(steps):
        if is_over:
            observation, _ = env.reset(seed=step)
            policy.reset()
        seen.append((observation, is_over, action := policy.act(observation)))
        observation, _, *endings, _ = env.step(action)
        is_over = any(endings) or step == steps // 2
    return [*map(np.array, zip(*seen, strict=True))]


@pytest.mark.parametrize("name", ["pong", "pendulum", "recurrent_ppo"])
def test_onnxruntime_without_jax_gives_the_same_actions(tmp_path, monkeypatch, capsys, name):
    source = f"dopa:{name}"
    if name == "recurrent_ppo":
        more = "PPOAgent.normalize_observations = True", "PPOAgent.greedy_eval = False"
        source = train(tmp_path / "run", *small(name, gym("Pendulum-v1")), *BRIEF, *more)
    run_export(monkeypatch, "--checkpoint", source, "--output", tmp_path / "new" / "p.onnx")
    output = capsys.readouterr().out
    assert "    observation: " in output and "draws random numbers" not in output
    onnx.checker.check_model(tmp_path / "new" / "p.onnx", full_check=True)
    *seen, actions = play(dopa.load_policy(source, greedy=True), 300)
    np.savez(tmp_path / "seen.npz", *seen)
    result = execute([sys.executable, "-c", WITHOUT_JAX, "new/p.onnx", "seen.npz"], tmp_path)
    assert result.returncode == 0, result.stdout
    np.testing.assert_allclose(json.loads(result.stdout.splitlines()[-1]), actions, atol=2e-5)
    assert len(np.unique(actions)) > 2


def sample(space):
    is_text = isinstance(space, dopa.types.Words)
    return space.np_random.integers(2**31, size=space.shape) if is_text else space.sample()


def check_exports_against_predict(folder):
    policy = dopa.load_policy(folder, greedy=True)
    function, space = PolicyFunction(policy, 3), policy.spec.observation_space
    session = onnxruntime.InferenceSession(formats.to_onnx(function))
    names = [each.name for each in session.get_outputs()]
    runtimes = (
        lambda inputs: dict(zip(names, session.run(None, inputs), strict=True)),
        jax.export.deserialize(bytearray(formats.to_stablehlo(function))).call,
    )
    blank = {name: np.ones(x.shape, x.dtype) for name, x in function.inputs.items()}
    memories, has_text = [{}, {}], "Words" in repr(space)  # an export takes text as numbers
    can_compare = not (has_text or function.draws_at_random())
    space.seed(0)
    for is_first in [True] * 3, [False] * 3, [False, True, False]:
        rows = [dopa.types.map_space(sample, space) for _ in is_first]
        batch = jax.tree.map(lambda *x: np.stack(x), *rows)
        given = dict(zip(blank, jax.tree.leaves(batch), strict=False))
        given |= {"is_first": is_first, "action_mask": ~np.eye(3, 4, dtype=bool)}
        inputs = {x: np.array(given.get(x, blank[x]), blank[x].dtype) for x in blank}
        first, second = (run(inputs | x) for run, x in zip(runtimes, memories, strict=True))
        expected = (
            policy.predict(batch, is_first, inputs.get("action_mask"))._asdict()
            if can_compare
            else {}
        )
        for name, x in first.items():
            for other in second[name], expected.get(name, x):
                np.testing.assert_allclose(x, other, rtol=1e-3, atol=1e-4, err_msg=name)
        for memory, outputs in zip(memories, (first, second), strict=True):
            memory |= {name[5:]: x for name, x in outputs.items() if name.startswith("next_")}
    return {name for name in first if not name.startswith("next_")} - {"action", "features"}


@pytest.mark.parametrize("agent", tiered(AGENTS, quick=["implicit_quantile", "es"]))
def test_every_agents_exports_agree_with_predict(tmp_path, agent):
    case = AGENTS[agent]
    bindings = small(agent, toy("Masked") if case.discrete else None)
    found = check_exports_against_predict(train(tmp_path, *bindings, *BRIEF))
    expected = {"value", "q_values"} if not case.continuous else {"value", "probabilities"}
    assert found == (
        {"probabilities"} if agent == "es" else expected if case.discrete else {"value"}
    )


LABS = "r2d2_cartpole_no_velocity btr_minatar bbf_minatar dqn_experts_minatar sac_pixels_pendulum"
OTHERS = "ppo_minigrid_memory dqn_taxi impala ppo_cale_kung_fu dqn_mountaincar bc_cartpole"


@pytest.mark.parametrize("name", tiered([*LABS.split(), *OTHERS.split()], quick=["dqn_taxi"]))
def test_shipped_networks_export(tmp_path, name):
    bindings = f"include '{name}.gin'", *smaller(name), *BRIEF, "Runner.num_actors = 0"
    assert check_exports_against_predict(train(tmp_path, *bindings))


@gin.configurable
class OddNetwork(nn.Module):
    num_actions: int
    sorts: bool = False

    @nn.compact
    def __call__(self, x):
        image = nn.Conv(4, (2, 2), feature_group_count=2)(
            jnp.tile(x[:, :, None, None], (1, 1, 3, 2))
        )
        pooled = nn.avg_pool(image, (2, 2), padding="SAME") + nn.max_pool(
            image, (2, 2), padding="SAME"
        )
        tokens = nn.MultiHeadDotProductAttention(2)(nn.GroupNorm(2)(pooled).reshape(len(x), -1, 4))
        best = jax.vmap(lambda row, at: jax.lax.dynamic_slice(row, [at], [2]))(
            x, x.clip(-9, 9).argmax(1)
        )
        x = jnp.pad(tokens[:, ::-2].cumsum(1), ((0, 0), (1, 0), (0, 0))).reshape(len(x), -1)
        x = jnp.concatenate(
            [nn.gelu(x, False), nn.softplus(x), nn.elu(x) % 0.3 > 1, jnp.tanh(best)], 1
        )
        return nn.Dense(self.num_actions)(jnp.sort(x) if self.sorts else x)


@pytest.mark.parametrize("sorts", [False, True])
def test_a_users_network_exports_or_is_refused_by_its_operation(tmp_path, sorts):
    network = "DQNAgent.network = @OddNetwork", f"OddNetwork.sorts = {sorts}"
    train(tmp_path, *small("dqn", gym("Acrobot-v1")), *BRIEF, "Runner.training_steps = 1", *network)
    if not sorts:
        assert check_exports_against_predict(tmp_path) == {"value", "q_values"}
        return
    with pytest.raises(dopa.DopaError, match=r"uses JAX's sort, .* Export it as \.stablehlo"):
        check_exports_against_predict(tmp_path)


def test_a_batch_acts_as_its_environments_would_alone(tmp_path):
    bindings = *small("recurrent_ppo"), "PPOAgent.stack_size = 2", *BRIEF
    together, *alone = (dopa.load_policy(x) for x in [train(tmp_path, *bindings)] * 3)
    envs = gymnasium.make_vec("CartPole-v1", 2, vectorization_mode="sync", max_episode_steps=12)
    observations, _ = envs.reset(seed=0)
    is_first = is_last = np.zeros(2, bool)
    for _ in range(30):
        prediction = together.predict(observations, is_first)
        for index, policy in enumerate(alone):
            if is_first[index]:
                policy.reset()
            assert policy.act(observations[index]) == prediction.action[index]
            own = policy.predict([observations[index]])
            np.testing.assert_allclose(own.value[0], prediction.value[index], atol=1e-5)
        assert prediction.probabilities.sum(1) == pytest.approx(1) and prediction.q_values is None
        assert (prediction.probabilities.argmax(1) == prediction.action).all()
        observations, _, *endings, _ = envs.step(prediction.action)
        is_first, is_last = is_last, np.logical_or(*endings)
    for arguments, message in [
        ([observations[:1]], "changed its size"),
        ([observations, [True]], "one entry for each of the 2"),
        ([0.5], "a list of observations"),
        ([observations[:, 0]], r"has shape \(\), not \(4,\)"),
    ]:
        with pytest.raises(dopa.DopaError, match=message):
            together.predict(*arguments)


def test_predictions_are_the_networks_own_numbers():
    policy, states = dopa.load_policy("dopa:cartpole"), np.float32([[0, 0, 0.1, 0], [1, 0, 0, -1]])
    prediction = policy.predict(states)
    np.testing.assert_allclose(prediction.q_values, policy.q_values(states), rtol=1e-6)
    np.testing.assert_array_equal(prediction.value, prediction.q_values.max(1))
    np.testing.assert_array_equal(prediction.features, states)  # a vector's encoder only flattens


def test_the_model_card_keeps_text_as_text_and_a_users_edits(tmp_path):
    bindings = *small(), "Runner.info_keys = ['``` <script>']"
    card = (train(tmp_path, *bindings) / "policy" / "README.md").read_text()
    assert yaml.safe_load(card.split("---")[1])["pipeline_tag"] == "reinforcement-learning"
    assert "Environment: CartPole-v1" in card and "Trained for: 120 steps" in card
    assert "<script>" in card.split("````")[1] and card.count("````") == 2
    (tmp_path / "policy" / "README.md").write_text("Mine")
    train(tmp_path, *bindings, "Runner.num_iterations = 3")
    assert (tmp_path / "policy" / "README.md").read_text() == "Mine"


def test_a_policy_loads_from_the_hub():
    folder = dopa.files.find_shipped("dopa:cartpole", "policies")
    with Hub({"owner/name": folder}) as hub:
        variables = {"HF_ENDPOINT": hub.address, "HF_TOKEN": "dummy", "HF_HUB_OFFLINE": "0"}
        found, missing = (
            execute(
                [sys.executable, "-m", "dopa.evaluate", f"--checkpoint={x}", "--episodes=1"],
                **variables,
            )
            for x in ("hf://owner/name", "hf://owner/other")
        )
    assert "Mean return 500.00" in found.stdout, found.stdout
    assert missing.stdout.startswith("Error: hf://owner/other holds no policy.json"), missing.stdout
