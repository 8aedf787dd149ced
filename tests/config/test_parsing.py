import dataclasses

import flax.linen as nn
import gin
import pytest

import dopa
from dopa.config.bindings import Bindings
from dopa.config.sources import SHIPPED
from tests.support.runs import assembled, small

TEXT = "# caf\u00e9\nRunner.seed = 7\ncreate_atari_environment.game_name = 'Qbert'\n"


@gin.configurable
class Forwarding(dopa.DQNAgent):
    def __init__(self, spec, *, gamma=0.5, extra=1, **kwargs):
        super().__init__(spec, gamma=gamma, **kwargs)
        self.extra = extra


@gin.configurable
@dataclasses.dataclass
class ParentData:
    size: int = 1


@gin.configurable
@dataclasses.dataclass
class ChildData(ParentData):
    other: int = 1


@gin.configurable
class ParentModule(nn.Module):
    size: int = 1


@gin.configurable
class ChildModule(ParentModule):
    other: int = 1


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(tmp_path, encoding, newline):
    (tmp_path / "a.gin").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    dopa.configure(tmp_path / "a.gin")
    assert gin.query_parameter("Runner.seed") == 7
    assert gin.query_parameter("create_atari_environment.game_name") == "Qbert"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["gr\u00f6\u00dfe", "\u5b66\u4e60", "\U0001f600"])
def test_quoted_text_is_never_taken_for_another_encoding(tmp_path, encoding, text):
    (tmp_path / "a.gin").write_text(f"A='{text}'", encoding)
    dopa.configure(tmp_path / "a.gin")
    assert gin.query_parameter("%A") == text


def test_another_encoding_is_refused_only_outside_comments(tmp_path):
    (tmp_path / "a.gin").write_text("# \u5b66\u4e60\nA = 1\n", "gbk")
    dopa.configure(tmp_path / "a.gin")
    (tmp_path / "a.gin").write_text("A = '\u5b66\u4e60\u7387'\n", "gbk")
    with pytest.raises(dopa.DopaError, match="save it as UTF-8"):
        dopa.configure(tmp_path / "a.gin")


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("ReplayBuffer.max_capacity", "1e6", 1_000_000),
        ("optax.cosine_decay_schedule.decay_steps", "1e4", 10_000),
        ("DQNAgent.gamma", "1.0", 1.0),
        ("create_atari_environment.game_name", "Pong", "Pong"),
        ("create_atari_environment.game_name", "ALE/Pong-v5", "ALE/Pong-v5"),
        ("create_gym_environment.environment_name", "my_module:MyEnv-v0", "my_module:MyEnv-v0"),
        ("Runner.initial_policy", "~/my runs/[1]", "~/my runs/[1]"),
        ("Runner.initial_policy", r"C:\runs\new", r"C:\runs\new"),
        ("Runner.max_steps_per_episode", "None", None),
    ],
)
def test_values_as_people_type_them(key, text, value):
    dopa.configure(gin_bindings=f"{key}={text}")
    assert gin.query_parameter(key) == value
    assert type(gin.query_parameter(key)) is type(value)


