"""Stable-Baselines3's TD3: its own networks, replay, sampling and `train`."""

from typing import Any
from unittest import mock

import stable_baselines3
import torch
from stable_baselines3.common.logger import Logger

from tests.parity import cases, weights
from tests.parity.cases import Case
from tests.parity.peers import script
from tests.parity.peers.run_sb3 import read_weights
from tests.parity.peers.run_sbx import fill_replay
from tests.parity.peers.scripted_env import ScriptedEnv
from tests.parity.records import Record
from tests.parity.weights import Arrays


def create(case: Case) -> Any:
    settings, adam = case.settings, {"betas": (0.9, cases.ADAM_B2), "eps": cases.ADAM_EPS}
    model = stable_baselines3.TD3(
        "MlpPolicy",
        ScriptedEnv(case),
        cases.LEARNING_RATE,
        buffer_size=64,
        gamma=cases.GAMMA,
        tau=settings["target_smoothing_coefficient"],
        policy_delay=settings["policy_delay"],
        target_policy_noise=settings["target_noise"],
        target_noise_clip=settings["target_noise_clip"],
        policy_kwargs={"net_arch": list(cases.HIDDEN), "optimizer_kwargs": adam},
        seed=0,
        device="cpu",
    )
    model.set_logger(Logger(None, []))
    return model


def to_dopa(arrays: Arrays) -> Arrays:
    renamed = {}
    for name, x in arrays.items():
        owner, network, layer, leaf = name.split(".")
        side = "target" if owner.endswith("target") else "online"
        part = "actor" if network == "mu" else f"critics/{network[-1]}"
        leaf = "kernel" if leaf == "weight" else leaf
        renamed[f"{side}/{part}/params/Dense_{int(layer) // 2}/{leaf}"] = x.T
    return renamed


def run(case: Case) -> Record:
    model = create(case)
    start = weights.initial_for_peer(read_weights(model), to_dopa)
    model.policy.load_state_dict({name: torch.from_numpy(x) for name, x in start.items()})
    times, buffer = fill_replay(model, cases.stream(case)), model.replay_buffer
    draw, draws, history = torch.Tensor.normal_, [], []

    def watched(tensor: Any, mean: float, std: float) -> Any:
        draws.append({"normal_0": draw(tensor, mean, std).numpy() / std})
        return tensor

    with (
        mock.patch.object(torch.Tensor, "normal_", watched),
        mock.patch.object(buffer, "_get_samples", wraps=buffer._get_samples) as sampled,
    ):
        for _ in range(cases.UPDATES):
            model.train(gradient_steps=1, batch_size=cases.BATCH_SIZE)
            draws[-1]["slots"] = times[sampled.call_args.args[0]]
            log = model.logger.name_to_value
            parts = [part for part in ("critic", "actor") if f"train/{part}_loss" in log]
            history.append({f"loss/{part}": log.pop(f"train/{part}_loss") for part in parts})
    results = script.stacked(history) | script.as_results(to_dopa(read_weights(model)))
    version = f"Stable-Baselines3 {stable_baselines3.__version__}"
    return Record(script.stacked(draws), results, version)


if __name__ == "__main__":
    script.main(run)
