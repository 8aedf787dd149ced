"""dopa: a gin-configured reinforcement-learning research framework in JAX.

The names in `__all__` here, in `dopa.networks` and in `dopa.rl`, the gin names and the
command-line flags are the public interface. Those here load on first use, so that `--help` and
environment code never wait for JAX.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "A2CAgent": "agents.a2c",
    "ACKTRAgent": "agents.acktr",
    "Agent": "types",
    "Batch": "replay.interface",
    "BBFAgent": "labs.bbf",
    "BCAgent": "imitation.cloning",
    "BraxEnv": "adapters.brax",
    "BTRAgent": "labs.btr",
    "C51Agent": "agents.c51",
    "Callback": "runner.callback",
    "CrossQAgent": "agents.crossq",
    "DopaError": "errors",
    "DopamineAdapter": "compat.adapter",
    "DQNAgent": "agents.dqn",
    "DroQAgent": "labs.droq",
    "EarlyStopping": "callbacks",
    "EnvSpec": "types",
    "ESAgent": "agents.evolution",
    "EvaluationVideos": "callbacks",
    "FullRainbowAgent": "agents.full_rainbow",
    "GymnaxEnv": "adapters.gymnax",
    "HindsightReplayBuffer": "replay.hindsight",
    "Histogram": "runtime.reductions",
    "ImpalaAgent": "agents.impala",
    "ImplicitQuantileAgent": "agents.implicit_quantile",
    "Inputs": "agents.inputs",
    "IQLAgent": "labs.iql",
    "JaxEnv": "envs.jax_env",
    "JaxStep": "envs.jax_env",
    "JumanjiEnv": "adapters.jumanji",
    "KeepBestPolicy": "runner.kept_policies",
    "Last": "runtime.reductions",
    "Learner": "agents.replay_agent",
    "Logger": "runner.callback",
    "Max": "runtime.reductions",
    "MLflowLogger": "trackers.mlflow",
    "MunchausenDQNAgent": "agents.munchausen",
    "MunchausenIQNAgent": "agents.munchausen",
    "PixelSACAgent": "labs.pixels",
    "Plugin": "agents.replay_agent",
    "Policy": "types",
    "PPOAgent": "agents.ppo",
    "PQNAgent": "agents.pqn",
    "Prediction": "policy.batches",
    "PrioritizedReplayBuffer": "replay.prioritized",
    "QuantileAgent": "agents.quantile",
    "R2D2Agent": "labs.r2d2",
    "RainbowAgent": "agents.rainbow",
    "Replay": "replay.interface",
    "ReplayAgent": "agents.replay_agent",
    "ReplayBuffer": "replay.buffer",
    "RNDAgent": "exploration.rnd_agent",
    "RolloutAgent": "agents.rollout_agent",
    "Run": "runner.callback",
    "Runner": "runner.runner",
    "RunResult": "runner.result",
    "SACAgent": "agents.sac",
    "SequenceBatch": "replay.interface",
    "SimbaV2Agent": "labs.simba",
    "SPRAgent": "labs.spr",
    "Step": "types",
    "Sum": "runtime.reductions",
    "TD3Agent": "labs.td3",
    "TD3BCAgent": "labs.td3",
    "TQCAgent": "agents.tqc",
    "Trajectory": "types",
    "WandbLogger": "trackers.wandb",
    "WriteMinariDataset": "callbacks",
    "as_optimizer": "agents.optimizers",
    "configure": "registry",
    "create_atari_environment": "envs.atari",
    "create_brax_environment": "adapters.brax",
    "create_cql_agent": "labs.cql",
    "create_gym_environment": "envs.gym",
    "create_gymnax_environment": "adapters.gymnax",
    "create_jumanji_environment": "adapters.jumanji",
    "create_parallel_environment": "games.parallel",
    "create_two_player_environment": "games.environment",
    "create_xminigrid_environment": "adapters.xminigrid",
    "freeze_layers": "agents.resets",
    "gradient_step": "agents.optimizers",
    "load_baselines": "analysis.baselines",
    "load_policy": "policy.loaded",
    "priorities_from": "replay.prioritized",
    "read_experiment": "analysis.experiments",
    "record_episodes": "imitation.recording",
    "reduce_metrics": "runtime.reductions",
    "require_actions": "agents.action_spaces",
    "reset_optimizer": "agents.resets",
    "select_layers": "agents.resets",
    "shrink_and_perturb": "agents.resets",
    "split_batch": "runtime.sharding",
    "when": "agents.update_loop",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("networks", "rl"):
        return importlib.import_module(f"dopa.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'dopa' has no attribute {name!r}")
    if not _HOMES[name].startswith(("analysis", "envs", "errors", "types")):
        importlib.import_module("dopa.registry")  # gin's own parser then knows every name
    return getattr(importlib.import_module(f"dopa.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
