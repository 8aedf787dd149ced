import json
import shutil
import sys
import zipfile

import gin
import numpy as np
import pytest

import dopa
from dopa import files
from dopa.checkpoint.policy_folder import read_policy
from tests.support.resume_cases import PONG
from tests.support.runs import execute, gym, read_lines, small, toy, train, train_command
from tests.support.tiers import tiered

OWN_MODULE = """
import pathlib, flax.linen as nn, gin, gymnasium
pathlib.Path("imported").touch()
gymnasium.register("Own-v0", "gymnasium.envs.classic_control:CartPoleEnv")

@gin.configurable
class QNetwork(nn.Module):  # as dopa's own is called
    num_actions: int
    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.num_actions)(x)
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(tmp_path_factory.mktemp("finished"), *small())


@pytest.fixture
def policy_folder(finished, tmp_path):
    return shutil.copytree(finished / "policy", tmp_path / "published")


def test_a_policy_with_the_stray_array_of_numpy_2_1_loads(policy_folder):
    (path,), expected = policy_folder.glob("*.npz"), dopa.load_policy(policy_folder).evaluate(2)
    with zipfile.ZipFile(path, "a") as archive, archive.open("allow_pickle.npy", "w") as file:
        np.save(file, False)
    edit(policy_folder, lambda record: record["weights"].update(sha256=files.file_checksum(path)))
    assert dopa.load_policy(policy_folder).evaluate(2) == expected


def edit(folder, change):
    record = json.loads((folder / "policy.json").read_text())
    change(record)
    (folder / "policy.json").write_text(json.dumps(record))


@pytest.mark.parametrize(
    ("agent", "name"), tiered([("ppo", "Hopper-v5"), ("sac", "BipedalWalker-v3")], quick=["ppo"])
)
def test_a_loaded_policy_scores_what_the_runs_evaluation_did(tmp_path, agent, name):
    bindings = [*small(agent, gym(name)), "Runner.num_iterations = 1"]
    name = f"{agent.upper()}Agent"
    bindings += [
        "Runner.seed = 5",
        "Runner.evaluation_steps = 100",
        f"{name}.normalize_observations = True",
        f"{name}.stack_size = 2",
    ]
    episodes = read_lines(train(tmp_path, *bindings) / "episodes.jsonl")
    expected = [line["return"] for line in episodes if line["phase"] == "eval"]
    policy = dopa.load_policy(tmp_path, seed=5)
    assert policy.evaluate(len(expected)) == expected
    stored = read_policy(tmp_path).weights  # evaluation added nothing to the statistics
    assert stored["normalizer/samples"] == stored["steps"] and stored["normalizer/mean"].any()

    env, scores = policy.create_environment(), []
    for episode in range(2):
        seed = int(np.random.SeedSequence([5, 1, 0, episode]).generate_state(1)[0] >> 1)
        (observation, _), score, over = env.reset(seed=seed), 0, False
        policy.reset()
        while not over:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
            score, over = score + float(reward), terminated or truncated
        scores.append(score)
    assert scores == expected[:2]


def test_q_values_take_stacks_and_agree_with_act(tmp_path):
    train(tmp_path, *small("dqn", PONG), "Runner.num_iterations = 1", "DQNAgent.epsilon_eval = 0")
    policy, frames = dopa.load_policy(tmp_path), np.zeros((1, 84, 84, 4), np.uint8)
    for frame in np.random.default_rng(0).integers(0, 256, (6, 84, 84), np.uint8):
        frames = np.concatenate([frames[..., 1:], frame[None, ..., None]], axis=-1)
        assert policy.act(frame) == policy.q_values(frames).argmax()
    with pytest.raises(dopa.DopaError, match=r"shape \('batch', 84, 84, 4\)"):
        policy.q_values(frames[0])


def test_loading_leaves_the_global_config_alone(policy_folder):
    gin.parse_config_files_and_bindings([], ["QNetwork.hidden_units = [3]", "Runner.seed = 9"])
    before = gin.config_str(), gin.operative_config_str()
    policy = dopa.load_policy(policy_folder)
    assert policy.q_values(np.zeros((5, 4))).shape == (5, 2)
    assert policy.create_environment().spec.id == "CartPole-v1"
    assert (gin.config_str(), gin.operative_config_str()) == before
    assert gin.config_is_locked()


def test_a_masked_policy_insists_on_the_mask(tmp_path):
    policy = dopa.load_policy(train(tmp_path, *small("dqn", toy("Masked"))))
    assert policy.act([1.0], [0, 0, 1, 0]) == 2
    with pytest.raises(dopa.DopaError, match="action_mask"):
        policy.act([1.0])


def test_an_agent_from_a_lambda_is_not_guessed(tmp_path, capsys):
    def create(spec):
        return dopa.DQNAgent(spec, epsilon_eval=0.5)

    train(tmp_path, *small(), create_agent_fn=create)
    assert "gin has no name for the value of Runner.create_agent_fn" in capsys.readouterr().out
    with pytest.raises(dopa.DopaError, match="give load_policy a create_agent_fn"):
        dopa.load_policy(tmp_path)
    assert dopa.load_policy(tmp_path, create_agent_fn=create).act(np.zeros(4)) in (0, 1)


def test_a_policys_modules_are_imported_only_on_request(tmp_path):
    (tmp_path / "own.py").write_text(OWN_MODULE)
    bindings = [line for line in small() if not line.startswith("QNetwork")]
    bindings += [
        "import own",
        "DQNAgent.network=@QNetwork",
        "create_gym_environment.environment_name=own:Own-v0",
    ]
    assert execute(train_command("run", *bindings), cwd=tmp_path).returncode == 0
    (tmp_path / "imported").unlink()
    evaluate = [sys.executable, "-m", "dopa.evaluate", "--checkpoint=run", "--episodes=3"]
    refused = execute(evaluate, cwd=tmp_path)
    assert refused.returncode == 1
    assert "modules own" in refused.stdout and "--allow_imports" in refused.stdout
    assert not (tmp_path / "imported").exists()
    report = execute([*evaluate, "--allow_imports"], cwd=tmp_path).stdout
    assert "over 3 episodes (95% confidence interval" in report


@pytest.mark.parametrize(
    "bound",
    [
        {"dopa.create_gym_environment.environment_name": "'trap:Env-v0'"},
        {
            "dopa.create_gym_environment.environment_name": "@gin.macro()",
            "gin.macro.value": "'trap:Env-v0'",
        },
        {"dopa.Runner.create_environment_fn": "@trap.create"},
        {"dopa.Runner.create_environment_fn": "__import__('trap')"},
    ],
)
def test_acting_needs_no_environment_and_no_text_in_a_policy_imports(
    policy_folder, monkeypatch, bound
):
    (policy_folder / "trap.py").write_text("raise AssertionError('imported')")
    monkeypatch.syspath_prepend(policy_folder)
    edit(policy_folder, lambda record: record["config"]["bound"].update(bound))
    edit(policy_folder, lambda record: record["config"]["modules"].append("trap"))
    policy = dopa.load_policy(policy_folder)
    assert policy.act(np.zeros(4)) in (0, 1)
    with pytest.raises(dopa.DopaError, match="allow_imports"):
        policy.create_environment()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.update(version=3), "dopa-policy format version 3"),
        (lambda record: record["weights"].update(sha256="0"), "checksum differs"),
        (lambda record: record["weights"].update(file="../x.npz"), "no name for weights"),
        (lambda record: record["config"]["bound"].update({"a.b": "1\nimport trap"}), "is damaged"),
        (lambda record: record.pop("spec"), "is damaged"),
        (lambda record: record["config"].update(bound=[1]), "is damaged"),
        (lambda record: record["config"]["bound"].update({"a b": "1"}), "is damaged"),
        (lambda record: record["config"]["bound"].pop("dopa.QNetwork.hidden_units"), "do not fit"),
    ],
)
def test_a_damaged_policy_is_refused(policy_folder, change, message):
    edit(policy_folder, change)
    with pytest.raises(dopa.DopaError, match=message):
        dopa.load_policy(policy_folder)
