"""Stepping batches of environments without an agent."""

import math

import numpy as np

from dopa.config.bindings import Bindings, Key
from dopa.envs.batch import EnvBatch, EnvRules
from dopa.envs.observations import stack
from dopa.envs.worker_batch import WorkerBatch

_CREATOR = Key("", "dopa.Runner", "create_environment_fn")


def batch(create, num_envs=1, seed=0, phase="train", **settings):
    return EnvBatch(create, num_envs, EnvRules(seed, phase, **settings))


def worker_batch(create, num_envs=1, num_workers=1, timeout=math.inf, **settings):
    """With gin's global bindings."""
    bindings = Bindings.copy_of_global()
    bindings.bind(_CREATOR, create)
    rules = EnvRules(0, "train", **settings)
    return WorkerBatch(
        bindings, _CREATOR, num_envs, rules, num_workers=num_workers, timeout=timeout
    )


def stream(envs, count, indices=None):
    """`count` + 1 rows, always taking the first legal action."""
    rows = [envs.timesteps()]
    for _ in range(count):
        mask = rows[-1].action_mask
        envs.advance(np.zeros(envs.spec.num_envs, int) if mask is None else mask.argmax(1), indices)
        rows.append(envs.timesteps())
    return stack(rows)
