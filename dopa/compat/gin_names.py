"""Dopamine's gin names as data: its classes, their defaults, and their equivalents in dopa."""

import math
from typing import Any, NamedTuple

from dopa.config.statements import Reference


class Owner(NamedTuple):
    """A configurable. A binding on `parent` reaches it, unless it has that parameter itself."""

    defaults: dict[str, Any]
    parent: str | None = None


_VALUE_AGENT = {
    "network": None,
    "stack_size": 4,
    "gamma": 0.99,
    "update_horizon": 1,
    "min_replay_history": 20_000,
    "update_period": 4,
    "target_update_period": 8_000,
    "epsilon_fn": Reference("linearly_decaying_epsilon"),
    "epsilon_train": 0.01,
    "epsilon_eval": 0.001,
    "epsilon_decay_period": 250_000,
    "optimizer": "adam",
    "tf_device": None,
    "seed": None,
}
_ATOMS = {"num_atoms": 51, "vmin": None, "vmax": 10.0, "replay_scheme": "prioritized"}
_QUANTILE = {
    "kappa": 1.0,
    "num_atoms": 200,
    "replay_scheme": "prioritized",
    "min_replay_history": 50_000,
    "target_update_period": 10_000,
    "epsilon_train": 0.1,
    "epsilon_eval": 0.05,
    "epsilon_decay_period": 1_000_000,
}
_IMPLICIT = {
    "network": None,
    "kappa": 1.0,
    "num_tau_samples": 32,
    "num_tau_prime_samples": 32,
    "num_quantile_samples": 32,
    "quantile_embedding_dim": 64,
    "double_dqn": False,
}
_FULL_RAINBOW = {
    "network": None,
    "noisy": True,
    "dueling": True,
    "double_dqn": True,
    "distributional": True,
    "mse_loss": False,
    "num_updates_per_train_step": 1,
    "epsilon_fn": Reference("linearly_decaying_epsilon"),
    "seed": None,
}
_ACTOR_CRITIC = {
    "network": None,
    "num_layers": 2,
    "gamma": 0.99,
    "optimizer": "adam",
    "seed": None,
}
_SAC = {
    "hidden_units": 256,
    "stack_size": 1,
    "reward_scale_factor": 1.0,
    "update_horizon": 1,
    "min_replay_history": 20_000,
    "update_period": 1,
    "target_update_type": "soft",
    "target_update_period": 1_000,
    "target_smoothing_coefficient": 0.005,
    "target_entropy": None,
}
_PPO = {
    "hidden_units": 64,
    "activation": "tanh",
    "stack_size": None,
    "update_period": 2048,
    "num_epochs": 10,
    "batch_size": 64,
    "lambda_": 0.95,
    "epsilon": 0.2,
    "vf_coefficient": 0.5,
    "entropy_coefficient": 0.0,
    "clip_critic_loss": True,
    "max_gradient_norm": 0.5,
}
_RUNNER = {
    "create_environment_fn": None,
    "num_iterations": 200,
    "training_steps": 250_000,
    "evaluation_steps": 125_000,
}
_BOUNDS = {"min_vals": None, "max_vals": None}
_CLASSIC = _BOUNDS | {"num_layers": 2, "hidden_units": 512}
_SCHEDULE = {"schedule": "continuous_train_and_eval"}

_RECYCLED = {"network": "nature", "reset_mode": None, "width": 1, "weight_decay": 0.0}
_RECYCLED |= {"batch_size_statistics": 256, "target_update_strategy": "training_step"}
_RATIO = {"num_updates_per_train_step": 1}
_EXPERTS = {"num_experts": 8, "expert_hidden_units": 512, "moe_type": "SOFTMOE", "nn_scale": 1}
_EXPERTS |= {"num_selected_experts": 1, "routing_type": "PER_PIXEL", "expert_type": "SMALL"}
_EXPERTS |= {"use_extra_linear_layer": False, "scale_hidden_layer": False, "encoder_type": "IMPALA"}
_CALE = {
    "epsilon_train": 0.01,
    "epsilon_eval": 0.001,
    "epsilon_decay_period": 250_000,
    "exploration_strategy": "standard",
}

