"""Dopamine's labs: one call of SPR's `train`, and one pass through the experts' networks."""

import functools
import importlib.metadata
import re
import sys
from typing import Any
from unittest import mock

import jax
import numpy as np
import optax
from dopamine.labs.moes.architectures import networks
from flax.traverse_util import flatten_dict, unflatten_dict

from tests.parity import cases, weights
from tests.parity.cases import Case
from tests.parity.peers import script
from tests.parity.records import Record
from tests.parity.weights import Arrays

KEY = jax.random.PRNGKey(0)  # it decides nothing
SPR_NAMES = {
    r"params/encoder": "params/latent/NatureCNN_0",
    r"params/transition_model/\w+": "auxiliary/model/params",
    r"params/predictor": "auxiliary/predictor/params",
    r"Dense_0": "advantage",
    r"Dense_1": "value",
}
EXPERTS_NAMES = {
    r"params/Conv": "params/NatureCNN_0/Conv",
    r"params/Dense_0": "params/advantage",
    r"params/.*(phi_weights|router/Dense_0/kernel)": "params/router",
    r"params/.*/net/": "params/expert_{}_hidden/",
    r"params/.*/Dense_0/": "params/expert_{}_output/",
}


def to_dopa(renames: dict[str, str], arrays: Arrays) -> Arrays:
    """Dopamine stacks its experts' weights, and has a scale that it does not use."""
    renamed = {}
    for name, x in arrays.items():
        name = functools.reduce(lambda name, pair: re.sub(*pair, name), renames.items(), name)
        if "{}" in name:
            renamed |= {name.format(index): part for index, part in enumerate(x)}
        elif not name.endswith("scalar"):
            renamed[name] = x
    return renamed


def initial(renames: dict[str, str], trees: dict[str, Any]) -> Any:
    flat = flatten_dict(trees, sep="/")
    return unflatten_dict(
        weights.initial_for_peer(flat, functools.partial(to_dopa, renames)), sep="/"
    )


def run_spr(case: Case) -> Arrays:
    # The release leaves this package out, and `train` does not use it.
    sys.modules["dopamine.labs.atari_100k.replay_memory"] = mock.Mock()
    from dopamine.labs.atari_100k import spr_agent, spr_networks

    settings, batch = case.settings, cases.lab_batch()
    support = np.linspace(settings["vmin"], settings["vmax"], settings["num_atoms"], dtype="f")
    network = spr_networks.SPRNetwork(cases.NUM_ACTIONS, len(support), False, True, True)
    states = batch.observation[..., None] / np.float32(255)
    params = network.init(KEY, states[0, 0], support, batch.action[0, 1:], True, key=KEY)
    start = initial(SPR_NAMES, {"online": params, "target": params})
    optimizer = optax.adam(cases.LEARNING_RATE, b2=cases.ADAM_B2, eps=cases.ADAM_EPS)
    _, params, _, q_losses, spr_losses, _ = spr_agent.train(
        network_def=network,
        online_params=start["online"],
        target_params=start["target"],
        optimizer=optimizer,
        optimizer_state=optimizer.init(params),
        states=states,
        actions=batch.action,
        next_states=states[:, 1],
        rewards=batch.reward,
        terminals=batch.is_terminal,
        same_traj_mask=batch.is_valid[:, 1:],
        loss_weights=batch.weight,
        support=support,
        cumulative_gamma=cases.GAMMA,
        double_dqn=True,
        distributional=True,
        rng=KEY,
        spr_weight=settings["spr_weight"],
    )
    results = {"loss/spr": spr_losses, "priorities/new": np.sqrt(q_losses + 1e-10)}
    return results | script.as_results(
        to_dopa(SPR_NAMES, flatten_dict({"online": params}, sep="/"))
    )


def run_experts(case: Case) -> Arrays:
    network = networks.NatureDQNMoE(
        cases.NUM_ACTIONS,
        expert_hidden_units=case.settings["width"],
        num_experts=case.settings["num_experts"],
        moe_type={"soft": "SOFTMOE", "top_1": "MOE"}[case.settings["routing"]],
    )
    states = cases.lab_batch().observation[:, 0, ..., None]
    params = initial(EXPERTS_NAMES, {"online": network.init(KEY, states[0], key=KEY)})["online"]
    return {"outputs/q": jax.vmap(lambda x: network.apply(params, x, key=KEY).q_values)(states)}


def run(case: Case) -> Record:
    results = (run_spr if case.agent == "SPRAgent" else run_experts)(case)
    return Record({}, results, f"Dopamine {importlib.metadata.version('dopamine-rl')}")


if __name__ == "__main__":
    script.main(run)
