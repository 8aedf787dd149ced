"""SBX's TQC, CrossQ and DroQ: their own networks, replay, sampling and `train`."""

import contextlib
import functools
from typing import Any
from unittest import mock

import numpy as np
import optax
import sbx
from flax.traverse_util import flatten_dict, unflatten_dict
from sbx.crossq import policies
from stable_baselines3.common.logger import Logger

from tests.parity import cases, weights
from tests.parity.cases import Case, Stream
from tests.parity.peers import script, watching
from tests.parity.peers.scripted_env import ScriptedEnv
from tests.parity.records import Record
from tests.parity.weights import Arrays

STATISTICS = {"var": "variance", "steps": "updates"}


def with_earlier_critics(algorithm: Any, count: int) -> Any:
    """Adjustment: the actor's loss reads the critics from before their step.

    Args:
        count: How many of the methods' arguments, after the actor, are critics.
    """
    earlier = []

    class Simultaneous(algorithm):
        @staticmethod
        def update_critic(*arguments: Any) -> Any:
            states = [x for x in arguments if hasattr(x, "apply_fn")]
            earlier[:] = states[1 : 1 + count]
            return algorithm.update_critic(*arguments)

        @classmethod
        def update_actor_and_temperature(cls, actor: Any, *arguments: Any) -> Any:
            stepped, others = arguments[:count], arguments[count:]
            actor, _, *rest = algorithm.update_actor_and_temperature(actor, *earlier, *others)
            return actor, stepped if count > 1 else stepped[0], *rest

    return Simultaneous


def create(case: Case) -> Any:
    settings = case.settings
    adam = {
        "b1": 0.5 if case.agent == "CrossQAgent" else 0.9,
        "b2": cases.ADAM_B2,
        "eps": cases.ADAM_EPS,
    }
    policy = {"net_arch": list(cases.HIDDEN), "optimizer_kwargs": adam}
    if case.agent == "TQCAgent":
        algorithm = with_earlier_critics(sbx.TQC, 2)
        policy["n_quantiles"] = settings["num_atoms"]
        own = {
            "tau": settings["target_smoothing_coefficient"],
            "top_quantiles_to_drop_per_net": settings["dropped_atoms"],
        }
    elif case.agent == "DroQAgent":
        algorithm = sbx.SAC
        policy |= {"dropout_rate": cases.DROPOUT, "layer_norm": True}
        own = {
            "tau": settings["target_smoothing_coefficient"],
            "policy_delay": settings["policy_delay"],
        }
    else:
        algorithm = with_earlier_critics(sbx.CrossQ, 1)
        policy |= {"batch_norm_actor": False, "renorm_warmup_steps": cases.renorm_warmup(case)}
        own = {"policy_delay": settings["policy_delay"]}
    model = algorithm(
        "MlpPolicy",
        ScriptedEnv(case),
        cases.LEARNING_RATE,
        buffer_size=64,
        gamma=cases.GAMMA,
        ent_coef=f"auto_{settings['initial_temperature']}",
        policy_kwargs=policy,
        seed=0,
        **own,
    )
    model.set_logger(Logger(None, []))
    # Adjustments: the temperature has the networks' Adam, and CrossQ's actor steps first of all.
    model.ent_coef_state = model.ent_coef_state.replace(tx=optax.adam(cases.LEARNING_RATE, **adam))
    model._n_updates = (model.policy_delay - 1) * (case.agent != "DroQAgent")
    return model


def fill_replay(model: Any, stream: Stream) -> np.ndarray:
    """Returns the timestep at which each of the replay's transitions starts."""
    times = np.flatnonzero(~stream.is_last[: cases.stored_count(stream)])
    for time in times:
        now, after = slice(time, time + 1), slice(time + 1, time + 2)
        info = {"TimeLimit.truncated": stream.is_last[time + 1] & ~stream.is_terminal[time + 1]}
        observations = stream.observation[now], stream.observation[after]
        outcome = stream.reward[after], stream.is_last[after], [info]
        model.replay_buffer.add(*observations, stream.action[now], *outcome)
    return times.astype(np.int32)


