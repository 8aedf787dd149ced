"""Dopamine's JAX agents: their own networks, replay, sampling and `_train_step`."""

import functools
import importlib.metadata
import re
import sys
from typing import Any

import gin
import numpy as np
from dopamine.jax import continuous_networks
from dopamine.jax.agents.dqn.dqn_agent import JaxDQNAgent
from dopamine.jax.agents.full_rainbow.full_rainbow_agent import JaxFullRainbowAgent
from dopamine.jax.agents.implicit_quantile.implicit_quantile_agent import JaxImplicitQuantileAgent
from dopamine.jax.agents.quantile.quantile_agent import JaxQuantileAgent
from dopamine.jax.agents.rainbow.rainbow_agent import JaxRainbowAgent
from dopamine.jax.agents.sac.sac_agent import SACAgent
from flax.traverse_util import flatten_dict, unflatten_dict

from tests.parity import cases, weights
from tests.parity.cases import Case, Stream
from tests.parity.peers import script, watching
from tests.parity.records import Record
from tests.parity.weights import Arrays

AGENTS = {  # with the place of the loss among the results of their `train`
    "DQNAgent": (JaxDQNAgent, 2),
    "C51Agent": (JaxRainbowAgent, 2),
    "RainbowAgent": (JaxRainbowAgent, 2),
    "FullRainbowAgent": (JaxFullRainbowAgent, 2),
    "QuantileAgent": (JaxQuantileAgent, 2),
    "ImplicitQuantileAgent": (JaxImplicitQuantileAgent, 3),
}
RENAMES = {
    r"params/Conv": "params/NatureCNN_0/Conv",
    r"NoisyNetwork": "NoisyDense",
    r"params/_actor": "actor/params",
    r"params/_critic1": "critics/0/params",
    r"params/_critic2": "critics/1/params",
    r"^target/critics": "target",
}


class ValueOfTheSample(continuous_networks.ActorCriticNetwork):
    """Adjustment: SAC's target values the sampled action, as in the paper, and not the mean."""

    def __call__(self, state: Any, key: Any, mean_action: bool = True) -> Any:
        return super().__call__(state, key, False)


def create(case: Case) -> Any:
    gin.clear_config()
    gin.parse_config(
        [
            f"create_optimizer.learning_rate = {cases.LEARNING_RATE}",
            f"create_optimizer.beta2 = {cases.ADAM_B2}",
            f"create_optimizer.eps = {cases.ADAM_EPS}",
            f"ReplayBuffer.batch_size = {cases.BATCH_SIZE}",
            "ReplayBuffer.max_capacity = 64",
            "PrioritizedSamplingDistribution.max_capacity = 64",
        ]
    )
    settings = case.settings | {"seed": 0}
    shared = {
        "gamma": cases.GAMMA,
        "update_horizon": settings.pop("update_horizon", 1),
        "min_replay_history": 0,
        "update_period": 1,
        "stack_size": 1,
    }
    if case.continuous:
        limits = -np.ones(cases.ACTION_SIZE), np.ones(cases.ACTION_SIZE)
        sizes = {"num_layers": len(cases.HIDDEN), "hidden_units": cases.HIDDEN[0]}
        settings |= shared | sizes | {"network": ValueOfTheSample}
        return SACAgent(cases.ACTION_SIZE, limits, cases.VECTOR, **settings)

    shared |= {"observation_shape": cases.SCREEN}
    shared |= {"target_update_period": cases.TARGET_UPDATE_PERIOD}
    if case.agent == "ImplicitQuantileAgent":
        settings["quantile_embedding_dim"] = cases.COSINES
    if case.agent == "FullRainbowAgent":  # it has no such arguments of its own
        for name, value in shared.items():
            gin.bind_parameter(f"JaxDQNAgent.{name}", value)
    else:
        settings |= shared
    agent = AGENTS[case.agent][0](cases.NUM_ACTIONS, **settings)
    # Adjustment: the base class's constructor has overwritten the argument with 'uniform'.
    agent._replay_scheme = settings.get("replay_scheme", "uniform")
    agent.training_steps = 1  # dopa counts the target's period from the end of the warm-up
    return agent


