"""dopa's side of the cases that are compared with Dopamine's labs, each on one batch."""

import jax
import numpy as np
import optax
from gymnasium import spaces

import dopa
from dopa.labs.experts import ExpertsNetwork
from dopa.networks.encoders import NatureCNN
from tests.parity import cases
from tests.parity.cases import Case
from tests.parity.trees import initial, named
from tests.parity.weights import Arrays

KEY = jax.random.key(0)  # it decides nothing
SPEC = dopa.EnvSpec(
    spaces.Box(0, 255, cases.LAB_SCREEN, np.uint8), spaces.Discrete(cases.NUM_ACTIONS)
)


def run(case: Case) -> Arrays:
    dopa.configure(gin_bindings="ReplayBuffer.max_capacity = 64")
    return (_run_spr if case.agent == "SPRAgent" else _run_experts)(case)


def _run_spr(case: Case) -> Arrays:
    optimizer = optax.adam(cases.LEARNING_RATE, b2=cases.ADAM_B2, eps=cases.ADAM_EPS)
    fixed = {"encoder": NatureCNN, "noisy": False, "min_replay_history": 0}
    agent, given = (
        dopa.SPRAgent(SPEC, optimizer=optimizer, **fixed, **case.settings),
        cases.lab_batch(),
    )
    shapes = jax.eval_shape(agent.fresh_params, KEY)
    start = initial({"online": shapes, "target": shapes})
    learner = dopa.Learner(start["online"], start["target"], optimizer.init(start["online"]), 0)
    sequence = dopa.SequenceBatch(*[None] * 9)._replace(
        observation=given.observation, action=given.action, is_valid=given.is_valid
    )
    batch = dopa.Batch(*[None] * 10, sequence=sequence)._replace(
        observation=given.observation[:, 0],
        action=given.action[:, 0],
        reward=given.reward,
        discount=np.float32(cases.GAMMA) * ~given.is_terminal,
        next_observation=given.observation[:, 1],
        weight=given.weight,
    )

    @jax.jit
    def update(learner: dopa.Learner, batch: dopa.Batch) -> Arrays:
        added, _ = agent.auxiliary_loss(learner.params, learner, batch, KEY)
        learner, priorities, _ = agent.update(learner, batch, KEY)
        return learner.params, {"loss/spr": added / agent.spr_weight, "priorities/new": priorities}

    params, results = jax.device_get(update(learner, batch))
    return results | named({"online": params})


def _run_experts(case: Case) -> Arrays:
    network = ExpertsNetwork(SPEC, cases.NUM_ACTIONS, encoder=NatureCNN, **case.settings)
    screens = cases.lab_batch().observation[:, 0]
    params = initial({"online": jax.eval_shape(network.init, KEY, screens)})["online"]
    return {"outputs/q": np.asarray(jax.jit(network.apply)(params, screens))}