# A class or function of the user's own hides any of these, as it does a network's name.
LAB_OWNERS = {
    "Atari100kRainbowAgent": Owner(
        {"data_augmentation": False, "mse_loss": False, "network": None, "seed": None},
        "JaxFullRainbowAgent",
    ),
    "SPRAgent": Owner(
        {"jumps": 5, "spr_weight": 5, "network": None, "seed": None}
        | {"epsilon_fn": Reference("linearly_decaying_epsilon")},
        "Atari100kRainbowAgent",
    ),
    "MaxEpisodeEvalRunner": Owner({"num_eval_episodes": 100, "max_noops": 30}),
    "DataEfficientAtariRunner": Owner({}, "MaxEpisodeEvalRunner"),
    "create_agent_recycled": Owner({"agent_name": None}),
    "create_runner_recycled": Owner(_SCHEDULE | {"max_episode_eval": False}),
    "RecycledDQNAgent": Owner(_RECYCLED | _RATIO | {"network": "resnet"}, "JaxDQNAgent"),
    "RecycledRainbowAgent": Owner(_RECYCLED | _RATIO, "JaxRainbowAgent"),
    "RecycledAtari100kRainbowAgent": Owner(_RECYCLED, "Atari100kRainbowAgent"),
    "BaseRecycler": Owner(
        {"dead_neurons_threshold": 0.0, "logging_period": 20_000}
        | {"reset_period": 200_000, "reset_end_step": 100_000_000}
    ),
    "NeuronRecycler": Owner({}, "BaseRecycler"),
    "NeuronRecyclerScheduled": Owner({"score_type": "redo", "recycle_rate": 0.3}, "NeuronRecycler"),
    "get_mask_updater": Owner({"mode": "dense"}),
    "DQNMoEAgent": Owner(_RATIO, "JaxDQNAgent"),
    "JaxFullRainbowMoEAgent": Owner({"seed": None}, "JaxFullRainbowAgent"),
    "Atari100kRainbowMoEAgent": Owner({"seed": None}, "Atari100kRainbowAgent"),
    "NatureDQNMoE": Owner(_EXPERTS | {"encoder_type": "CNN"}),
    "ImpalaMoE": Owner(_EXPERTS),
    "FullRainbowMoENetwork": Owner(_EXPERTS),
    "ClassicControlMoE": Owner(_BOUNDS | {"num_experts": None}),
    "SACCALEAgent": Owner(_CALE, "SACAgent"),
    "PPOCALEAgent": Owner(_CALE, "PPOAgent"),
    "SACConvNetwork": Owner({"encoder_name": "SAC"}),
    "SACCALEConvNetwork": Owner({"encoder_name": "NatureDQN"}),
    "PPOCALEConvNetwork": Owner({"encoder_name": "NatureDQN"}),
    "create_deepmind_control_environment": Owner(
        dict.fromkeys(["domain_name", "task_name", "use_image_observations"])
    ),
    "DeepmindControlPreprocessing": Owner({"action_repeat": 1}),
    "create_brax_environment": Owner({"env_name": None}),
    "JaxFixedReplayBuffer": Owner({"replay_capacity": 1_000_000, "batch_size": 32}),
    "OfflineJaxRainbowAgent": Owner({"td_coefficient": 1.0, "bc_coefficient": 0.0}),
    "create_minatar_env": Owner({"game_name": None, "sticky_actions": False}),
    **{f"Minatar{kind}Network": Owner({}) for kind in ("DQN", "Rainbow", "Quantile")},
}

