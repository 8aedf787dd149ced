"""Rejax's PPO on gymnax's CartPole. Argument: a workload."""

import sys

import jax
import rejax
from turns import Turns

SEEDS = 16 if sys.argv[1].endswith("_16_seeds") else 1
STEPS = 1024 * (25 if SEEDS > 1 else 100)  # in a call, which starts afresh
ppo = rejax.PPO.create(
    env="CartPole-v1",
    total_timesteps=STEPS,
    eval_freq=STEPS,
    skip_initial_evaluation=True,
    num_envs=8,
    num_steps=128,
    num_epochs=4,
    num_minibatches=4,
    agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
).replace(eval_callback=lambda *_: ())
keys = jax.random.split(jax.random.PRNGKey(0), SEEDS)
train, key = (jax.vmap(ppo.train), keys) if SEEDS > 1 else (ppo.train, keys[0])
train, turns = jax.jit(train), Turns()
for calls in range(10**9):
    jax.block_until_ready(train(key))
    turns.reached(calls * SEEDS * STEPS)
