"""What is recorded of a stored run: by the release when it was stored, and by the tests now."""

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

import dopa
from dopa.checkpoint.policy_folder import read_policy
from tests.support.runs import read_lines


def seed_folders(run):
    return sorted(run.glob("seed_*")) or [run]


def resume(run):
    dopa.configure(seed_folders(run)[0] / "config.gin")
    dopa.Runner(run).run_experiment()


def actions(folder):
    """Of its policy, in the first steps of one episode."""
    policy = dopa.load_policy(folder)
    env, chosen = policy.create_environment(), []
    observation, _ = env.reset(seed=0)
    for _ in range(6):
        chosen.append(policy.act(observation))
        observation, *_ = env.step(chosen[-1])
    return [action.tolist() for action in chosen]


def advice(folder):
    """What its policy would do along 60 steps of random play, which shows it varied states."""
    policy, random = dopa.load_policy(folder), np.random.RandomState(0)
    env, chosen, is_over = policy.create_environment(), [], True
    env = env.envs[0] if isinstance(env, VectorEnv) else env
    for step in range(60):
        if is_over:
            observation, _ = env.reset(seed=step)
            policy.reset(seed=step)
        chosen.append(policy.act(observation).tolist())
        if isinstance(observation, dict):
            action = random.choice(np.flatnonzero(observation["action_mask"]))
        elif isinstance(env.action_space, spaces.Discrete):
            action = random.randint(env.action_space.n)
        else:
            action = random.uniform(-1, 1, env.action_space.shape).astype(np.float32)
        observation, _, terminated, truncated, _ = env.step(action)
        is_over = terminated or truncated
    env.close()
    return chosen


def weights(folder):
    """A plain Python agent has none."""
    stored = read_policy(folder).weights if (folder / "policy").exists() else {}
    return {name: x.ravel().tolist() for name, x in stored.items()}


def logs(folder):
    """Without the speed, which depends on the clock."""
    metrics = read_lines(folder / "metrics.jsonl")
    for line in metrics:
        del line["train_steps_per_second"]
    return {"metrics": metrics, "episodes": read_lines(folder / "episodes.jsonl")}


def outcome(folder):
    returns = [line["return"] for line in read_lines(folder / "episodes.jsonl")]
    return {"weights": weights(folder), "returns": returns}
