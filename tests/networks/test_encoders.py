import jax
import numpy as np
import pytest
from gymnasium import spaces

import dopa.registry
from dopa.checkpoint.trees import by_name
from dopa.config import names
from dopa.networks.layers import LayerStyle
from tests.agents.test_spaces import EVERYTHING, sampler
from tests.support.agents import AGENTS
from tests.support.environments import CONTINUOUS, DISCRETE
from tests.support.runs import assembled, small
from tests.support.tiers import tiered

STYLE = LayerStyle(jax.nn.initializers.xavier_uniform())
ENCODERS = [
    "NatureCNN",
    "ImpalaResNet",
    "MinAtarCNN",
    "SymbolGridEncoder",
    "MLPEncoder",
    "FourierBasis",
    "RescaleEncoder",
]
KEY = jax.random.key(0)


def create(name, space, **settings):
    return names.find(name).wrapper(dopa.EnvSpec(space, DISCRETE), STYLE, **settings)


@pytest.mark.parametrize(
    ("name", "settings", "shape", "features", "kernels"),
    [
        ("NatureCNN", {}, (84, 84, 4), 7744, 3),
        ("ImpalaResNet", {}, (84, 84, 4), 11 * 11 * 32, 15),
        ("ImpalaResNet", {"width": 4}, (64, 64, 3), 8 * 8 * 128, 15),
        ("MinAtarCNN", {}, (10, 10, 4), 8 * 8 * 16, 1),
        ("SpriteCNN", {"skip_top": 6}, (42, 42, 4), 7 * 9 * 32, 2),
        ("SpriteCNN", {"skip_top": 11, "shrink": 2}, (84, 84, 4), 7 * 9 * 32, 2),
        ("MLPEncoder", {"hidden_units": [7, 5]}, (10, 10, 4), 5, 2),
        ("FourierBasis", {"order": 2}, (4,), 3**4 - 1, 0),
    ],
)
def test_layouts(name, settings, shape, features, kernels):
    encoder = create(name, spaces.Box(0, 1, shape), **settings)
    output, variables = jax.eval_shape(
        encoder.init_with_output, jax.random.key(0), np.ones((2, *shape))
    )
    assert output.shape == (2, features)
    assert sum(name.endswith("kernel") for name in by_name(variables)) == kernels


def test_fourier_features():
    space = spaces.Box(np.float32([-1, -np.inf]), np.float32([3, np.inf]))
    x = np.float32([[0, np.log(2)]])
    for settings, (a, b) in [
        ({}, (1 / 4, 2 / 3)),
        ({"min_vals": [-1, 0], "max_vals": [1, 1]}, (1 / 2, np.log(2))),
    ]:
        features = create("FourierBasis", space, order=1, **settings).apply({}, x)
        assert features[0] == pytest.approx(np.cos(np.pi * np.array([b, a, a + b])), abs=1e-6)


@pytest.mark.parametrize(
    "agent", tiered(AGENTS, quick=["implicit_quantile", "sac", "recurrent_ppo"])
)
def test_every_agent_takes_every_encoder_and_every_kind_of_observation(agent):
    """Assembling traces acting and the whole update, which checks all shapes."""
    case, grid = AGENTS[agent], spaces.Box(0, 1, (5, 5, 2), np.uint8)
    actions = DISCRETE if case.discrete else CONTINUOUS
    with assembled(*small(agent), create_environment_fn=sampler(EVERYTHING, actions)) as assembly:
        assert any("DefaultEncoder" in key for key in by_name(assembly.plan.program.policy_shapes))
    for name in ENCODERS:
        dopa.configure(gin_bindings=[*case.small, f"{case.name}.encoder = @{name}"])
        is_fixed = name in ("FourierBasis", "RescaleEncoder")
        spec = dopa.EnvSpec(spaces.Box(0, 1, (2,)) if is_fixed else grid, actions, 2)
        inputs = np.zeros((2, *spec.observation_space.shape), spec.observation_space.dtype)
        weights = jax.eval_shape(getattr(dopa, case.name)(spec).init_params, KEY, inputs)
        assert any(name in key for key in by_name(weights)) != (is_fixed or "Symbol" in name)
