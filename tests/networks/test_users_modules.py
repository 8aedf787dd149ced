import flax.linen as nn
import gin
import numpy as np
import pytest
from flax import nnx

import dopa
from dopa.checkpoint.policy_folder import read_policy
from dopa.checkpoint.trees import by_name
from tests.support.agents import AGENTS, CORE
from tests.support.runs import assembled, small, train


@gin.configurable
class OwnEncoder(nn.Module):
    width: int = 3

    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Dense(self.width, name="own")(x))


@gin.configurable
def gain(factor=1.0):
    return factor


@gin.configurable
class OwnNetwork(nn.Module):
    num_actions: int
    flaw: str = ""

    @nn.compact
    def __call__(self, x):
        if self.flaw == "batch norm":
            x = nn.BatchNorm(use_running_average=True)(x)
        return gain() * nn.Dense(self.num_actions + (self.flaw == "width"))(x)


@gin.configurable
class OwnNnxNetwork(nnx.Module):
    def __init__(self, spec, num_actions, *, rngs):
        self.linear = nnx.Linear(spec.observation_space.shape[0], num_actions, rngs=rngs)

    def __call__(self, x):
        return self.linear(x)


@pytest.mark.parametrize("agent", CORE)
def test_one_binding_replaces_any_agents_encoder(agent):
    binding = f"{AGENTS[agent].name}.encoder = @OwnEncoder"
    with assembled(*small(agent), binding, "OwnEncoder.width = 1e1") as assembly:
        weights = by_name(assembly.plan.program.policy_shapes)
    assert {x.shape for name, x in weights.items() if name.endswith("own/bias")} == {(10,)}


@pytest.mark.parametrize(("network", "factor"), [("OwnNetwork", 3), ("OwnNnxNetwork", 1)])
def test_a_loaded_network_uses_the_runs_bindings_not_the_global_ones(tmp_path, network, factor):
    train(tmp_path, *small(), f"DQNAgent.network = @{network}", "gain.factor = 3.0")
    dopa.configure(gin_bindings="gain.factor = 100.0")
    weights = {name.rpartition("/")[2]: x for name, x in read_policy(tmp_path).weights.items()}
    states = np.eye(4)
    expected = factor * (states @ weights["kernel"] + weights["bias"])
    np.testing.assert_allclose(dopa.load_policy(tmp_path).q_values(states), expected, rtol=1e-5)
    assert gain() == 100


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        (["OwnNetwork.flaw = 'width'"], r"must return shape \(2, 2\), but it returned \(2, 3\)"),
        (["OwnNetwork.flaw = 'batch norm'"], "update its 'batch_stats' variables in training"),
        (["Runner.create_agent_fn = @FullRainbowAgent"], "no `noisy` field"),
        (["DQNAgent.encoder = @OwnEncoder"], "no `encoder` field"),
        (["DQNAgent.network = @OwnNetwork()"], r"num_actions has no value.*without \(\)"),
        (
            ["DQNAgent.network = @QNetwork", "DQNAgent.encoder = @NatureCNN"],
            "reads images or grids",
        ),
    ],
)
def test_an_unsuitable_module_is_refused_before_training(tmp_path, bindings, message):
    with pytest.raises(dopa.DopaError, match=message):
        train(tmp_path / "run", *small(), "DQNAgent.network = @OwnNetwork", *bindings)
    assert not (tmp_path / "run").exists()
