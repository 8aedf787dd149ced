"""Runs a case through the `learn` of dopa's own agent, with a peer's random draws passed in."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np
import optax
from gymnasium import spaces

import dopa
from dopa.replay import sum_tree
from dopa.rl.distributions import Categorical, Gaussian
from dopa.runtime.platforms import for_accelerator, is_accelerator
from dopa.types import Policy, Step, Trajectory, Tree
from tests.parity import cases, dopa_labs
from tests.parity.cases import Case, Stream
from tests.parity.trees import initial, named
from tests.parity.weights import Arrays

KEY = jax.random.key(0)  # it decides nothing


def run(case: Case, draws: Arrays) -> Arrays:
    """The results, under the names that a peer's record has for them."""
    # A GPU would otherwise multiply with fewer digits.
    with jax.default_matmul_precision("highest"), _adjusted(case):
        if case.peer == "dopamine_labs":
            return dopa_labs.run(case)
        return (_run_rollouts if case.on_policy else _run_replay)(case, _create(case), draws)


def _create(case: Case) -> Any:
    if case.has_screens:
        observations, networks = spaces.Box(0, 255, cases.SCREEN, np.uint8), []
    else:
        observations = spaces.Box(-np.inf, np.inf, cases.VECTOR)
        networks = ["ActorCritic", "GaussianActor", "Critic", "RenormCritic"]
        networks += ["DeterministicActor", "DropoutCritic"]
    dopa.configure(
        gin_bindings=[
            *(f"{name}Network.hidden_units = {cases.HIDDEN}" for name in networks),
            f"RenormCriticNetwork.warmup_updates = {cases.renorm_warmup(case)}",
            f"ImplicitQuantileNetwork.quantile_embedding_dim = {cases.COSINES}",
            f"DropoutCriticNetwork.rate = {cases.DROPOUT}",
            "ReplayBuffer.max_capacity = 64",
            f"ReplayBuffer.batch_size = {cases.BATCH_SIZE}",
            "DQNAgent.encoder = @NatureCNN",
            f"DQNAgent.target_update_period = {cases.TARGET_UPDATE_PERIOD}",
        ]
    )
    b1 = 0.5 if case.agent == "CrossQAgent" else 0.9
    optimizer = optax.adam(cases.LEARNING_RATE, b1, cases.ADAM_B2, cases.ADAM_EPS)
    if case.agent == "A2CAgent":
        optimizer = optax.rmsprop(10 * cases.LEARNING_RATE, 0.99, 1e-5, initial_scale=1.0)
    if case.on_policy:
        periods = {"update_period": cases.NUM_ENVS * (cases.ROLLOUT_STEPS + 1)}
    else:
        periods = {"update_period": 1, "min_replay_history": 0}
    box, choices = spaces.Box(-1, 1, (cases.ACTION_SIZE,)), spaces.Discrete(cases.NUM_ACTIONS)
    num_envs = cases.NUM_ENVS if case.on_policy else 1
    spec = dopa.EnvSpec(observations, box if case.continuous else choices, num_envs)
    agent = getattr(dopa, case.agent)
    return agent(spec, gamma=cases.GAMMA, optimizer=optimizer, **periods, **case.settings)


def _adjusted(case: Case) -> contextlib.AbstractContextManager[Any]:
    if case.adjustment == "no_floor":
        return mock.patch("dopa.networks.layers._VARIANCE_FLOOR", 0.0)
    if case.adjustment == "unweighted":
        update = dopa.DQNAgent.update

        def unweighted(agent: Any, learner: Tree, batch: Any, key: Any) -> Any:
            return update(agent, learner, batch._replace(weight=1.0), key)

        return mock.patch.object(dopa.DQNAgent, "update", unweighted)
    return contextlib.nullcontext()