OWNERS = {
    **LAB_OWNERS,
    "create_agent": Owner({"agent_name": None}),
    "create_continuous_agent": Owner({"agent_name": None}),
    "create_runner": Owner(_SCHEDULE),
    "create_continuous_runner": Owner(_SCHEDULE),
    "Runner": Owner(_RUNNER | {"max_steps_per_episode": 27_000, "clip_rewards": True}),
    "TrainRunner": Owner({"create_environment_fn": None}, "Runner"),
    "ContinuousRunner": Owner(_RUNNER | {"max_steps_per_episode": 1_000, "clip_rewards": False}),
    "ContinuousTrainRunner": Owner({"create_environment_fn": None}, "ContinuousRunner"),
    "DQNAgent": Owner(_VALUE_AGENT | {"optimizer": None, "loss_type": "huber"}),
    "RainbowAgent": Owner(_VALUE_AGENT | _ATOMS | {"optimizer": None}, "DQNAgent"),
    "ImplicitQuantileAgent": Owner(_IMPLICIT, "RainbowAgent"),
    "JaxDQNAgent": Owner(_VALUE_AGENT | {"loss_type": "mse"}),
    "JaxRainbowAgent": Owner(_VALUE_AGENT | _ATOMS, "JaxDQNAgent"),
    "JaxQuantileAgent": Owner(_VALUE_AGENT | _QUANTILE, "JaxDQNAgent"),
    "JaxImplicitQuantileAgent": Owner(
        _VALUE_AGENT | _IMPLICIT | {"replay_scheme": "prioritized"}, "JaxDQNAgent"
    ),
    "JaxFullRainbowAgent": Owner(_FULL_RAINBOW | _ATOMS, "JaxDQNAgent"),
    "SACAgent": Owner(_ACTOR_CRITIC | _SAC),
    "PPOAgent": Owner(_ACTOR_CRITIC | _PPO),
    "ReplayBuffer": Owner({"max_capacity": 1_000_000, "batch_size": 32, "compress": False}),
    "create_optimizer": Owner(
        {"learning_rate": 6.25e-5, "beta1": 0.9, "beta2": 0.999, "eps": 1.5e-4, "centered": False}
        | {"anneal_learning_rate": False, "anneal_steps": 1_000_000}
    ),
    "AdamOptimizer": Owner({"learning_rate": 1e-3, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8}),
    "RMSPropOptimizer": Owner(
        {"learning_rate": None, "decay": 0.9, "momentum": 0.0, "epsilon": 1e-10, "centered": False}
    ),
    "GradientDescentOptimizer": Owner({"learning_rate": None}),
    "MomentumOptimizer": Owner({"learning_rate": None, "momentum": None, "use_nesterov": False}),
    "create_atari_environment": Owner(
        {"game_name": None, "sticky_actions": True, "use_ppo_preprocessing": False}
        | {"continuous_action_threshold": None}
    ),
    "AtariPreprocessing": Owner(
        {"terminal_on_life_loss": False, "frame_skip": 4, "screen_size": 84}
    ),
    "create_gym_environment": Owner(
        {"environment_name": None, "version": "v0"}
        | {"use_legacy_gym": False, "use_ppo_preprocessing": False}
    ),
    "ClassicControlDQNNetwork": Owner(_CLASSIC),
    "ClassicControlRainbowNetwork": Owner(_CLASSIC),
    "JaxFourierDQNNetwork": Owner(_BOUNDS | {"fourier_basis_order": 3}),
    "PrioritizedSamplingDistribution": Owner({}),
    "CollectorDispatcher": Owner({"collectors": ("console", "pickle", "tensorboard")}),
    "Checkpointer": Owner({}),
}

# create_agent's names, with Dopamine's class and dopa's. A subclass comes after its parent.
AGENTS = {
    "dqn": ("DQNAgent", "DQNAgent"),
    "rainbow": ("RainbowAgent", "RainbowAgent"),
    "implicit_quantile": ("ImplicitQuantileAgent", "ImplicitQuantileAgent"),
    "jax_dqn": ("JaxDQNAgent", "DQNAgent"),
    "jax_rainbow": ("JaxRainbowAgent", "RainbowAgent"),
    "jax_quantile": ("JaxQuantileAgent", "QuantileAgent"),
    "jax_implicit_quantile": ("JaxImplicitQuantileAgent", "ImplicitQuantileAgent"),
    "full_rainbow": ("JaxFullRainbowAgent", "FullRainbowAgent"),
    "sac": ("SACAgent", "SACAgent"),
    "ppo": ("PPOAgent", "PPOAgent"),
    # For the labs, dopa's class is that of the agent that they are built on.
    "atari_100k": ("Atari100kRainbowAgent", "FullRainbowAgent"),
    "spr": ("SPRAgent", "FullRainbowAgent"),
    "moe_dqn": ("DQNMoEAgent", "DQNAgent"),
    "moe_full_rainbow": ("JaxFullRainbowMoEAgent", "FullRainbowAgent"),
    "moe_der": ("Atari100kRainbowMoEAgent", "FullRainbowAgent"),
    **dict.fromkeys(["sac_cale", "sac_cale_100k"], ("SACCALEAgent", "SACAgent")),
    **dict.fromkeys(["ppo_cale", "ppo_cale_100k"], ("PPOCALEAgent", "PPOAgent")),
}
RECYCLED_AGENTS = {
    "dqn": ("RecycledDQNAgent", "DQNAgent"),
    "rainbow": ("RecycledRainbowAgent", "RainbowAgent"),
    "atari100k": ("RecycledAtari100kRainbowAgent", "FullRainbowAgent"),
}

