"""Each format gives the transitions that were logged, or is refused by name."""

import gzip
import json
import pickle
import shutil
import sys
from pathlib import Path

import gymnasium
import jax
import minari
import numpy as np
import pytest
from gymnasium import spaces

import dopa
from dopa.datasets.dataset import Dataset, copy_to_minari, open_source, read_source
from tests.support.environments import Sampler
from tests.support.players import RandomPlayer
from tests.support.runs import assembled, create_experiment, execute, gym, small, toy, train
from tests.support.tiers import tiered

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def record(name, env=None, **options):
    env = env or gymnasium.make("CartPole-v1")
    return dopa.record_episodes(name, env, RandomPlayer(env.action_space), **options)


def transitions(state, replay):
    """All that a replay would sample, each as one row of numbers, in order."""
    ring = state.ring
    rows = np.arange(replay.oldest_row(ring), ring.cursor) % ring.length
    slots = (rows[:, None] * ring.num_envs + np.arange(ring.num_envs))[~ring.rows.is_last[rows]]
    batch = jax.jit(replay.gather)(ring, slots)
    return as_rows(batch.observation, batch.action, batch.reward, batch.discount, batch[6])


def as_rows(observation, action, reward, discount, next_observation):
    """What follows a terminal does not count."""
    columns = [np.reshape(x, (len(reward), -1)) for x in (observation, action, reward, discount)]
    later = np.reshape(next_observation, (len(reward), -1)) * (columns[-1] > 0)
    return sorted(map(tuple, np.hstack([*columns, later]).astype(np.float32).round(5).tolist()))


def loaded(dataset, *bindings, agent="dqn"):
    with assembled(*small(agent), f"Runner.dataset = {dataset!r}", *bindings) as assembly:
        training = create_experiment(assembly).training
        while not training.has_filled:
            training.advance()
        return transitions(training.state.agent.replay, assembly.agent.replay)


def test_dopamines_files_give_the_transitions_that_dopamine_samples():
    """Its ring has wrapped around, and has stacks of three, terminals and time limits."""
    theirs = np.load(FIXTURES / "dopamine_transitions.npz")
    discounts = 0.5 * (1 - theirs["terminal"])
    expected = as_rows(
        *(theirs[x] for x in ("state", "action", "reward")), discounts, theirs["next_state"]
    )
    settings = "DQNAgent.gamma = 0.5", "DQNAgent.stack_size = 3"
    both = loaded(str(FIXTURES / "dopamine_replay"), *settings)
    assert len(set(both)) == len(both) > len(expected)  # what both checkpoints hold counts once
    shutil.copytree(FIXTURES / "dopamine_replay", "last", ignore=shutil.ignore_patterns("*.0.gz"))
    last = loaded("last", *settings)
    (newest,) = set(last) - set(expected)  # Dopamine waits for a next row, even after a terminal
    assert theirs["terminal"].any() and newest[4 * 3 + 2] == 0
    assert len(set(expected) - set(last)) <= 3  # a stack, where the ring's end meets its start


@pytest.mark.parametrize("agent", tiered(["dqn", "sac"], quick=["dqn"]))
def test_a_runs_replay_gives_what_that_run_would_sample(agent):
    bindings = *small(agent), "Runner.num_envs = 3", "ReplayBuffer.max_capacity = 90"
    train("run", *bindings)
    with assembled(*bindings) as assembly:
        training = create_experiment(assembly).training
        while training.steps < 120 or not training.is_between_rollouts:
            training.advance()
        expected = transitions(training.state.agent.replay, assembly.agent.replay)
    assert len(expected) > 70
    np.testing.assert_allclose(
        loaded("run", "Runner.num_envs = 2", agent=agent), expected, atol=2e-5
    )


def test_a_dataset_that_minari_collected_is_read_step_for_step():
    env, expected = minari.DataCollector(gymnasium.make("CartPole-v1", max_episode_steps=15)), []
    env.action_space.seed(0)
    for seed in range(5):
        (seen, _), is_over = env.reset(seed=seed), False
        while not is_over:
            later, reward, terminated, truncated, _ = env.step(action := env.action_space.sample())
            expected.append((seen, action, reward, 0.99 * (not terminated), later))
            seen, is_over = later, terminated or truncated
    with pytest.warns(UserWarning):
        env.create_dataset("theirs/cartpole-v0")
    assert {each[3] for each in expected} == {0, 0.99}
    assert loaded("minari:theirs/cartpole-v0") == as_rows(
        *map(np.array, zip(*expected, strict=True))
    )


def test_minari_loads_a_recording_with_its_images_unchanged():
    fields = spaces.Dict(image=spaces.Box(0, 255, (32, 32, 3), np.uint8), kind=spaces.Discrete(3))
    for name in "own.npz", "minari:own/images-v0":
        record(name, Sampler(fields, spaces.Box(-2, 2, (2,))), episodes=3, max_steps=4)
    theirs = minari.load_dataset("own/images-v0")
    assert theirs.observation_space == fields and theirs.total_episodes == 3
    for own, read in zip(read_source(open_source("own.npz")), theirs, strict=True):
        jax.tree.map(np.testing.assert_array_equal, own.observations, read.observations)
        np.testing.assert_array_equal(own.actions, read.actions)
        assert read.terminations.tolist() == (own.discounts == 0).tolist()
        assert (read.terminations ^ read.truncations).tolist()[::-1] == [1, 0, 0, 0][: len(read)]
    with pytest.raises(dopa.DopaError, match="exists already"):
        record("minari:own/images-v0")