def read_weights(model: Any) -> Arrays:
    trees = {
        state: {
            field: getattr(getattr(model.policy, state), field)
            for field in ("params", "target_params", "batch_stats")
            if hasattr(getattr(model.policy, state), field)
        }
        for state in ("actor_state", "qf_state", "qf1_state", "qf2_state")
        if hasattr(model.policy, state)
    }
    return flatten_dict(trees, sep="/")


def write_weights(model: Any, arrays: Arrays) -> None:
    for state, fields in unflatten_dict(arrays, sep="/").items():
        setattr(model.policy, state, getattr(model.policy, state).replace(**fields))


def to_dopa(arrays: Arrays) -> Arrays:
    renamed = {}
    for name, x in arrays.items():
        state, field, *_, layer, leaf = name.split("/")
        if state == "actor_state":
            if layer.startswith("Dense"):  # its BatchRenorm is there, but turned off
                renamed[f"online/actor/params/{layer}/{leaf}"] = x
        elif state == "qf_state":  # CrossQ's or DroQ's critics, along the first axis
            side = "target" if field == "target_params" else "online/critics"
            if leaf not in ("r_max", "d_max"):
                for index, each in enumerate(x):
                    path = f"{field.removeprefix('target_')}/{layer}/{STATISTICS.get(leaf, leaf)}"
                    renamed[f"{side}/{index}/{path}"] = np.asarray(each)
        else:
            side = "online/critics" if field == "params" else "target"
            renamed[f"{side}/{int(state == 'qf2_state')}/params/{layer}/{leaf}"] = x
    for leaf in "kernel", "bias":  # dopa has one layer for the mean and the deviation
        mean, deviation = (f"online/actor/params/Dense_{index}/{leaf}" for index in (2, 3))
        renamed[mean] = np.concatenate([renamed[mean], renamed.pop(deviation)], -1)
    return renamed


def adjusted(case: Case) -> contextlib.AbstractContextManager[Any]:
    if case.adjustment != "no_floor":
        return contextlib.nullcontext()
    layer = functools.partial(policies.BatchRenorm, epsilon=0.0)
    return mock.patch.object(policies, "BatchRenorm", layer)


def dropout_draws(masks: list[np.ndarray]) -> Arrays:
    """It draws each layer's for both critics at once, and dopa one critic after the other."""
    passes = [np.stack(masks[start : start + 2], 1) for start in range(0, len(masks), 2)]
    passes += passes[-1:] * (len(passes) == 2)  # where the actor rests
    in_order = [layer for each in passes for critic in each for layer in critic]
    return {f"bernoulli_{index}": mask for index, mask in enumerate(in_order)}


def run(case: Case) -> Record:
    model = create(case)
    write_weights(model, weights.initial_for_peer(read_weights(model), to_dopa))
    times, buffer = fill_replay(model, cases.stream(case)), model.replay_buffer
    first_log_temperature = model.ent_coef_state.params["log_ent_coef"]
    draws, history = [], []
    with (
        adjusted(case),
        watching.random_numbers("normal") as take_numbers,
        watching.random_numbers("bernoulli") as take_masks,
        watching.returned_by(model, "_train") as returned,
        mock.patch.object(buffer, "_get_samples", wraps=buffer._get_samples) as sampled,
    ):
        for _ in range(cases.UPDATES):
            model.train(gradient_steps=1, batch_size=cases.BATCH_SIZE)
            numbers = [x[0].T for x in take_numbers()]  # drawn with the batch axis last
            slots = times[sampled.call_args.args[0]]
            # Where the actor rests, dopa still computes its loss, and any numbers will do.
            draws.append({"slots": slots, "normal_0": numbers[0], "normal_1": numbers[-1]})
            draws[-1] |= dropout_draws(take_masks())
            log = model.logger.name_to_value
            history.append({"loss/critic": log["train/critic_loss"]})
            if case.agent == "TQCAgent":  # it logs only the first critic's
                history[-1]["loss/critic"] += float(returned[-1][-1][1])
            if len(numbers) > 1:
                history[-1]["loss/actor"] = log["train/actor_loss"]
    end = to_dopa(read_weights(model))
    gain = model.ent_coef_state.params["log_ent_coef"] - first_log_temperature
    results = script.as_results(end | {"online/log_temperature_gain": gain})
    return Record(
        script.stacked(draws), script.stacked(history) | results, f"SBX {sbx.__version__}"
    )


if __name__ == "__main__":
    script.main(run)
