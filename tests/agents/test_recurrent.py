import flax.linen as nn
import gin
import jax
import numpy as np
import pytest

import dopa
from dopa.networks.recurrent import GRU, LSTM
from tests.support.agents import AGENTS
from tests.support.environments import Recall
from tests.support.runs import assembled, create_experiment, read_lines, small, toy, train
from tests.support.tiers import tiered

KEY = jax.random.key(0)


def flax_twin(layer, params):
    """Flax's cell with the same weights, and its carry from the layer's state."""
    names = "rzn" if isinstance(layer, GRU) else "ifgo"
    parts = [
        params["Dense_0"]["kernel"],
        params["Dense_0"]["bias"],
        params["kernel"],
        params["bias"],
    ]
    twin = {}
    for name, *each in zip(names, *(np.split(x, len(names), -1) for x in parts), strict=True):
        input_kernel, input_bias, kernel, bias = each
        own_bias = bias if name == "n" else 0  # the one that the GRU's reset gate multiplies
        total = input_bias + bias - own_bias + (name == "f")
        twin[f"i{name}"] = {"kernel": input_kernel, "bias": total}
        twin[f"h{name}"] = {"kernel": kernel, "bias": own_bias if names == "rzn" else total}
    twin = jax.tree.map(np.float32, {"params": twin})
    if isinstance(layer, GRU):
        return lambda carry, x: nn.GRUCell(layer.size).apply(twin, carry, x), lambda state: state
    return (
        lambda carry, x: nn.LSTMCell(layer.size).apply(twin, carry, x),
        lambda state: tuple(np.split(state, 2, -1))[::-1],
    )


@pytest.mark.parametrize("layer", [GRU(3), LSTM(3)])
def test_a_layer_equals_flaxs_cell_and_forgets_at_episode_starts(layer):
    draw, is_first = np.random.default_rng(0), np.array([[0, 0, 1, 0], [0, 0, 0, 0]], bool)
    x = np.float32(draw.normal(size=(8, 2)))
    shapes = jax.eval_shape(layer.init, KEY, x, is_first)
    variables = jax.tree.map(lambda each: np.float32(draw.normal(size=each.shape)), shapes)
    apply = jax.jit(lambda x: layer.apply(variables, x, is_first, mutable="memory"))
    outputs, changed = apply(x)

    cell, to_carry = flax_twin(layer, variables["params"])
    cell, carry = jax.jit(cell), to_carry(variables["memory"]["state"])
    for time in range(4):
        kept = ~is_first[:, time, None]
        carry, output = cell(
            jax.tree.map(lambda c, kept=kept: kept * np.array(c), carry), x[time::4]
        )
        np.testing.assert_allclose(outputs[time::4], output, atol=1e-5)
    np.testing.assert_allclose(to_carry(np.array(changed["memory"]["state"])), carry, atol=1e-5)


def test_learning_sees_each_row_as_acting_did_even_in_uneven_sequences():
    """With no steps taken, any difference of state or order would show as a divergence."""
    bindings = [*small("recurrent_ppo"), "Runner.num_envs = 3", "PPOAgent.stack_size = 2"]
    bindings += ["PPOAgent.optimizer = @optax.set_to_zero()", "Runner.max_steps_per_episode = 7"]
    with assembled(*bindings, "PPOAgent.epsilon = 1e-5") as assembly:
        training = create_experiment(assembly).training
        for _ in range(44):
            training.advance()
    assert training.take_metrics()["clipped_share"] == 0
    for epoch in np.array(assembly.agent._minibatches(KEY)).reshape(2, -1):
        assert sorted(epoch[epoch >= 0]) == list(range(33))


@pytest.mark.parametrize(
    ("agent", "layer"), tiered([("ppo", "GRU"), ("a2c", "LSTM"), ("impala", "GRU")], quick=["ppo"])
)
def test_a_cue_is_remembered_in_training_and_by_the_loaded_policy(tmp_path, agent, layer):
    name = AGENTS[agent].name
    bindings = [*small(agent, toy("Recall")), f"{name}.recurrent = @{layer}", f"{layer}.size = 8"]
    bindings += [f"{name}.optimizer = @optax.adam()", "optax.adam.learning_rate = 0.01"]
    bindings += [f"{name}.update_period = 40", "Runner.num_envs = 4", "Runner.num_iterations = 1"]
    train(tmp_path, *bindings, "Runner.training_steps = 4000", "Runner.evaluation_steps = 60")
    assert read_lines(tmp_path / "metrics.jsonl")[-1]["eval_average_return"] == 1

    policy, env = dopa.load_policy(tmp_path), Recall()

    def score(seed, forget):
        observation, _ = env.reset(seed=seed)
        for time in range(3):
            if forget or time == 0:
                policy.reset()
            observation, reward, *_ = env.step(policy.act(observation))
        return reward

    assert {score(seed, forget=False) for seed in range(10)} == {1}
    assert {score(seed, forget=True) for seed in range(10)} == {0, 1}


@gin.configurable
class Forgetful(nn.Module):
    recurrent: object = None

    @nn.compact
    def __call__(self, x, is_first):
        return nn.Dense(2)(x), nn.Dense(1)(x)[:, 0]


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        (["A2CAgent.network = @Forgetful"], r"keeps no state.*self.recurrent\(\)"),
        (["A2CAgent.network = @GaussianActorNetwork"], "no `recurrent` field"),
        (["Runner.create_agent_fn = @ACKTRAgent"], "takes no recurrent network"),
    ],
)
def test_a_memory_is_never_ignored(tmp_path, bindings, message):
    with pytest.raises(dopa.DopaError, match=message):
        train(tmp_path, *small("a2c"), "A2CAgent.recurrent = @GRU", *bindings)