# What keeps its name and meaning: for each of dopa's agents, the parameters by their owner in dopa.
_Q_LEARNING = {
    "DQNAgent": "gamma update_horizon min_replay_history update_period target_update_period "
    "epsilon_train epsilon_eval stack_size"
}
SAME_NAME = {
    "DQNAgent": [_Q_LEARNING, {"DQNAgent": "loss_type"}],
    "RainbowAgent": [_Q_LEARNING, {"DQNAgent": "replay_scheme", "C51Agent": "num_atoms vmin vmax"}],
    "FullRainbowAgent": [_Q_LEARNING, {"DQNAgent": "replay_scheme double_dqn"}],
    "QuantileAgent": [
        _Q_LEARNING,
        {"DQNAgent": "replay_scheme", "QuantileAgent": "num_atoms kappa"},
    ],
    "ImplicitQuantileAgent": [
        _Q_LEARNING,
        {
            "DQNAgent": "double_dqn",
            "ImplicitQuantileAgent": "kappa num_tau_samples num_tau_prime_samples "
            "num_quantile_samples",
            "ImplicitQuantileNetwork": "quantile_embedding_dim",
        },
    ],
    "SACAgent": [
        {
            "SACAgent": "gamma update_horizon min_replay_history update_period stack_size "
            "reward_scale_factor target_smoothing_coefficient target_entropy"
        }
    ],
    "PPOAgent": [
        {
            "PPOAgent": "gamma lambda_ update_period num_epochs batch_size epsilon vf_coefficient "
            "entropy_coefficient clip_critic_loss max_gradient_norm"
        }
    ],
}

# Other eras' names for one setting.
ALIASES = {
    ("Runner", "game_name"): ("create_atari_environment", "game_name"),
    ("Runner", "sticky_actions"): ("create_atari_environment", "sticky_actions"),
    ("create_brax_runner", "schedule"): ("create_continuous_runner", "schedule"),
    **{
        (network, "fourier_basis_order"): ("JaxFourierDQNNetwork", "fourier_basis_order")
        for network in ("fourier_dqn_network", "FourierDQNNetwork")
    },
    **{
        (kind.format(scheme) + "ReplayBuffer", old): ("ReplayBuffer", new)
        for kind in ("Wrapped{}", "OutOfGraph{}", "{}JaxSubsequenceParallelEnv")
        for scheme in ("", "Prioritized")
        for old, new in (("replay_capacity", "max_capacity"), ("batch_size", "batch_size"))
    },
}

# Parameters, of any owner, that change nothing about what is learned.
NO_EQUIVALENT = {
    parameter: reason
    for parameters, reason in {
        "observation_shape observation_dtype": "dopa reads it from the environment",
        "debug_mode summary_writing_frequency collector_allowlist log_every_n "
        "logging_file_prefix use_legacy_logger fine_grained_print_to_console "
        "log_moe_statistics log_network_statistics log_dormant_statistics "
        "log_action_distributions is_debugging": ("dopa always writes its own logs"),
        "checkpoint_file_prefix max_tf_checkpoints_to_keep allow_partial_reload "
        "checkpoint_duration keep_every": "dopa's checkpoints follow Checkpointer.*",
        "use_new_replay_buffer use_staging compress max_capacity": (
            "dopa has one kind of replay, sized by ReplayBuffer.max_capacity"
        ),
        "max_sample_attempts": "dopa's replay draws valid transitions only",
        "use_locking": "dopa's updates never overlap",
        "use_legacy_gym": "dopa uses gymnasium",
    }.items()
    for parameter in parameters.split()
}

# The TensorFlow agents' optimisers, where none is bound.
DEFAULT_OPTIMIZERS: dict[str, tuple[str, dict[str, Any]]] = {
    "DQNAgent": (
        "RMSPropOptimizer",
        {"learning_rate": 2.5e-4, "decay": 0.95, "epsilon": 1e-5, "centered": True},
    ),
    "RainbowAgent": ("AdamOptimizer", {"learning_rate": 2.5e-4, "epsilon": 3.125e-4}),
    "ImplicitQuantileAgent": ("AdamOptimizer", {"learning_rate": 2.5e-4, "epsilon": 3.125e-4}),
}

