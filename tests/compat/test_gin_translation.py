"""The configs here are written in Dopamine's names, and between them use all that its own do."""

import contextlib
import math

import gin
import jax
import numpy as np
import pytest

import dopa
from dopa.config.bindings import Bindings, Key
from dopa.config.operative import unused_bindings
from dopa.networks.bounded_encoders import RescaleEncoder
from dopa.runner.assembly import Assembly
from dopa.runtime.compiler import Compiler
from tests.support.runs import assembled, read_lines

HEAD = "import dopamine.discrete_domains.run_experiment\nimport gin.tf.external_configurables\n"
PONG = "atari_lib.create_atari_environment.game_name = 'Pong'\n"


def agent(name, schedule="continuous_train_and_eval"):
    return f"create_agent.agent_name = {name!r}\ncreate_runner.schedule = {schedule!r}\n"


def classic(name, version, runner="Runner"):
    return (
        f"create_gym_environment.environment_name = {name!r}\n"
        f"create_gym_environment.version = {version!r}\n"
        f"{runner}.create_environment_fn = @gym_lib.create_gym_environment\n"
    )


JAX_CARTPOLE = f"""{agent("jax_rainbow", "continuous_train")}
{classic("CartPole", "v1", "TrainRunner")}
import flax
create_agent.debug_mode = True
JaxRainbowAgent.observation_shape = %gym_lib.CARTPOLE_OBSERVATION_SHAPE
JaxRainbowAgent.observation_dtype = %jax_networks.CARTPOLE_OBSERVATION_DTYPE
JaxRainbowAgent.stack_size = %gym_lib.CARTPOLE_STACK_SIZE
JaxRainbowAgent.network = @networks.ClassicControlRainbowNetwork
JaxRainbowAgent.epsilon_fn = @dqn_agent.identity_epsilon
JaxRainbowAgent.num_atoms = 11
JaxRainbowAgent.min_replay_history = 20
JaxRainbowAgent.replay_scheme = 'uniform'
JaxRainbowAgent.use_new_replay_buffer = True
ClassicControlRainbowNetwork.min_vals = %jax_networks.CARTPOLE_MIN_VALS
ClassicControlRainbowNetwork.max_vals = %jax_networks.CARTPOLE_MAX_VALS
RATE = 0.02
create_optimizer.learning_rate = %RATE
Runner.num_iterations = 1
Runner.training_steps = 40
Runner.evaluation_steps = 7
Runner.max_steps_per_episode = 600
ReplayBuffer.max_capacity = 300
PrioritizedSamplingDistribution.max_capacity = 300
"""


def test_collectors_and_the_summaries_frequency_become_loggers_and_a_log_period():
    logging = "CollectorDispatcher.collectors = ['pickle', 'console', 'mine']\n"
    logging += "JaxDQNAgent.summary_writing_frequency = 25\n"
    with assembled(HEAD + JAX_CARTPOLE + logging) as assembly:
        settings, (notice,) = assembly._settings, assembly.bindings.notices
    assert (settings.loggers, settings.log_period) == (("console",), 25)
    assert "Left out the collector 'mine'" in notice


