"""dopa: a gin-configured reinforcement-learning research framework in JAX.

The names in `__all__`, the gin names and the command-line flags are the public interface.
They load on first use, so that `--help` and environment code never wait for JAX.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "A2CAgent": "agents.a2c",
    "ACKTRAgent": "agents.acktr",
    "Agent": "types",
    "BCAgent": "imitation.cloning",
    "C51Agent": "agents.c51",
    "CrossQAgent": "agents.crossq",
    "DopaError": "errors",
    "DopamineAdapter": "compat.adapter",
    "DQNAgent": "agents.dqn",
    "EnvSpec": "types",
    "ESAgent": "agents.evolution",
    "FullRainbowAgent": "agents.full_rainbow",
    "ImpalaAgent": "agents.impala",
    "ImplicitQuantileAgent": "agents.implicit_quantile",
    "MunchausenDQNAgent": "agents.munchausen",
    "MunchausenIQNAgent": "agents.munchausen",
    "Policy": "types",
    "PPOAgent": "agents.ppo",
    "PQNAgent": "agents.pqn",
    "QuantileAgent": "agents.quantile",
    "RainbowAgent": "agents.rainbow",
    "Runner": "runner.runner",
    "SACAgent": "agents.sac",
    "Step": "types",
    "TQCAgent": "agents.tqc",
    "Trajectory": "types",
    "configure": "registry",
    "create_atari_environment": "envs.atari",
    "create_gym_environment": "envs.gym",
    "create_two_player_environment": "games.environment",
    "load_baselines": "analysis.baselines",
    "load_policy": "policy.loaded",
    "read_experiment": "analysis.experiments",
    "record_episodes": "imitation.recording",
    "split_batch": "runtime.sharding",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dopa' has no attribute {name!r}")
    if not _HOMES[name].startswith(("analysis", "envs", "errors", "types")):
        importlib.import_module("dopa.registry")  # gin's own parser then knows every name
    return getattr(importlib.import_module(f"dopa.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
