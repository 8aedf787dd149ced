"""The form of an accelerator's programs. `benchmarks.gpu_compile` shows what XLA makes of it."""

import collections

import gin
import jax
import numpy as np
import pytest

import dopa
from dopa.runtime import platforms, traces
from dopa.runtime.compiler import Compiler
from tests.support.programs import act_and_learn, program_for
from tests.support.resume_cases import PONG
from tests.support.runs import assembled, create_experiment, small, toy
from tests.support.tiers import tiered


@pytest.fixture
def as_an_accelerator(monkeypatch):
    return lambda: monkeypatch.setattr(platforms, "is_accelerator", lambda _: True)


def primitives(jaxpr):
    """But for the choices between platforms, which are made before anything runs."""
    kept = (each for each in traces.equations(jaxpr) if not each.params.get("branches_platforms"))
    return collections.Counter(each.primitive.name for each in kept)


@pytest.mark.parametrize(
    "agent",
    tiered(["dqn", "rainbow", "implicit_quantile", "sac", "ppo", "pqn"], ["rainbow", "ppo"]),
)
def test_nothing_but_one_conditional_makes_the_host_wait(agent, as_an_accelerator):
    as_an_accelerator()
    environment = None if agent == "sac" else PONG
    wide = "QNetwork.hidden_units = [512]"  # a large kernel has a form of its own
    with assembled(*small(agent, environment), wide, "Runner.num_envs = 5") as assembly:
        for name, traced in act_and_learn(program_for(jax.devices()[0], assembly)).items():
            found = primitives(traced.jaxpr.jaxpr)
            assert found["dot_general"] and not found["while"]
            assert found["cond"] == (name == "learn" and agent not in ("ppo", "pqn"))
            assert "barrier" not in traced.lower(lowering_platforms=("cuda",)).as_text()


@gin.configurable
class EagerDQN(dopa.DQNAgent):
    def updates_due(self, steps):
        return 3 * super().updates_due(steps)


@pytest.mark.parametrize(
    ("agent", "num_envs", "more"),
    tiered(
        [
            ("dqn", 1, ""),
            ("rainbow", 9, ""),
            ("sac", 3, ""),
            ("crossq", 5, ""),
            ("dqn", 3, "Runner.create_agent_fn = @EagerDQN"),
            ("dqn", 16, "Runner.num_devices = 4"),
        ],
        quick=["rainbow", 16],
    ),
)
def test_it_takes_the_very_updates_that_the_cpu_takes(agent, num_envs, more, as_an_accelerator):
    """Every fourth row is no step, so the updates that are due vary from call to call."""
    bindings = small(agent, toy("Counter", continuous=agent in ("sac", "crossq")))
    bindings += [f"Runner.num_envs = {num_envs}", "DQNAgent.target_update_period = 7", more]

    def outcome():
        with assembled(*bindings) as assembly:
            training = create_experiment(assembly).training
            while training.steps < 150:
                training.advance()
            return jax.device_get(training.state), training.take_metrics()

    expected, expected_metrics = outcome()
    as_an_accelerator()
    found, metrics = outcome()
    assert metrics == pytest.approx(expected_metrics, rel=1e-4) and metrics["updates"] > 25
    for pair in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("deterministic", [False, True])
def test_the_compiler_is_told_to_be_deterministic(deterministic, as_an_accelerator, monkeypatch):
    as_an_accelerator()
    compiler, jit, told = Compiler(jax.devices()[:1], deterministic=deterministic), jax.jit, {}
    monkeypatch.setattr(jax, "jit", lambda f, **options: told.update(options) or jit(f, **options))
    assert compiler.jit(lambda x: x + 1)(1) == 2
    assert told["compiler_options"].get("xla_gpu_deterministic_ops", False) is deterministic