# A config; some of what it must come to; and some of what must be said of it.
CASES = {
    "jax defaults": (
        agent("jax_dqn") + PONG,
        {
            "Runner": {"clip_rewards": True, "evaluation_steps": 125_000},
            "DQNAgent": {"loss_type": "mse", "epsilon_decay_period": 250_000, "stack_size": 4},
            "optax.adam": {"learning_rate": 6.25e-5, "eps": 1.5e-4},
            "create_atari_environment": {"sticky_actions": True, "max_episode_steps": 27_000},
        },
        ["seeds by the clock"],
    ),
    "tensorflow dqn": (
        f"""{agent("dqn")}{PONG}
DQNAgent.tf_device = '/gpu:0'
DQNAgent.optimizer = @tf.train.RMSPropOptimizer()
tf.train.RMSPropOptimizer.learning_rate = 0.002
tf.train.RMSPropOptimizer.momentum = 0.5
tf.train.RMSPropOptimizer.centered = True
AtariPreprocessing.terminal_on_life_loss = True
WrappedReplayBuffer.replay_capacity = 30000
WrappedReplayBuffer.batch_size = 8""",
        {
            "Runner": {"device": "auto"},
            "DQNAgent": {"loss_type": "huber"},
            "optax.rmsprop": {"decay": 0.9, "eps": 1e-10, "momentum": 0.5, "initial_scale": 1},
            "create_atari_environment": {"terminal_on_life_loss": True},
            "ReplayBuffer": {"max_capacity": 30_000, "batch_size": 8},
        },
        [],
    ),
    "tensorflow momentum": (
        f"""{agent("dqn")}{PONG}
DQNAgent.optimizer = @tf.train.MomentumOptimizer()
tf.train.MomentumOptimizer.learning_rate = 0.002
tf.train.MomentumOptimizer.momentum = 0.5
WrappedReplayBuffer.max_sample_attempts = 5000""",
        {"optax.sgd": {"learning_rate": 0.002, "momentum": 0.5, "nesterov": False}},
        ["Left out WrappedReplayBuffer.max_sample_attempts"],
    ),
    "iqn of 2018": (
        """Runner.game_name = 'Qbert'
Runner.sticky_actions = False
ImplicitQuantileAgent.num_tau_samples = 8
RainbowAgent.update_horizon = 3
RainbowAgent.replay_scheme = 'prioritized'
DQNAgent.gamma = 0.5""",
        {
            "ImplicitQuantileAgent": {"num_tau_samples": 8, "num_tau_prime_samples": 32},
            "DQNAgent": {"update_horizon": 3, "gamma": 0.99},
            "optax.adam": {"learning_rate": 2.5e-4, "eps": 3.125e-4},
            "QNetwork": {"initializer": "variance_scaling"},
            "create_atari_environment": {"game_name": "Qbert", "sticky_actions": False},
        },
        ["IQN samples uniformly", "Left out DQNAgent.gamma"],
    ),
    "quantile has defaults of its own": (
        agent("jax_quantile") + PONG + "JaxDQNAgent.epsilon_train = 0.5\nJaxQuantileAgent.seed = 3",
        {"DQNAgent": {"epsilon_train": 0.1, "replay_scheme": "prioritized"}, "Runner": {"seed": 3}},
        ["Left out JaxDQNAgent.epsilon_train"],
    ),
    "full rainbow inherits": (
        f"""{agent("full_rainbow")}{PONG}
JaxDQNAgent.update_horizon = 3
JaxFullRainbowAgent.num_updates_per_train_step = 2
JaxFullRainbowAgent.dueling = False""",
        {
            "DQNAgent": {"update_horizon": 3, "updates_per_period": 2, "double_dqn": True},
            "FullRainbowAgent": {"noisy": True, "dueling": False},
        },
        [],
    ),
    "full rainbow without a distribution": (
        agent("full_rainbow") + PONG + "JaxFullRainbowAgent.distributional = False",
        {"DQNAgent": {"loss_type": "huber", "epsilon_train": 0}, "QNetwork": {"noisy": True}},
        ["sums num_atoms"],
    ),
    "tensorflow classic control": (
        f"""{agent("rainbow")}{classic("MountainCar", "v0")}
RainbowAgent.stack_size = %gym_lib.MOUNTAINCAR_STACK_SIZE
RainbowAgent.network = @legacy_networks.MountainCarRainbowNetwork
RainbowAgent.optimizer = @tf.train.AdamOptimizer()
tf.train.AdamOptimizer.epsilon = 0.01
Runner.max_steps_per_episode = 600""",
        {
            "RescaleEncoder": {"min_vals": (-1.2, -0.07), "max_vals": (0.6, 0.07)},
            "QNetwork": {"hidden_units": (512, 512)},
            "optax.adam": {"learning_rate": 1e-3, "eps": 0.01},
            "create_gym_environment": {"max_episode_steps": 600},
        },
        [],
    ),
    "fourier on a retired version": (
        f"""{agent("jax_dqn")}{classic("LunarLander", "v2")}
JaxDQNAgent.stack_size = %gym_lib.LUNAR_STACK_SIZE
JaxDQNAgent.network = @networks.JaxFourierDQNNetwork""",
        {"QNetwork": {"hidden_units": ()}, "FourierBasis": {"order": 3}},
        ["retired LunarLander-v2, so this run uses LunarLander-v3"],
    ),
    "sac": (
        f"""{classic("HalfCheetah", "v2", "ContinuousTrainRunner")}
create_continuous_agent.agent_name = 'sac'
SACAgent.network = @continuous_networks.ActorCriticNetwork
SACAgent.reward_scale_factor = 0.1
SACAgent.target_update_type = 'soft'
SACAgent.target_entropy = None
SACAgent.observation_dtype = %sac_agent.STATE_DTYPE
SACAgent.num_layers = 3
ContinuousRunner.training_steps = 1000
circular_replay_buffer.OutOfGraphReplayBuffer.batch_size = 256""",
        {
            "Runner": {"clip_rewards": False, "training_steps": 1000},
            "SACAgent": {"target_entropy_per_dimension": -0.5, "min_replay_history": 20_000},
            "CriticNetwork": {"hidden_units": (256,) * 3},
            "ReplayBuffer": {"batch_size": 256},
        },
        ["uses HalfCheetah-v4", "Left out SACAgent.observation_dtype"],
    ),
    "ppo": (
        f"""{classic("Hopper", "v5", "ContinuousTrainRunner")}
create_continuous_agent.agent_name = 'ppo'
create_continuous_runner.schedule = 'continuous_train'
create_gym_environment.use_legacy_gym = True
create_gym_environment.use_ppo_preprocessing = True
PPOAgent.network = @continuous_networks.PPOActorCriticNetwork
PPOAgent.activation = 'tanh'
create_optimizer.anneal_learning_rate = True
create_optimizer.anneal_steps = 1.6e5
ContinuousRunner.max_steps_per_episode = None
ReplayBuffer.batch_size = 2048""",
        {
            "Runner": {"evaluation_steps": 0, "max_steps_per_episode": None},
            "PPOAgent": {"normalize_observations": True, "batch_size": 64, "greedy_eval": False},
            "optax.linear_schedule": {"init_value": 6.25e-5, "transition_steps": 160_000},
        },
        ["Left out ReplayBuffer.batch_size"],
    ),
    "ppo on atari": (
        f"""{agent("ppo")}{PONG}
atari_lib.create_atari_environment.use_ppo_preprocessing = True
PPOAgent.network = @networks.PPODiscreteActorCriticNetwork""",
        {"NatureCNN": {"padding": "VALID"}, "create_atari_environment": {"max_noops": 30}},
        ["no FIRE"],
    ),
}