def test_files_by_path_by_name_and_by_include_from_any_folder(tmp_path, monkeypatch):
    folder = tmp_path / "m\u00e1s [1], b"
    folder.mkdir()
    (folder / "sibling.gin").write_text("Runner.seed = 1\nRunner.num_envs = 5")
    (folder / "dqn.gin").write_text("include 'dqn.gin'\ninclude 'sibling.gin'")
    (tmp_path / "late.gin").write_text("Runner.seed = 2")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    dopa.configure(
        [f"~/{folder.name}/dqn.gin", "gin_configs/ppo_cartpole.gin, sac_pendulum,late.gin"]
    )
    assert gin.query_parameter("DQNAgent.target_update_period") == 8000
    assert gin.query_parameter("PPOAgent.num_epochs") == 20
    assert gin.query_parameter("SACAgent.min_replay_history") == 500
    assert gin.query_parameter("Runner.seed") == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("DQNAgnet.gamma = 0.9", "'DQNAgnet'. Did you mean 'DQNAgent'"),
        ("DQNAgent.gama = 0.9", "'gama'. Did you mean 'gamma'"),
        ("Forwarding.update_periot = 2", "Did you mean 'update_period'"),
        ("optax.adam.lr = 1", "no parameter 'lr'.*learning_rate"),
        ("Runner.create_agent_fn = @PPOAgnet", "Did you mean 'PPOAgent'"),
        ("Runner.seed = %SEED", "%SEED is not defined"),
        ("gamma = 0.9", "Write .*DQNAgent.gamma or"),
        ("Runner.seed = 2 * 3", "no arithmetic"),
        ("Runner.device = \u201cgpu\u201d", "straight quotes"),
        ("Runner.device = 'gpu", "straight quotes"),
        ("import no_such_module", "no module 'no_such_module'"),
        ("include 'dqn_cartpol.gin'", "Did you mean 'dqn_cartpole.gin'"),
    ],
)
def test_mistakes_get_the_file_the_line_and_the_fix(tmp_path, line, message):
    (tmp_path / "bad.gin").write_text(f"# first\nRunner.seed = 1\n{line}\n\nRunner.num_envs = 1\n")
    with pytest.raises(dopa.DopaError, match=rf"(?s)bad\.gin:3: .*{message}"):
        dopa.configure(tmp_path / "bad.gin")


def test_an_empty_file_gets_a_notice(tmp_path):
    (tmp_path / "a.gin").touch()
    dopa.configure(["dqn_cartpole.gin", tmp_path / "a.gin"])
    assert Bindings.copy_of_global().notices == [f"{tmp_path}/a.gin is empty, so it sets nothing."]


def test_an_include_cycle_is_named(tmp_path):
    (tmp_path / "a.gin").write_text("include 'b.gin'")
    (tmp_path / "b.gin").write_text("include 'a.gin'")
    with pytest.raises(dopa.DopaError, match=r"cycle: a\.gin -> b\.gin -> a\.gin"):
        dopa.configure(tmp_path / "a.gin")


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("DQNAgent.gamma = 1.5", "DQNAgent.gamma must be a number from 0 to 1, or a schedule"),
        ("ReplayBuffer.batch_size = 0", "batch_size must be a whole number of at least 1, not 0"),
        ("Runner.num_envs = 2.5", "must be a whole number"),
        ("Runner.seed = -1", "from 0 to 2"),
        ("DQNAgent.min_replay_history = 401", "more than ReplayBuffer.max_capacity = 400"),
        ("Runner.num_envs = 300", "too small for 300 environments"),
        ("Runner.training_steps = 3e9", "raise Runner.num_iterations"),
        ("Runner.num_iterations = 1e13", "can count up to"),
        ("Runner.clip_rewards = false", "Write False"),
        ("Runner.clip_rewards = 'no'", "must be True or False"),
        ("Runner.device = cuda", "must be 'auto' or 'cpu' or 'gpu'"),
        ("Runner.create_agent_fn = DQNAgent", "with the @"),
        ("Runner.create_agent_fn = None", "create_agent_fn is not bound"),
        ("QNetwork.hidden_units = 64,64", "closed brackets"),
        ("QNetwork.hidden_units = 64", "must be a list"),
        ("DQNAgent.optimizer = 'adam'", r"such as @optax.adam\(\)"),
        ("DQNAgent.optimizer = @optax.adam()", "adam.learning_rate has no value"),
    ],
)
def test_values_are_checked(binding, message):
    with pytest.raises(dopa.DopaError, match=message), assembled(*small(), binding):
        pass


def test_bindings_on_a_parent_reach_its_subclasses():
    with assembled(
        *small(),
        "Runner.create_agent_fn = @Forwarding",
        "DQNAgent.gamma = 0.25",
        "Forwarding.epsilon_eval = 0.75",
        "ParentData.size = 5",
        "ParentModule.size = 6",
    ) as assembly:
        assert (assembly.agent.gamma, assembly.agent.epsilon_eval) == (0.25, 0.75)
        assert assembly.agent.min_replay_history == 20
        assert (ChildData().size, ChildModule().size) == (5, 6)


def test_gins_own_parser_reads_the_shipped_configs(tmp_path):
    gin.parse_config_files_and_bindings([str(SHIPPED / "dqn_acrobot.gin")], ["Runner.seed = 4"])
    assert dopa.Runner(tmp_path)._settings.seed == 4