def _run_replay(case: Case, agent: Any, draws: Arrays) -> Arrays:
    stream = cases.stream(case)
    steps, actions, stored = _steps([stream]), stream.action[:, None], cases.stored_count(stream)

    def trajectory(start: int, end: int) -> Trajectory:
        return Trajectory(_part(steps, slice(start, end + 1)), actions[start:end], (), None)

    shapes = jax.eval_shape(agent.init, KEY).learner
    start = initial({"online": shapes.params, "target": shapes.target_params})

    @jax.jit
    def fill(start: Tree) -> Tree:
        state = agent.init(KEY, Policy(start["online"], None, 0))
        learner = state.learner._replace(target_params=start["target"])
        replay = agent.replay.add(state.replay, trajectory(0, stored))
        return state._replace(learner=learner, replay=replay)

    @jax.jit
    def learn(state: Tree, trajectory: Trajectory, drawn: Arrays) -> Any:
        with _passing_in(drawn), for_accelerator(is_accelerator(jax.devices()[0])):
            return agent.learn(state, trajectory, KEY)

    held = draws.get("held")  # the transitions that the peer has a priority for
    state, history = fill(start), []
    for update in range(cases.UPDATES):  # one more step makes each due
        newest = stored + update
        state, metrics = learn(state, trajectory(newest, newest + 1), _part(draws, update))
        if case.has_screens:
            results = {"loss/mean": metrics["loss"]}
        else:
            results = {f"loss/{part}": metrics[f"{part}_loss"] for part in ("critic", "actor")}
        if held is not None:
            tree = state.replay.priorities.tree
            results["priorities/stored"] = sum_tree.get(tree, held[update])
            results["priorities/new"] = sum_tree.get(tree, newest)
        history.append(results)

    results = _stacked(history)
    if case.agent == "CrossQAgent":  # the peers have no actor's loss where the actor rests
        results["loss/actor"] = results["loss/actor"][:: case.settings["policy_delay"]]
    elif delay := case.settings.get("policy_delay"):
        results["loss/actor"] = results["loss/actor"][delay - 1 :: delay] / delay
    learner = state.learner
    return results | named({"online": learner.params, "target": learner.target_params})


@contextlib.contextmanager
def _passing_in(drawn: Arrays) -> Iterator[None]:
    """While `learn` is traced, its random numbers are the peer's."""
    replacements = {
        "jax.random.randint": _in_turn([drawn["slots"]]),
        "dopa.replay.sum_tree.sample": _in_turn([drawn["slots"]]),
    }
    for kind in "normal", "uniform", "bernoulli":
        count = sum(name.startswith(kind) for name in drawn)
        if count:
            numbers = [drawn[f"{kind}_{index}"] for index in range(count)]
            replacements[f"jax.random.{kind}"] = _in_turn(numbers)
    with contextlib.ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(mock.patch(name, replacement))
        yield


def _in_turn(values: list[Any]) -> Callable[..., Any]:
    """Goes round, since JAX may trace an update more than once."""
    turns = itertools.cycle(values)
    return lambda *_, **__: next(turns)


def _run_rollouts(case: Case, agent: Any, draws: Arrays) -> Arrays:
    steps = _steps([cases.stream(case, env) for env in range(cases.NUM_ENVS)])
    memory, length = agent.initial_memory(cases.NUM_ENVS), agent.rollout_length

    @jax.jit
    def act_and_learn(state: Tree, steps: Step, drawn: Arrays) -> Any:
        def act(step: Step, action: Any) -> Tree:
            distribution = Gaussian if case.continuous else Categorical
            with mock.patch.object(distribution, "sample", _in_turn([action])):
                return agent.act(agent.policy(state), memory, step, KEY, training=True)

        actions, _, extras = jax.vmap(act)(_part(steps, slice(-1)), drawn["actions"])
        with contextlib.ExitStack() as stack:
            if "minibatches" in drawn:
                order = _in_turn([drawn["minibatches"]])
                stack.enter_context(mock.patch.object(agent, "_minibatches", order))
            return agent.learn(state, Trajectory(steps, actions, extras, memory), KEY)

    start = initial({"online": jax.eval_shape(agent.init, KEY).policy.params})["online"]
    state, history = jax.jit(agent.init)(KEY, Policy(start, None, 0)), []
    for update in range(cases.UPDATES):
        rollout = _part(steps, slice(update * length, (update + 1) * length + 1))
        state, metrics = act_and_learn(state, rollout, _part(draws, update))
        reported = {"actor_loss", "critic_loss", "entropy", "clipped_share"} & metrics.keys()
        history.append({f"loss/{name.removesuffix('_loss')}": metrics[name] for name in reported})
    return _stacked(history) | named({"online": state.policy.params})


def _steps(streams: list[Stream]) -> Step:
    both = jax.tree.map(lambda *parts: np.stack(parts, 1), *streams)
    is_first = np.concatenate([np.ones_like(both.is_last[:1]), both.is_last[:-1]])
    discount = (~both.is_terminal).astype(np.float32)
    return Step(both.observation, both.reward, discount, is_first, both.is_last)


def _part(tree: Tree, index: Any) -> Tree:
    return jax.tree.map(lambda x: x[index], tree)


def _stacked(history: list[Arrays]) -> Arrays:
    return jax.tree.map(lambda *values: np.stack(values), *history)
