"""The docs' examples, run as they are written."""

import re
import runpy
import shlex
import sys

import pytest

import dopa
from dopa.checkpoint.policy_folder import read_policy
from dopa.config import statements
from tests.support import manual
from tests.support.runs import (
    ROOT,
    SHORT,
    assembled,
    at_step,
    execute,
    read_lines,
    results,
    small,
    train,
    train_until,
)

QUICK = [*SHORT, "DQNAgent.min_replay_history = 20"]


def block(place, language, index=0):
    """`place` is a page, or 'page#Heading' for what follows that heading."""
    page, _, heading = place.partition("#")
    text = (ROOT / "docs" / page).read_text()
    text = text[text.index(f"# {heading}") :]
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)[index]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_new_agent_in_25_lines_trains_and_resumes(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    section = "agents.md#Writing your own"
    source, config = block(section, "python"), block(section, "gin")
    assert len(source.splitlines()) <= 25
    (tmp_path / "mellow.py").write_text(source)
    (tmp_path / "mellow.gin").write_text(config)
    train_until(at_step(70), "runs/mellow", config, *QUICK)
    _, *arguments = shlex.split(block(section, "sh"))
    result = execute([sys.executable, *arguments, "--gin_bindings", *QUICK])
    assert "MellowDQN on CartPole-v1" in result.stdout and "Resuming" in result.stdout
    dopa.configure("mellow.gin", QUICK)
    dopa.Runner("unbroken").run_experiment()
    assert results(tmp_path / "runs" / "mellow") == results(tmp_path / "unbroken")
    assert read_lines(tmp_path / "unbroken" / "metrics.jsonl")[-1]["updates"] > 0


def test_a_new_network_with_a_chain_of_optimizers(tmp_path):
    (tmp_path / "my_networks.py").write_text(block("networks.md", "python"))
    (tmp_path / "mine.gin").write_text(block("networks.md", "gin") + block("networks.md", "gin", 1))
    dopa.configure("mine.gin", QUICK)
    dopa.Runner("run").run_experiment()
    assert read_policy("run").weights["params/params/Dense_0/kernel"].shape == (4, 128)


def test_a_new_recurrent_network():
    exec(block("networks.md#Recurrent networks", "python"), {"__name__": "my_recurrent"})
    own = block("agents.md#Recurrent policies", "gin"), "PPOAgent.network = @MyRecurrentNetwork"
    with assembled(*small("ppo"), *own) as assembly:
        assert assembly.agent.initial_memory(3).state["GRU_0"]["state"].shape == (3, 128)


def test_a_plain_python_agent(tmp_path):
    (tmp_path / "random_agent.py").write_text(block("from-dopamine.md", "python"))
    (tmp_path / "random.gin").write_text(block("from-dopamine.md", "gin"))
    dopa.configure("random.gin", SHORT)
    dopa.Runner("run").run_experiment()
    assert set(dopa.read_experiment("run").agent) == {"RandomAgent"}


def test_a_two_player_game():
    with assembled(*small("dqn"), block("hard-problems.md#Two-player games", "gin")) as assembly:
        assert assembly.spec.num_actions == 7 and assembly.spec.has_action_mask


def test_the_python_example():
    names = {}
    exec(block("configuration.md", "python"), names)
    assert names["action"] in names["env"].action_space


def test_the_manual_builds_strictly_with_its_references(tmp_path):
    """That also checks every link and anchor."""
    result = execute([sys.executable, "-m", "mkdocs", "build", "--strict", "-d", tmp_path], ROOT)
    assert result.returncode == 0, result.stdout
    api, gin_names = ((tmp_path / name).read_text() for name in ("api.html", "gin.html"))
    assert all(f">{name}<" in api for name in dopa.__all__) and "q_values" in api
    assert ">Runner<" in gin_names and "num_actors = 0" in gin_names and "alpha = 7.0" in gin_names


@pytest.mark.parametrize(
    ("name", "hook"), [("combining.md", "with_conflicts"), ("scores.md", "with_scores")]
)
def test_the_generated_tables_are_current(name, hook):
    page = (ROOT / "docs" / name).read_text()
    complete = runpy.run_path(str(ROOT / "docs" / "hooks.py"))[hook]
    assert page == complete(page), "Run: python docs/hooks.py"


TUTORIALS = {  # the config, the score to pass, and what its last script prints
    "tutorial.md": ("2048", 2 * 1112, r"\b(128|256|512|1024)\b"),
    "tutorial-tables.md": ("loans", 30, r"\[ 0\.\d+ +-\d\.\d+ *\]"),
}


@pytest.mark.parametrize("page", TUTORIALS)
def test_a_tutorials_files_make_a_run(page, tmp_path):
    manual.write_files(page, tmp_path)
    with assembled(f"include '{TUTORIALS[page][0]}.gin'", "Runner.num_envs = 2") as assembly:
        for _ in range(300):
            masks = assembly.envs.timesteps().action_mask
            assembly.envs.advance([1, 1] if masks is None else masks.argmax(-1))
        assert assembly.envs.steps < 600  # an episode has ended


@pytest.mark.exhaustive
@pytest.mark.parametrize("page", TUTORIALS)
def test_a_tutorial_to_the_letter(page, tmp_path):
    manual.write_files(page, tmp_path)
    outputs = [succeed(command) for command in manual.commands(page)]
    _, bar, last_words = TUTORIALS[page]
    assert float(re.search(r"Mean return (\S+)", "".join(outputs))[1]) > bar
    assert re.search(last_words, outputs[-1]), outputs[-1]


# These need Dopamine's files, a person, a cluster or the user's own run; other tests stand in.
ELSEWHERE = r"dopamine|downloads/|--keyboard|--ray_address|runs/expert|mellow|tests\.bench|venv"
ELSEWHERE += r"|_gpu\.gin|doctor$"  # 32 emulators; and the whole doctor, which has its own test
ELSEWHERE += r"|docs/hooks"  # it rewrites the checkout
SHORTEST = [*QUICK, "Runner.max_steps_per_episode = 20", "ReplayBuffer.max_capacity = 1000"]
SHORTEST += [f"{name}Agent.min_replay_history = 20" for name in ("R2D2", "IQL", "TD3")]


@pytest.mark.parametrize("page", sorted(manual.pages()))
def test_a_pages_commands_and_gin_blocks(page, tmp_path):
    manual.write_files(page, tmp_path)
    if page == "results.md":
        train("runs/first", *small())
        exec(block(page, "python"), {})
    for command in manual.commands(page):
        if not re.search(ELSEWHERE, " ".join(command[1:])):
            is_long = {"dopa.train", "dopa.sweep", "dopa.tune"} & set(command)
            command += ["--seeds", "0"] * ("dopa.sweep" in command and "--seeds" in command)
            succeed([*command, *["--gin_bindings", *SHORTEST] * bool(is_long)])
    names = {"__name__": "manual"}
    for language, _, text in manual.blocks(page):
        if language == "python" and page in ("libraries.md", "logging.md", "policies.md"):
            exec(text, names)
        assert language != "gin" or statements.read([], [text])
    if page == "libraries.md":
        train("run", *small("dqn", ["Runner.create_environment_fn = @Corridor"]))
        assert {x["return"] for x in read_lines(tmp_path / "run" / "episodes.jsonl")} == {0, 1}
    if page == "logging.md":
        train("run", *small(), "Runner.create_agent_fn = @WatchedDQN")
        assert read_lines(tmp_path / "run" / "metrics.jsonl")[-1]["best_reward"] == 1


def succeed(command):
    result = execute(command)
    assert result.returncode == 0, f"{command}\n{result.stdout}"
    return result.stdout
