"""Networks with dropout or with state that is not weights, and looking inside a network."""

import flax.linen as nn
import gin
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces

import dopa
from dopa import networks
from dopa.checkpoint.policy_folder import read_policy
from tests.support.agents import AGENTS
from tests.support.runs import (
    assembled,
    at_step,
    create_experiment,
    results,
    small,
    toy,
    train,
    train_and_copy,
)
from tests.support.tiers import tiered

KEY = jax.random.key(0)


@gin.configurable
class NormalizingEncoder(nn.Module):
    @nn.compact
    def __call__(self, observations, training):
        x = nn.BatchNorm(not training, momentum=0.9)(observations)
        x = nn.SpectralNorm(nn.Dense(8))(x, update_stats=training)
        return nn.Dropout(0.25, deterministic=not training)(x)


def with_state(agent):
    case = AGENTS[agent]
    environment = toy("Counter", clock=False, continuous=not case.discrete)
    return *small(agent, environment), f"{case.name}.encoder = @NormalizingEncoder"


@pytest.mark.parametrize("agent", tiered([x for x in AGENTS if x != "es"], ["dqn"]))
def test_each_update_moves_the_statistics_once_and_the_run_resumes(tmp_path, agent):
    """All observations are 1, so each update takes a tenth off the mean's gap to that."""
    decay = f"{AGENTS[agent].name}.optimizer = @optax.adamw()", "optax.adamw.learning_rate = 0.01"
    bindings = *with_state(agent), *decay, "optax.adamw.weight_decay = 1.0"
    train_and_copy(at_step(70), tmp_path / "unbroken", tmp_path / "broken", *bindings)
    found = results(train(tmp_path / "broken", *bindings))
    assert found == results(tmp_path / "unbroken")
    updates, weights = (
        sum(x["updates"] for x in found["metrics"]),
        read_policy(tmp_path / "broken").weights,
    )
    means = {name: x.item() for name, x in weights.items() if name.endswith("BatchNorm_0/mean")}
    delay = 2 if agent in ("droq", "td3", "td3_bc") else 1  # of the actor's steps
    expected = {
        name: 1 - 0.9 ** (updates // delay if "actor" in name else updates) for name in means
    }
    assert means and means == pytest.approx(expected, rel=1e-4)
    assert len(dopa.load_policy(tmp_path / "broken").evaluate(1)) == 1


def test_the_target_gets_the_statistics_at_a_sync_and_keeps_them():
    periods = "DQNAgent.update_period = 1", "DQNAgent.target_update_period = 10"
    with assembled(*with_state("dqn"), *periods) as assembly:
        training = create_experiment(assembly).training
        while training.steps < 20 + 14:
            training.advance()
        learner = training.state.agent.learner
    online, target = (
        x["batch_stats"]["NormalizingEncoder_0"]["BatchNorm_0"]["mean"] for x in learner[:2]
    )
    assert (online, target) == pytest.approx((1 - 0.9**14, 1 - 0.9**10), rel=1e-5)


def test_es_refuses_state_that_it_could_not_update(tmp_path):
    with pytest.raises(dopa.DopaError, match="ES has no training pass"):
        train(tmp_path, *with_state("es"))


class Dropping(nn.Module):
    @nn.compact
    def __call__(self, x, training):
        return nn.Dropout(0.5, deterministic=not training)(
            x * self.param("scale", nn.initializers.ones, ())
        )


def test_only_passes_with_the_differentiated_weights_drop_out_and_each_in_its_own_way():
    x, network, optimizer = jnp.ones(1000), Dropping(), dopa.as_optimizer(None, optax.sgd(0))
    params = networks.initialize(network, KEY, x, output_shapes=(1000,))

    def loss(own):
        passes = [networks.apply(network, each, x) for each in (own, own, params)]
        return passes[0].sum(), passes

    *_, (first, second, target) = dopa.gradient_step(
        optimizer, loss, params, optimizer.init(params), KEY
    )
    assert set(first.tolist()) == {0, 2} and 0.4 < (first == second).mean() < 0.6
    assert (target == 1).all() and (networks.apply(network, params, x) == 1).all()


def test_a_probe_gives_the_features_and_each_hidden_layers_activations():
    spec = dopa.EnvSpec(spaces.Box(0, 1, (4, 4, 1)), spaces.Discrete(2))
    network = networks.QNetwork(spec, 2, hidden_units=(5,), dueling=True)
    x = np.random.default_rng(0).random((3, 4, 4, 1), np.float32)
    params = jax.jit(network.init)(KEY, x)
    seen = networks.probe(lambda: network.apply(params, x))
    assert list(seen.activations) == [
        "DefaultEncoder_0/Conv_0",
        "DefaultEncoder_0/Conv_1",
        "Dense_0",
    ]
    np.testing.assert_array_equal(
        seen.features, seen.activations["DefaultEncoder_0/Conv_1"].reshape(3, -1)
    )
    hidden = np.maximum(seen.features @ params["params"]["Dense_0"]["kernel"], 0)
    for found in seen.activations["Dense_0"], seen.inputs["Dense_1"], seen.inputs["Dense_2"]:
        np.testing.assert_allclose(found, hidden, atol=1e-6)
    np.testing.assert_array_equal(seen.result, network.apply(params, x))
