"""Lines pasted from a web page are read as they look, or the character is named."""

import gin
import pytest

import dopa
from dopa.config.bindings import Bindings
from tests.support.runs import assembled, small


@pytest.fixture(params=["file", "command line"])
def configure(request, tmp_path):
    def configure(line):
        if request.param == "command line":
            return dopa.configure(gin_bindings=line)
        (tmp_path / "a.gin").write_text(f"Runner.seed = 1\n{line}\n", encoding="utf-8")
        return dopa.configure(tmp_path / "a.gin")

    return configure


@pytest.mark.parametrize(
    "line",
    [
        "C51Agent.vmin\u00a0=\u00a0-2.5",
        "\u00a0\u00a0C51Agent.vmin = -2.5\u202f",
        "\ufeffC51\u200bAgent.v\u00admin =\u3000-2\u2060.5\u200e",
        "C51Agent.vmin = \u22122.5",
        "C51Agent.vmin = \u201325e\u22121",
        "C51Agent.vmin = -2.5  # \u201cit\u2019s\u201d\u00a0\u200b\u2212 [[[ \u0430",
    ],
)
def test_what_can_mean_one_thing_is_read(configure, line):
    configure(line)
    assert gin.query_parameter("C51Agent.vmin") == -2.5


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Runner.device = \u201ccpu\u201d", r"Column 17, .*U\+201C LEFT DOUBLE .*straight quotes"),
        ("Runner.device = 'cpu\u2019", r"Column 21, .*U\+2019 .*straight quotes"),
        ("Runner.device = `cpu`", "GRAVE ACCENT. Type straight quotes"),
        ("Runner.device = 'c\u200bpu'", r"Column 19, .*U\+200B ZERO WIDTH SPACE. Delete it"),
        ("Runner.device = 'cpu\u00a0'", r"Column 21, .*U\+00A0 NO-BREAK SPACE. Delete it"),
        ("DQNAgent.g\u0430mma = 0.9", r"Column 11, .*CYRILLIC SMALL LETTER A. Type a in"),
        ("\u0415val/DQNAgent.gamma = 0.9", r"Column 1 .*CYRILLIC .*Type E in"),
        ("DQNAgent.gamma \uff1d 0.9", "FULLWIDTH EQUALS SIGN. Type = in"),
        ("DQNAgent.gamma = \uff10.9", "FULLWIDTH DIGIT ZERO. Type 0 in"),
        ("C51Agent.vmin = \u20142", "EM DASH. Type - in"),
        ("Runner.seed = 10\u00b2", "SUPERSCRIPT TWO"),
        ("Runner.seed = \u202e21", "RIGHT-TO-LEFT OVERRIDE. Delete it"),
        ("Runner.\x1bseed = 2", r"U\+001B .*without colours"),
    ],
)
def test_any_other_is_named_with_its_place_and_the_fix(configure, line, message):
    with pytest.raises(dopa.DopaError, match=rf"(a\.gin:2|^--gin_bindings=.*): .*{message}"):
        configure(line)


@pytest.mark.parametrize(
    "text",
    [
        "caf\u00e9",
        "\u0440\u0430\u0431\u043e\u0442\u0430",
        "\u0645\u06cc\u200c\u0631",
        "\u2764\ufe0f",
    ],
)
def test_other_scripts_are_left_alone(configure, text):
    configure(f"gr\u00f6\u00dfe = '{text}'\nRunner.initial_policy = %gr\u00f6\u00dfe")
    assert gin.query_parameter("%gr\u00f6\u00dfe") == text
    assert Bindings.copy_of_global().notices == []


def test_a_look_alike_in_text_is_kept_with_a_notice(configure):
    configure("Runner.initial_policy = 'runs/2023\u201324'")
    assert gin.query_parameter("Runner.initial_policy") == "runs/2023\u201324"
    assert "U+2013 EN DASH" in Bindings.copy_of_global().notices[0]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("create_gym_environment.environment_name = CartPole\u2011v1", "NON-BREAKING HYPHEN"),
        ("Runner.device = '\u0441pu'", "CYRILLIC SMALL LETTER ES"),
        ("Runner.device = 'c\u00a0pu'", "NO-BREAK SPACE"),
        ("import dopamine\ncreate_agent.agent_name = 'r\u0430inbow'", "CYRILLIC"),
    ],
)
def test_an_error_that_shows_such_text_names_the_character(line, name):
    with pytest.raises(dopa.DopaError, match=name), assembled(*small(), line):
        pass


def test_unquoted_text_loses_what_was_pasted_around_it():
    dopa.configure(gin_bindings=["Runner.device\u00a0=\u00a0cpu\u200b", "Runner.seed=\u200b3"])
    assert (gin.query_parameter("Runner.device"), gin.query_parameter("Runner.seed")) == ("cpu", 3)


def test_indentation_matters_only_in_a_block(configure):
    configure("    Runner.seed = 2\n  Runner.num_envs = 3")
    assert gin.query_parameter("Runner.num_envs") == 3
    configure("Runner:  # a block\n\u00a0\u00a0seed = 4\n  # between\n  num_envs = 5")
    assert (gin.query_parameter("Runner.seed"), gin.query_parameter("Runner.num_envs")) == (4, 5)


def test_a_minus_before_a_macro_is_not_dropped(configure):
    with pytest.raises(dopa.DopaError, match="cannot negate %name"):
        configure("V = 10\nC51Agent.vmin = -%V")