def test_the_command_writes_one_from_which_minari_recreates_the_environment():
    flags = "--checkpoint=dopa:cartpole", "--output=minari:cartpole-v0", "--max_steps=7"
    result = execute([sys.executable, "-m", "dopa.record", *flags])
    assert result.returncode == 0 and "return 7 in 7 steps" in result.stdout, result.stdout
    theirs = minari.load_dataset("cartpole-v0")
    (settings,) = theirs.storage.get_episode_metadata([0])
    first, _ = theirs.recover_environment().reset(seed=settings["seed"])
    np.testing.assert_array_equal(theirs[0].observations[0], first)


@pytest.mark.parametrize(("agent", "episodes"), [("dqn", None), ("ppo", 2)])
def test_a_run_writes_one(agent, episodes):
    bindings = [
        *small(agent),
        "Runner.callbacks = [@WriteMinariDataset()]",
        "WriteMinariDataset.name = 'minari:run/seed_{seed}-v0'",
    ]
    if episodes:
        with pytest.raises(dopa.DopaError, match=r"Bind WriteMinariDataset\.episodes"):
            train("run", *bindings)
    train("run", *bindings, f"WriteMinariDataset.episodes = {episodes}")
    theirs = minari.load_dataset("run/seed_0-v0")
    steps = json.loads(Path("run/policy/policy.json").read_text())["env_steps"]
    assert theirs.total_episodes == 4 if episodes else theirs.total_steps == steps


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def dopamine_copy():
    return shutil.copytree(FIXTURES / "dopamine_replay", Path("data"))


def cut_recording():
    record("data.npz")
    cut(Path("data.npz"))
    return "data.npz"


def cut_minari():
    record("minari:data-v0", episodes=5)
    cut(Path("minari/data-v0/data/main_data.hdf5"))
    return "minari:data-v0"


def minari_that_names_code():
    record("minari:data-v0")
    path = Path("minari/data-v0/data/metadata.json")
    metadata = json.loads(path.read_text())
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    return "minari:data-v0"


def cut_dopamine():
    cut(dopamine_copy() / "$store$_observation_ckpt.1.gz")


def incomplete_dopamine():
    (dopamine_copy() / "$store$_reward_ckpt.1.gz").unlink()


def pickle_that_names_code():
    (dopamine_copy() / "episode_end_indices_ckpt.0.gz").write_bytes(
        gzip.compress(pickle.dumps(len))
    )


def cut_run():
    cut(next(Path(train("data", *small("dqn"))).glob("checkpoints/replay/*")))


def run_without_replay():
    train("data", *small("ppo"))


def other_observations():
    record("data", gymnasium.make("Acrobot-v1"), max_steps=3)


def other_actions():
    record("data", Sampler(gymnasium.make("CartPole-v1").observation_space, spaces.Discrete(3)))


DAMAGES = {
    cut_recording: r"data\.npz is not a whole",
    cut_minari: "minari:data-v0 is cut short or damaged",
    minari_that_names_code: "would run the code that it names",
    cut_dopamine: r"data is cut short or damaged \(.*observation_ckpt\.1\.gz ends early",
    incomplete_dopamine: r"data is cut short or damaged .*reward_ckpt\.1\.gz",
    pickle_that_names_code: "names 'builtins.len'.* Nothing in it was run",
    cut_run: "is cut short or changed",
    run_without_replay: "has no stored replay",
    other_observations: r"observation_space of the dataset data is Box.*\(6,\).* this run's is",
    other_actions: r"action_space of the dataset data is Discrete\(3\), but this run's is Disc",
    dict: "There is no dataset 'data'",
}


@pytest.mark.parametrize("damage", DAMAGES, ids=lambda damage: damage.__name__)
def test_data_that_is_damaged_or_does_not_fit_is_refused_before_training(damage):
    name = damage() or "data"
    with pytest.raises(dopa.DopaError, match=DAMAGES[damage]):
        train("run", *small("dqn"), f"Runner.dataset = {name!r}")
    assert not list(Path("run").glob("*.json*"))


def test_data_without_declared_spaces_or_masks_is_checked_too():
    data = f"Runner.dataset = '{FIXTURES / 'dopamine_replay'}'"
    with pytest.raises(dopa.DopaError, match=r"observations of shape \(4, 1\), not \(6,\)"):
        train("run", *small("dqn", gym("Acrobot-v1")), data)
    record("masked.npz", Sampler(spaces.Box(0, 1, (1,)), spaces.Discrete(4)))
    with pytest.raises(dopa.DopaError, match="does not say which actions were legal"):
        train("run", *small("dqn", toy("Masked")), "Runner.dataset = 'masked.npz'")
    copy_to_minari([str(FIXTURES / "dopamine_replay")], "minari:copy-v0")
    assert minari.load_dataset("copy-v0")[0].observations.shape[1:] == (4,)


def test_a_fraction_keeps_the_first_episodes_and_any_can_be_gone_to():
    returns = [record(f"{seed}.npz", episodes=4, seed=seed) for seed in range(7)]
    sources = [open_source(f"{seed}.npz") for seed in range(7)]
    dataset = Dataset(sources, sources[0].spec, fraction=0.5)
    assert dataset.steps == sum(sum(each[:2]) for each in returns)

    def starts(first, count):
        pairs = zip(range(count), dataset.episodes(0, first), strict=False)
        return [episode.steps.observation[0].tolist() for _, episode in pairs]

    passes = starts(0, 28)
    assert sorted(passes[:14]) == sorted(passes[14:]) and passes[:14] != passes[14:]
    assert all(starts(first, 3) == passes[first : first + 3] for first in range(25))