def configure(folder, text, *lines):
    (folder / "theirs.gin").write_text(HEAD + text)
    dopa.configure(folder / "theirs.gin", lines)
    return Bindings.copy_of_global()


def value(bindings, owner, parameter):
    return bindings.get(Key("", owner if "." in owner else f"dopa.{owner}", parameter))


@pytest.mark.parametrize("name", CASES)
def test_a_config_comes_to_the_same_settings(tmp_path, name):
    text, settings, remarks = CASES[name]
    bindings = configure(tmp_path, text)
    for owner, values in settings.items():
        assert {parameter: value(bindings, owner, parameter) for parameter in values} == values
    assert all(remark in bindings.notices[0] for remark in remarks)

    runner = dopa.Runner(tmp_path, evaluation_steps=0)
    with runner._bindings.active(), contextlib.ExitStack() as cleanup:
        compiler = Compiler(jax.devices()[:1])
        Assembly(runner._settings, runner._bindings, compiler, cleanup)  # traces an update
    unused = unused_bindings(runner._bindings)
    assert len(unused) == 1
    assert unused[0].startswith(f"Runner.evaluation_steps ({tmp_path / 'theirs.gin'}:")


def test_it_trains_and_config_gin_is_its_translation(tmp_path, capsys):
    configure(tmp_path, JAX_CARTPOLE)
    dopa.Runner(tmp_path / "first").run_experiment()
    said = capsys.readouterr().out
    for name in "debug_mode", "observation_shape", "use_new_replay_buffer", "evaluation_steps":
        assert f".{name}: " in said
    assert read_lines(tmp_path / "first" / "metrics.jsonl")[0]["updates"] == 5
    assert "dopamine" not in (tmp_path / "first" / "config.gin").read_text().lower()
    dopa.configure(tmp_path / "first" / "config.gin")
    dopa.Runner(tmp_path / "first").run_experiment()  # which refuses any other settings
    assert capsys.readouterr().out.splitlines()[1].startswith("The run in")

    policy = dopa.load_policy(tmp_path / "first")
    assert policy._agent.epsilon(0) == policy._agent.epsilon(10**6) == pytest.approx(0.01)
    assert policy.create_environment().env.spec.max_episode_steps == 600
    with policy._config.active():
        encoder = RescaleEncoder(policy.spec, None)
    scaled = jax.jit(encoder.apply)({}, np.float32([[4.8, -5, 0, math.pi]]))
    np.testing.assert_allclose(scaled, [[2, -1, 0, 0.5]], atol=1e-6)


