"""What is recorded of a stored run: by the release when it was stored, and by the tests now."""

import contextlib
import re

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

import dopa
from tests.support.runs import read_lines

WITH_ACTORS = "apex", "impala", "es_with_actors"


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
    env, is_over = policy.create_environment(), True
    found = {"actions": [], "q_values": []}
    env = env.envs[0] if isinstance(env, VectorEnv) else env
    for step in range(60):
        if is_over:
            observation, _ = env.reset(seed=step)
            policy.reset(seed=step)
        found["actions"].append(policy.act(observation).tolist())
        with contextlib.suppress(dopa.DopaError):  # only value-based agents have them
            found["q_values"] += policy.q_values(batch_of_one(observation)).tolist()
        if isinstance(observation, dict):
            action = random.choice(np.flatnonzero(observation["action_mask"]))
        elif isinstance(env.action_space, spaces.Discrete):
            action = random.randint(env.action_space.n)
        else:
            action = random.uniform(-1, 1, env.action_space.shape).astype(np.float32)
        observation, _, terminated, truncated, _ = env.step(action)
        is_over = terminated or truncated
    env.close()
    return found


def batch_of_one(observation):
    if isinstance(observation, dict):
        return {key: batch_of_one(part) for key, part in observation.items()}
    return np.asarray(observation)[None]


def weights(folder):
    """A plain Python agent has none."""
    found = {}
    for path in folder.glob("policy/weights-*.npz"):
        with np.load(path) as stored:
            found |= {name: x.ravel().tolist() for name, x in stored.items()}
    return found


def logs(folder):
    """Without the speed, which depends on the clock."""
    metrics = read_lines(folder / "metrics.jsonl")
    for line in metrics:
        del line["train_steps_per_second"]
    return {"metrics": metrics, "episodes": read_lines(folder / "episodes.jsonl")}


def outcome(folder):
    returns = [line["return"] for line in read_lines(folder / "episodes.jsonl")]
    return {"weights": weights(folder), "returns": returns}


def parameters(policy):
    """What updates change in a policy's folder: neither the step count nor any statistics."""
    with np.load(next(policy.glob("weights-*.npz"))) as stored:
        names = [name for name in sorted(stored) if re.match(r"params/(?!.*batch_stats)", name)]
        return np.concatenate([stored[name].ravel() for name in names])
