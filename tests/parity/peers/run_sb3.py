"""Stable-Baselines3's PPO and A2C: their own `learn`, from acting to the optimiser's step."""

import functools
from typing import Any
from unittest import mock

import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import DummyVecEnv

from tests.parity import cases, weights
from tests.parity.cases import NUM_ENVS, ROLLOUT_STEPS, Case
from tests.parity.peers import script
from tests.parity.peers.scripted_env import ScriptedEnv
from tests.parity.records import Record
from tests.parity.weights import Arrays

LAYERS = {
    "mlp_extractor.policy_net.0": "Dense_0",
    "mlp_extractor.policy_net.2": "Dense_1",
    "mlp_extractor.value_net.0": "Dense_2",
    "mlp_extractor.value_net.2": "Dense_3",
    "action_net": "actor",
    "value_net": "critic",
}


def create(case: Case) -> Any:
    envs = DummyVecEnv([functools.partial(ScriptedEnv, case, env) for env in range(NUM_ENVS)])
    settings, policy = case.settings, {"net_arch": list(cases.HIDDEN)}
    shared = {
        "n_steps": ROLLOUT_STEPS,
        "gamma": cases.GAMMA,
        "gae_lambda": settings["lambda_"],
        "vf_coef": settings["vf_coefficient"] / 2,  # dopa's weighs half the squared error
        "ent_coef": settings["entropy_coefficient"],
        "seed": 0,
        "device": "cpu",
    }
    if case.agent == "A2CAgent":
        policy |= {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}}
        rate = 10 * cases.LEARNING_RATE
        return stable_baselines3.A2C("MlpPolicy", envs, rate, policy_kwargs=policy, **shared)
    adam = {"betas": (0.9, cases.ADAM_B2), "eps": cases.ADAM_EPS}
    return stable_baselines3.PPO(
        "MlpPolicy",
        envs,
        cases.LEARNING_RATE,
        batch_size=settings["batch_size"],
        n_epochs=settings["num_epochs"],
        clip_range=settings["epsilon"],
        policy_kwargs=policy | {"optimizer_kwargs": adam},
        **shared,
    )


def read_weights(model: Any) -> Arrays:
    return {name: x.numpy() for name, x in model.policy.state_dict().items()}


def to_dopa(arrays: Arrays) -> Arrays:
    renamed = {"online/head/log_std": arrays["log_std"]} if "log_std" in arrays else {}
    for theirs, ours in LAYERS.items():
        renamed[f"online/network/params/{ours}/kernel"] = arrays[f"{theirs}.weight"].T
        renamed[f"online/network/params/{ours}/bias"] = arrays[f"{theirs}.bias"]
    return renamed


def as_dopa_draws(case: Case, update: int, actions: np.ndarray, batches: list[Any]) -> Arrays:
    """Its buffer lists steps by environment. dopa's goes by time, and has final observations."""
    length = ROLLOUT_STEPS + 1
    is_last = np.stack([cases.stream(case, env).is_last for env in range(NUM_ENVS)])
    is_last = is_last[:, update * length : (update + 1) * length]
    places = np.arange(length * NUM_ENVS).reshape(length, NUM_ENVS).T
    steps, finals = places[~is_last], places[is_last]
    spread = np.zeros((places.size, actions.shape[-1]), np.float32)
    spread[steps] = actions
    spread = spread.reshape(length, NUM_ENVS, -1)
    draws = {"actions": spread if case.continuous else spread[..., 0].astype(np.int32)}
    if case.agent == "PPOAgent":  # each minibatch also gets a final observation, to ignore
        rows = [[*steps[batch], finals[index % len(finals)]] for index, batch in enumerate(batches)]
        draws["minibatches"] = np.array(rows, np.int32)
    return draws


def losses(case: Case, log: dict[str, float]) -> Arrays:
    found = {"loss/critic": log["train/value_loss"] / 2, "loss/entropy": -log["train/entropy_loss"]}
    if case.agent == "A2CAgent":
        return found | {"loss/actor": log["train/policy_loss"]}
    actor, clipped = log["train/policy_gradient_loss"], log["train/clip_fraction"]
    return found | {"loss/actor": actor, "loss/clipped_share": clipped}


def run(case: Case) -> Record:
    model = create(case)
    start = weights.initial_for_peer(read_weights(model), to_dopa)
    model.policy.load_state_dict({name: torch.from_numpy(x) for name, x in start.items()})
    buffer, draws, history = model.rollout_buffer, [], []
    for update in range(cases.UPDATES):
        with (
            # Adjustment: the advantages' variance is a sum over n, and not over n - 1.
            mock.patch.object(torch.Tensor, "std", lambda x: torch.std(x, correction=0)),
            mock.patch.object(buffer, "_get_samples", wraps=buffer._get_samples) as sampled,
        ):
            model.learn(NUM_ENVS * ROLLOUT_STEPS, log_interval=None, reset_num_timesteps=False)
        batches = [call.args[0] for call in sampled.call_args_list]
        draws.append(as_dopa_draws(case, update, buffer.actions, batches))
        history.append(losses(case, model.logger.name_to_value))
    results = script.stacked(history) | script.as_results(to_dopa(read_weights(model)))
    version = f"Stable-Baselines3 {stable_baselines3.__version__}"
    return Record(script.stacked(draws), results, version)


if __name__ == "__main__":
    script.main(run)