def test_bindings_beside_it_take_either_frameworks_names(tmp_path):
    lines = ["JaxRainbowAgent.gamma=0.5", "OutOfGraphPrioritizedReplayBuffer.replay_capacity=1e3"]
    lines += ["DQNAgent.epsilon_train=0.25", "DQNAgent.double_dqn=True", "Runner.seed=4", "RATE=1"]
    lines += [
        "create_gym_environment.version=v0",
        "create_runner.schedule=continuous_train_and_eval",
    ]
    bindings = configure(tmp_path, JAX_CARTPOLE, *lines, "Checkpointer.keep_last=1")
    for owner, parameter, wanted in [
        ("DQNAgent", "gamma", 0.5),
        ("ReplayBuffer", "max_capacity", 1000),
        ("DQNAgent", "epsilon_start", 0.25),
        ("DQNAgent", "double_dqn", True),
        ("Runner", "seed", 4),
        ("Runner", "evaluation_steps", 7),
        ("optax.adam", "learning_rate", 1),
        ("create_gym_environment", "environment_name", "CartPole-v0"),
        ("Checkpointer", "keep_last", 1),
    ]:
        assert value(bindings, owner, parameter) == wanted
    assert "clock" not in bindings.notices[0]
    bindings = configure(tmp_path, CASES["sac"][0], "Runner.training_steps=5")
    assert value(bindings, "Runner", "training_steps") == 5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (agent("jax_dqn") + "JaxDQNAgent.gama = 0.5", r"theirs.gin:5: .*Did you mean 'gamma'"),
        (agent("jax_dqn") + "JaxDQNAgent.preprocess_fn = None", "no equivalent of JaxDQNAgent.pre"),
        (agent("jax_dqm"), "Did you mean 'jax_dqn'"),
        (agent("jax_dqn") + "JaxDQNAgent.optimizer = 'lion'", "Choose from: adam"),
        (agent("jax_dqn") + "JaxDQNAgent.network = @networks.ImpalaDQNNetwork", "ImpalaDQNNetwork"),
        (agent("sac") + "SACAgent.target_update_type = 'hard'", "no equivalent .* 'hard'"),
        ("A = %A\nJaxDQNAgent.gamma = %A", "defined by itself"),
        ("Runner.num_iterations = 1", "does not say which agent"),
    ],
)
def test_what_would_change_the_algorithm_is_refused(tmp_path, text, message):
    with pytest.raises(dopa.DopaError, match=message):
        configure(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "function", "encoder", "bound", "hidden_units"),
    [
        ("dqn", "gym_lib.cartpole_dqn_network", "RescaleEncoder", 2.4, (512, 512)),
        ("dqn", "legacy_networks.acrobot_dqn_network", "RescaleEncoder", 1, (512, 512)),
        ("rainbow", "cartpole_rainbow_network", "RescaleEncoder", 2.4, (512, 512)),
        ("rainbow", "gym_lib.acrobot_rainbow_network", "RescaleEncoder", 1, (512, 512)),
        ("dqn", "gym_lib.cartpole_fourier_dqn_network", "FourierBasis", 2.4, ()),
        ("dqn", "gym_lib.acrobot_fourier_dqn_network", "FourierBasis", 1, ()),
    ],
)
def test_the_classic_networks_of_dopamine_2(tmp_path, name, function, encoder, bound, hidden_units):
    owner = {"dqn": "DQNAgent", "rainbow": "RainbowAgent"}[name]
    text = f"{agent(name)}{owner}.network = @{function}"
    bindings = configure(tmp_path, text, "gym_lib.fourier_dqn_network.fourier_basis_order = 2")
    assert value(bindings, "DQNAgent", "encoder").configurable.name == encoder
    assert value(bindings, encoder, "max_vals")[0] == -value(bindings, encoder, "min_vals")[0]
    assert value(bindings, encoder, "max_vals")[0] == bound
    assert value(bindings, "QNetwork", "hidden_units") == hidden_units
    assert hidden_units or value(bindings, encoder, "order") == 2


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("dqn", "DQNAgent.network = @atari_lib.nature_dqn_network"),
        ("rainbow", "RainbowAgent.network = @atari_lib.rainbow_network"),
        ("implicit_quantile", "ImplicitQuantileAgent.network = @implicit_quantile_network"),
    ],
)
def test_the_atari_networks_of_dopamine_2_are_the_defaults(tmp_path, name, line):
    default = configure(tmp_path, agent(name) + PONG).values
    assert configure(tmp_path, agent(name) + PONG + line).values == default


def test_a_config_of_dopamine_2_with_a_small_replay_trains(tmp_path, capsys):
    text = f"""{agent("dqn", "continuous_train")}{classic("CartPole", "v0")}
DQNAgent.network = @gym_lib.cartpole_dqn_network
Runner.num_iterations = 1
Runner.training_steps = 60
WrappedReplayBuffer.replay_capacity = 40"""
    configure(tmp_path, text)
    dopa.Runner(tmp_path / "run").run_experiment()
    assert "Learning starts when the replay is full, at step 40." in capsys.readouterr().out
    assert read_lines(tmp_path / "run" / "metrics.jsonl")[0]["updates"] == 5