# optax's name, its parameters with Dopamine's for them, and its fixed ones.
OPTIMIZERS: dict[str, tuple[str, dict[str, str], dict[str, Any]]] = {
    "adam": ("adam", {"b1": "beta1", "b2": "beta2", "eps": "eps"}, {}),
    "rmsprop": ("rmsprop", {"decay": "beta2", "eps": "eps", "centered": "centered"}, {}),
    "sgd": ("sgd", {}, {}),
    "AdamOptimizer": ("adam", {"b1": "beta1", "b2": "beta2", "eps": "epsilon"}, {}),
    "GradientDescentOptimizer": ("sgd", {}, {}),
    "MomentumOptimizer": ("sgd", {"momentum": "momentum", "nesterov": "use_nesterov"}, {}),
    "RMSPropOptimizer": (
        "rmsprop",
        {"decay": "decay", "momentum": "momentum", "eps": "epsilon", "centered": "centered"},
        {"initial_scale": 1.0, "eps_in_sqrt": True},
    ),
}

_CARTPOLE, _ACROBOT = (2.4, 5.0, math.pi / 12, 2 * math.pi), (1.0, 1.0, 1.0, 1.0, 5.0, 5.0)
_RANGES: dict[str, tuple[Any, Any]] = {
    "CARTPOLE": (tuple(-bound for bound in _CARTPOLE), _CARTPOLE),
    "ACROBOT": (tuple(-bound for bound in _ACROBOT), _ACROBOT),
    "MOUNTAINCAR": ((-1.2, -0.07), (0.6, 0.07)),
    "LUNAR": (None, None),
}
_MINATAR = {"ASTERIX": 4, "BREAKOUT": 4, "FREEWAY": 7, "SEAQUEST": 10, "SPACE_INVADERS": 6}
CONSTANTS: dict[str, Any] = {"STATE_DTYPE": "float32", "IMAGE_DTYPE": "uint8", "DTYPE": "float64"}
CONSTANTS |= {f"{game}_SHAPE": (10, 10, channels) for game, channels in _MINATAR.items()}
CONSTANTS |= {
    f"{environment}_{name}": value
    for environment, (low, high) in _RANGES.items()
    for name, value in {
        "OBSERVATION_SHAPE": (len(low or range(8)), 1),
        "OBSERVATION_DTYPE": "float64",
        "STACK_SIZE": 1,
        "MIN_VALS": low,
        "MAX_VALS": high,
    }.items()
}

# The TensorFlow networks for classic control: one of the JAX networks, with its range built in.
LEGACY_NETWORKS = {
    f"{environment}{kind}Network": (network, _RANGES[key])
    for environment, key in {
        "Cartpole": "CARTPOLE",
        "Acrobot": "ACROBOT",
        "MountainCar": "MOUNTAINCAR",
        "LunarLander": "LUNAR",
    }.items()
    for kind, network in {
        "DQN": "ClassicControlDQNNetwork",
        "Rainbow": "ClassicControlRainbowNetwork",
        "FourierDQN": "JaxFourierDQNNetwork",
    }.items()
}
# Dopamine 2.0's networks are functions. Each built the layers of the class that replaced it.
NETWORK_FUNCTIONS = {
    "nature_dqn_network": "NatureDQNNetwork",
    "rainbow_network": "RainbowNetwork",
    "implicit_quantile_network": "ImplicitQuantileNetwork",
    "cartpole_dqn_network": "CartpoleDQNNetwork",
    "cartpole_fourier_dqn_network": "CartpoleFourierDQNNetwork",
    "cartpole_rainbow_network": "CartpoleRainbowNetwork",
    "acrobot_dqn_network": "AcrobotDQNNetwork",
    "acrobot_fourier_dqn_network": "AcrobotFourierDQNNetwork",
    "acrobot_rainbow_network": "AcrobotRainbowNetwork",
}
# These are what dopa's default networks are, given the settings above.
DEFAULT_NETWORKS = (
    "NatureDQNNetwork",
    "RainbowNetwork",
    "QuantileNetwork",
    "ImplicitQuantileNetwork",
    "FullRainbowNetwork",
    "ActorCriticNetwork",
    "SACNetwork",
    "PPOActorCriticNetwork",
    "PPODiscreteActorCriticNetwork",
    "SPRNetwork",
    "ParameterizedRainbowNetwork",
)
