"""Configs in the names of Dopamine's labs. A benchmark runs its own files."""

import gin
import pytest

import dopa
from tests.compat.test_gin_translation import PONG, agent, configure, value

CALE = """create_atari_environment.game_name = 'Qbert'
create_atari_environment.continuous_action_threshold = 0.25
ContinuousRunner.create_environment_fn = @atari_lib.create_atari_environment
"""
RECYCLED = "create_agent_recycled.agent_name = 'dqn'\n" + PONG
EXPERTS = agent("moe_dqn") + PONG + "JaxDQNAgent.network = @networks.ImpalaMoE\n"
OFFLINE = "import dopamine.labs.offline_rl.fixed_replay\n" + PONG
MINATAR = (
    agent("jax_quantile")
    + """Runner.create_environment_fn = @minatar_env.create_minatar_env
create_minatar_env.game_name = 'space_invaders'
JaxQuantileAgent.observation_shape = %minatar_env.SPACE_INVADERS_SHAPE
JaxQuantileAgent.network = @minatar_env.MinatarQuantileNetwork
"""
)

# A config, and some of what it must come to. A reference is given by its name.
CASES = {
    "drq": (
        PONG + "JaxFullRainbowAgent.distributional = False\n"
        "JaxFullRainbowAgent.mse_loss = True\nAtari100kRainbowAgent.data_augmentation = True\n"
        "MaxEpisodeEvalRunner.num_eval_episodes = 7",
        {
            "Runner": {"create_agent_fn": "DQNAgent", "evaluation_episodes": 7},
            "DQNAgent": {"data_augmentation": True, "loss_type": "huber"},
            "create_atari_environment": {"max_noops": 30},
        },
    ),
    "spr": (
        PONG + "spr_agent.SPRAgent.jumps = 3\nJaxFullRainbowAgent.num_updates_per_train_step = 2\n"
        "PrioritizedJaxSubsequenceParallelEnvReplayBuffer.batch_size = 9\n"
        "Checkpointer.keep_every = 1",
        {
            "Runner": {"create_agent_fn": "SPRAgent", "evaluation_episodes": 100},
            "SPRAgent": {"jumps": 3, "spr_weight": 5},
            "DQNAgent": {"updates_per_period": 2},
            "ReplayBuffer": {"batch_size": 9},
        },
    ),
    "redo that only measures": (
        RECYCLED + "create_runner.schedule = 'continuous_train'",
        {
            "ReDo": {"recycle": False, "period": 80_000, "threshold": 0, "num_batches": 8},
            "DQNAgent": {"loss_type": "huber", "encoder": "ImpalaResNet"},
            "Runner": {"evaluation_steps": 125_000},
        },
    ),
    "redo counts updates": (
        RECYCLED + "RecycledDQNAgent.reset_mode = 'neurons'\nBaseRecycler.reset_end_step = 5000\n"
        "RecycledDQNAgent.num_updates_per_train_step = 8\nNeuronRecycler.reset_period = 1000",
        {
            "ReDo": {"recycle": True, "period": 500, "last_step": 2500},
            "DQNAgent": {"updates_per_period": 8},
        },
    ),
    "experts": (
        EXPERTS + "ImpalaMoE.moe_type = 'MOE'\nImpalaMoE.expert_hidden_units = 64",
        {
            "DQNAgent": {"network": "ExpertsNetwork", "encoder": "ImpalaResNet"},
            "ExpertsNetwork": {"routing": "top_1", "width": 64, "num_experts": 8},
        },
    ),
    "sac on cale": (
        CALE + "create_continuous_agent.agent_name = 'sac_cale_100k'\nSACAgent.num_layers = 1\n"
        "SACAgent.network = @SACCALEConvNetwork\nSACCALEConvNetwork.encoder_name = 'SAC'\n"
        "SACCALEAgent.exploration_strategy = 'eps_greedy'\nSACCALEAgent.epsilon_train = 0.3",
        {
            "Runner": {"create_agent_fn": "PixelSACAgent", "clip_rewards": False},
            "PixelSACAgent": {"epsilon_train": 0.3, "epsilon_eval": 0.001},
            "GaussianActorNetwork": {"hidden_units": (256,)},
            "create_atari_environment": {"continuous_action_threshold": 0.25},
        },
    ),
    "ppo on cale": (
        CALE + "create_continuous_agent.agent_name = 'ppo_cale'\nPPOAgent.stack_size = 2\n"
        "PPOAgent.network = @PPOCALEConvNetwork\nPPOCALEConvNetwork.encoder_name = 'SAC'",
        {"PPOAgent": {"network": "PixelActorCriticNetwork", "stack_size": 2}},
    ),
    "offline rainbow": (
        OFFLINE + agent("full_rainbow") + "Runner.dataset = 'data'\n"
        "OfflineJaxRainbowAgent.bc_coefficient = 0.3\ncreate_runner.schedule = 'continuous_train'\n"
        "JaxFixedReplayBuffer.replay_capacity = 50000\nJaxFixedReplayBuffer.batch_size = 9",
        {
            "Runner": {"dataset": "data", "dataset_fraction": 0.05, "evaluation_steps": 125_000},
            "create_cql_agent": {"agent": "FullRainbowAgent", "alpha": 0.3},
            "FullRainbowAgent": {"noisy": False},
            "ReplayBuffer": {"batch_size": 9},
        },
    ),
    "brax": (
        "SACAgent.gamma = 1\nContinuousRunner.create_environment_fn = @create_brax_environment\n"
        "create_brax_environment.env_name = 'ant'",
        {"create_brax_environment": {"environment_name": "ant"}},
    ),
    "control suite": (
        "SACAgent.gamma = 1\ncreate_gym_environment.environment_name = 'DM-HalfCheetah'\n"
        "create_deepmind_control_environment.use_image_observations = True\n"
        "DeepmindControlPreprocessing.action_repeat = 4",
        {
            "Runner": {"create_environment_fn": "create_pixel_environment"},
            "create_gym_environment": {
                "environment_name": "dm_control/cheetah-run-v0",
                "action_repeat": 4,
            },
        },
    ),
    "minatar": (
        MINATAR,
        {
            "create_gym_environment": {"environment_name": "MinAtar/SpaceInvaders-v0"},
            "MinAtarCNN": {"padding": "SAME"},
            "QNetwork": {"hidden_units": (), "initializer": "variance_scaling"},
        },
    ),
}