@gin.configurable(module="mine")
def rainbow_network():
    pass


def test_a_network_of_the_users_hides_dopamines(tmp_path):
    bindings = configure(tmp_path, agent("rainbow") + "RainbowAgent.network = @rainbow_network")
    assert value(bindings, "DQNAgent", "network").configurable.wrapper is rainbow_network


CARTPOLE = agent("jax_rainbow") + classic("CartPole", "v1") + "ReplayBuffer.max_capacity = 30000\n"
CLASSIC = "JaxRainbowAgent.network = @networks.ClassicControlRainbowNetwork\n"
PENDULUM = agent("ppo") + classic("Pendulum", "v1")


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (CARTPOLE, "JaxRainbowAgent.gamma = 1.5"),
        (CARTPOLE, "JaxRainbowAgent.vmax = -3"),
        (CARTPOLE, "JaxRainbowAgent.replay_scheme = 'ranked'"),
        (CARTPOLE, "JaxRainbowAgent.min_replay_history = 40000"),
        (CARTPOLE, "JaxRainbowAgent.seed = -1"),
        (CARTPOLE, "JaxRainbowAgent.stack_size = %gym_lib.MAZE_STACK_SIZE"),
        (CARTPOLE, "JaxRainbowAgent.network = @gym_lib.maze_network"),
        (CARTPOLE, "JaxRainbowAgent.dueling_type = 'mean'"),
        (CARTPOLE, "cartpole_rainbow_network.layer_sizes = [24, 24]"),
        (CARTPOLE, "OutOfGraphPrioritizedReplayBuffer.replay_capacity = 2"),
        (CARTPOLE, "OutOfGraphPrioritizedReplayBuffer.batch_size = 0"),
        (CARTPOLE, "Runner.training_steps = 3e9"),
        (CARTPOLE, "Runner.num_envs = 0"),
        (CARTPOLE, "Runner.create_environment_fn = @maze_lib.create_maze"),
        (CARTPOLE, "create_gym_environment.environment_name = 'CartPol'"),
        (CARTPOLE, "create_gym_environment.version = 'v9'"),
        (CARTPOLE, "create_gym_environment.pole_count = 2"),
        (CARTPOLE, "create_agent.agent_name = 'sac'"),
        (CARTPOLE, "JaxRainbowAgent.network = @gym_lib.acrobot_rainbow_network"),
        (CARTPOLE + CLASSIC, "ClassicControlRainbowNetwork.hidden_units = 0"),
        (CARTPOLE + CLASSIC, "ClassicControlRainbowNetwork.num_layers = 1e12"),
        (CARTPOLE + CLASSIC, "ClassicControlRainbowNetwork.max_vals = (1, 2)"),
        (CARTPOLE, "JaxRainbowAgent.optimizer = [1]"),
        (agent("ppo") + PONG, "AtariPreprocessing.screen_size = 10"),
        (PENDULUM, "PPOAgent.batch_size = 4096"),
        (PENDULUM, "PPOAgent.activation = 'swirl'"),
        (agent("dqn"), "Runner.game_name = 'Pongg'"),
        (agent("dqn") + PONG, "DQNAgent.network = @gym_lib.cartpole_dqn_network"),
    ],
    ids=lambda text: "" if "\n" in text else text,
)
def test_an_error_names_the_users_line_and_advises_no_removal(tmp_path, text, line):
    path = tmp_path / "theirs.gin"
    path.write_text(HEAD + text + line)
    with pytest.raises(dopa.DopaError) as error, assembled(f"include {str(path)!r}"):
        pass
    message = error.value.message.replace(str(path), "theirs.gin")
    assert f"theirs.gin:{len(path.read_text().splitlines())}: " in message
    assert message.startswith("theirs.gin:")
    assert not any(word in message.lower() for word in ("translation", "remove", "unbound"))


def test_what_is_missing_is_placed_too(tmp_path):
    with pytest.raises(dopa.DopaError, match=r"theirs\.gin:1: .*does not say which agent"):
        configure(tmp_path, PONG)
    configure(tmp_path, agent("dqn"))
    with pytest.raises(dopa.DopaError, match=r"theirs\.gin:3: No game is chosen"):
        dopa.Runner(tmp_path / "run").run_experiment()


def test_a_value_from_python_is_not_blamed_on_the_config(tmp_path):
    configure(tmp_path, CARTPOLE + "Runner.training_steps = 5")
    with pytest.raises(dopa.DopaError, match=r"^Runner\.training_steps must be"):
        dopa.Runner(tmp_path, training_steps=-1)