def fill_replay(agent: Any, stream: Stream) -> np.ndarray:
    """Returns the timestep at which each of the replay's transitions starts."""
    # Adjustment: the final observation is stored too, and it carries the terminal flag.
    for time in range(cases.stored_count(stream)):
        is_last = bool(stream.is_last[time])
        agent._store_transition(
            stream.observation[time],
            stream.action[time],
            0.0 if is_last else float(stream.reward[time + 1]),
            bool(stream.is_terminal[time]),
            episode_end=is_last,
        )
    times = {x.tobytes(): time for time, x in enumerate(stream.observation)}
    return np.array([times[x.unpack().state.tobytes()] for x in agent._replay._memory.values()])


def attributes(case: Case) -> dict[str, str]:
    if case.continuous:
        return {"online": "network_params", "target": "target_params"}
    return {"online": "online_params", "target": "target_network_params"}


def read_weights(case: Case, agent: Any) -> Arrays:
    trees = {side: getattr(agent, name) for side, name in attributes(case).items()}
    return flatten_dict(trees, sep="/")


def to_dopa(arrays: Arrays) -> Arrays:
    def rename(name: str) -> str:
        return functools.reduce(lambda name, pair: re.sub(*pair, name), RENAMES.items(), name)

    return {rename(name): x for name, x in arrays.items() if "target/params/_actor" not in name}


def as_dopa_draws(case: Case, numbers: list[np.ndarray]) -> list[np.ndarray]:
    if case.agent == "FullRainbowAgent":  # dopa draws for a layer's inputs and outputs at once
        return [np.append(*pair) for pair in zip(numbers[::2], numbers[1::2], strict=True)]
    return [x.reshape(cases.BATCH_SIZE, -1) for x in numbers]


def losses(case: Case, returned: Any) -> Arrays:
    if case.continuous:  # it reports the critics' loss without the half that it applies
        critic, actor = returned["Losses/Critic"], returned["Losses/Actor"]
        return {"loss/critic": 0.5 * critic, "loss/actor": actor}
    return {"loss/mean": np.mean(returned[AGENTS[case.agent][1]])}


def run(case: Case) -> Record:
    agent = create(case)
    start = unflatten_dict(weights.initial_for_peer(read_weights(case, agent), to_dopa), sep="/")
    for side, name in attributes(case).items():
        setattr(agent, name, start[side])
    times, sampler = fill_replay(agent, cases.stream(case)), agent._replay._sampling_distribution
    is_prioritized = agent._replay_scheme == "prioritized"
    kind = "uniform" if case.agent == "ImplicitQuantileAgent" else "normal"
    draws, history = [], []
    with (
        watching.random_numbers(kind) as take_numbers,
        watching.returned_by(sampler, "sample") as samples,
        watching.returned_by(sys.modules[type(agent).__module__], "train") as returned,
    ):
        for _ in range(cases.UPDATES):
            if case.continuous:  # adjustment: the target's action is the online actor's
                agent.target_params["params"]["_actor"] = agent.network_params["params"]["_actor"]
            new_priority = is_prioritized and sampler._sum_tree.max_recorded_priority
            agent._train_step()
            numbers = enumerate(as_dopa_draws(case, take_numbers()))
            draws.append({f"{kind}_{index}": x for index, x in numbers})
            draws[-1]["slots"] = times[samples[-1].keys].astype(np.int32)
            history.append(losses(case, returned[-1]))
            if is_prioritized:
                draws[-1]["held"] = times
                history[-1]["priorities/stored"] = sampler._sum_tree.get(np.arange(len(times)))
                history[-1]["priorities/new"] = new_priority
    end = to_dopa(read_weights(case, agent))
    if case.continuous:
        end["online/log_temperature_gain"] = agent.log_alpha[0]
    results = script.stacked(history) | script.as_results(end)
    version = importlib.metadata.version("dopamine-rl")
    return Record(script.stacked(draws), results, f"Dopamine {version}")


if __name__ == "__main__":
    script.main(run)