def named(bound):
    return bound.configurable.name if hasattr(bound, "configurable") else bound


@pytest.mark.parametrize("name", CASES)
def test_a_config_comes_to_the_same_settings(tmp_path, name):
    text, settings = CASES[name]
    bindings = configure(tmp_path, text)
    for owner, values in settings.items():
        assert {each: named(value(bindings, owner, each)) for each in values} == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EXPERTS + "ImpalaMoE.expert_type = 'BIG'", r"theirs.gin:7: .*expert_type = 'SMALL'"),
        (EXPERTS + "ImpalaMoE.moe_type = 'BASELINE'", "Choose from: SOFTMOE, MOE"),
        (EXPERTS + "JaxDQNAgent.network = @ClassicControlMoE", "itself has no such network"),
        (RECYCLED + "RecycledDQNAgent.reset_mode = 'weights'", "Choose from: neurons"),
        (RECYCLED + "BaseRecycler.sub_mean_score = True", "no equivalent of BaseRecycler.sub"),
        (CASES["sac on cale"][0] + "\nSACCALEConvNetwork.encoder_name = 'Impala'", "encoders are"),
        (
            CASES["ppo on cale"][0] + "\nPPOCALEAgent.exploration_strategy = 'eps_greedy'",
            "standard",
        ),
        (OFFLINE + agent("jax_dr3"), "DR3's penalty on features is missing"),
        (OFFLINE + agent("classy_cql"), "HL-Gauss loss is missing"),
        (OFFLINE + agent("jax_dqn"), "Bind Runner.dataset to the folder"),
    ],
)
def test_what_is_missing_is_named(tmp_path, text, message):
    with pytest.raises(dopa.DopaError, match=message):
        configure(tmp_path, text)


def test_a_users_port_of_a_labs_function_is_still_the_one_that_runs(tmp_path, monkeypatch):
    registry = gin.config._REGISTRY.copy()
    monkeypatch.setattr(gin.config, "_REGISTRY", registry)
    gin.external_configurable(lambda game_name: None, "create_minatar_env", "minatar_env")
    gin.external_configurable(lambda: None, "MinatarQuantileNetwork", "minatar_env")
    bindings = configure(tmp_path, MINATAR)
    assert named(value(bindings, "Runner", "create_environment_fn")) == "create_minatar_env"
    assert named(value(bindings, "DQNAgent", "network")) == "MinatarQuantileNetwork"
    assert value(bindings, "minatar_env.create_minatar_env", "game_name") == "space_invaders"
