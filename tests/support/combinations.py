"""Bindings for each feature in the table, and few runs that between them hold every pair."""

import itertools
from typing import NamedTuple

import gin
import gymnasium
import numpy as np

import dopa
import tests.support.games  # noqa: F401
from dopa.trainers.features import CONFLICTS, Feature
from tests.support.agents import AGENTS
from tests.support.runs import gym

F = Feature


@gin.configurable
class OwnLearnDQN(dopa.DQNAgent):
    def learn(self, state, trajectory, key):
        return super().learn(state, trajectory, key)


@gin.configurable
class OwnDrawDQN(dopa.DQNAgent):
    def draw(self, replay, key, index):
        return super().draw(replay, key, index + 1)


@gin.configurable
class OwnLearnAndDrawDQN(OwnLearnDQN, OwnDrawDQN):
    pass


@gin.configurable
class InOrderDQN(dopa.DQNAgent):
    observes_in_order = True


@gin.configurable
class OwnLearnES(dopa.ESAgent):
    def learn(self, state, trajectory, key):
        return super().learn(state, trajectory, key)


@gin.configurable
class RewardFollower:
    """A plain Python agent whose actions depend on all the rewards that it has been given."""

    def __init__(self):
        self.total = 0.0

    def begin_episode(self, observation):
        return int(self.total * 7) % 2

    def step(self, reward, observation):
        self.end_episode(reward)
        return self.begin_episode(observation)

    def end_episode(self, reward):
        self.total += reward * (not self.eval_mode)

    def bundle_and_checkpoint(self, folder, iteration):
        return {"total": self.total}

    def unbundle(self, folder, iteration, bundle):
        self.total = bundle["total"]


@gin.configurable
def two_cartpoles():
    return gymnasium.make_vec("CartPole-v1", 2, vectorization_mode="sync")


class Option(NamedTuple):
    features: frozenset
    bindings: tuple


def option(*parts):
    features = frozenset(each for each in parts if isinstance(each, Feature))
    return Option(features, tuple(each for each in parts if isinstance(each, str)))


def agent(case, name=None):
    own = [each for each in AGENTS[case].bindings if not each.startswith("Runner.num_envs")]
    return [*own, *([f"Runner.create_agent_fn = @{name}"] if name else [])]


def switch(*parts):
    return [option(), option(*parts)]


_BACKWARD = [
    "Runner.curriculum = @BackwardCurriculum",
    "BackwardCurriculum.demonstration = 'demonstration.npz'",
    "BackwardCurriculum.stride = 2",
    "BackwardCurriculum.window = 2",
    "BackwardCurriculum.extra_steps = 4",
]
_SELF_PLAY = [  # its environment replaces the one before
    "Runner.create_environment_fn = @create_two_player_environment",
    "create_two_player_environment.game = 'classic/tictactoe-v3'",
    *(f"{name}.encoder = @MLPEncoder" for name in ("QNetwork", "ActorCriticNetwork")),
    "MLPEncoder.hidden_units = [8]",
    "Runner.curriculum = @SelfPlay",
    "SelfPlay.snapshot_period = 20",
]
ADAPTER = "Runner.create_agent_fn = @DopamineAdapter", "DopamineAdapter.agent = @RewardFollower"

# A run takes one option from each group.
GROUPS = [
    [
        option(*agent("dqn")),
        option(F.PLAIN_AGENT, *ADAPTER),
        option(F.ON_POLICY_AGENT, *agent("ppo")),
        option(F.LAG_CORRECTING_AGENT, *agent("impala")),
        option(F.POPULATION, F.SEVERAL_ENVS, *agent("es"), "Runner.num_envs = 2"),
        option(F.OWN_LEARN, *agent("dqn", "OwnLearnDQN")),
        option(F.OWN_DRAW, *agent("dqn", "OwnDrawDQN")),
        option(F.ORDERED_STATISTICS, *agent("dqn", "InOrderDQN")),
        option(F.OWN_LEARN, F.OWN_DRAW, *agent("dqn", "OwnLearnAndDrawDQN")),
        option(
            *(F.OWN_LEARN, F.POPULATION, F.SEVERAL_ENVS),
            *(*agent("es", "OwnLearnES"), "Runner.num_envs = 2"),
        ),
    ],
    [
        option(*gym("CartPole-v1")),
        option(F.JAX_ENV, *gym("phys2d/CartPole-v1")),
        option(F.VECTOR_ENV, "Runner.create_environment_fn = @two_cartpoles"),
        option(F.SEVERAL_AGENTS, "Runner.create_environment_fn = @CartPoles"),
    ],
    [
        option(),
        option(F.CURRICULUM, *_BACKWARD),
        option(F.CURRICULUM, F.LEAD_IN, *_BACKWARD, "BackwardCurriculum.lead_in = 1"),
        option(F.CURRICULUM, F.SELF_PLAY, *_SELF_PLAY),
    ],
    [
        option(),
        option(F.REWARD_TRANSFORMS, "Runner.reward_transforms = [@ClipRewards]"),
        option(
            *(F.REWARD_TRANSFORMS, F.STATEFUL_TRANSFORM),
            "Runner.reward_transforms = [@NormalizeRewards]",
        ),
    ],
    [
        option(),
        option(F.HOST_REPLAY, "Runner.replay_memory = 'host'"),
        option(F.DEVICE_REPLAY, "Runner.replay_memory = 'device'"),
    ],
    switch(F.SEVERAL_ENVS, "Runner.num_envs = 2"),
    switch(F.SEVERAL_SEEDS, "Runner.num_seeds = 2"),
    switch(F.SEVERAL_DEVICES, "Runner.num_devices = 2"),
    switch(F.WORKERS, "Runner.num_workers = 1"),
    switch(F.ACTORS, "Runner.num_actors = 1", "ApeX.rollout_length = 5"),
    switch(F.RESET_AHEAD, "Runner.reset_ahead = True"),
    switch(F.OVERLAP, "Runner.overlap_updates = True"),
    switch(F.DATASET, "Runner.dataset = 'demonstration.npz'", "Runner.offline_iterations = 1"),
    switch(F.BFLOAT16, "Runner.compute_dtype = 'bfloat16'"),
    switch(F.INITIAL_POLICY, "Runner.initial_policy = 'first'"),
]
REFUSED = {frozenset((each.feature, other)) for each in CONFLICTS for other in each.others}


def features_of(run):
    return frozenset().union(*(each.features for each in run))


def pairs_of(run):
    return set(map(frozenset, itertools.combinations(features_of(run), 2)))


def tried_pairs(run):
    """Actors train in their own way, and a curriculum moves a JAX environment into Python."""
    features, pairs = features_of(run), pairs_of(run)
    if F.ACTORS in features:
        pairs = {pair for pair in pairs if F.ACTORS in pair}
    if F.CURRICULUM in features:
        pairs -= {frozenset((F.JAX_ENV, each)) for each in set(F) - {F.CURRICULUM, F.LEAD_IN}}
    return pairs


def bindings_of(run):
    return [f"import {__name__}", *(binding for each in run for binding in each.bindings)]


def smallest_runs():
    """Those that differ from a plain run in one group or two."""
    plain = [group[0] for group in GROUPS]
    for first, second in itertools.combinations(range(len(GROUPS)), 2):
        for one, other in itertools.product(GROUPS[first], GROUPS[second]):
            run = list(plain)
            run[first], run[second] = one, other
            yield run


def covering_runs():
    """Greedily, each from a pair that no run so far has. The best of many seeded tries is kept."""
    starts = [run for run in smallest_runs() if not pairs_of(run) & REFUSED]
    missing, runs = set().union(*map(tried_pairs, starts)), []
    random = np.random.default_rng(0)

    def gain(run):
        return -1 if pairs_of(run) & REFUSED else len(tried_pairs(run) & missing)

    def grown(run):
        for index in random.permutation(len(GROUPS)):
            choices = ([*run[:index], each, *run[index + 1 :]] for each in GROUPS[index])
            run = max(choices, key=gain)
        return run

    while starts := [run for run in starts if tried_pairs(run) & missing]:
        tries = random.choice(len(starts), min(len(starts), 10), replace=False)
        runs.append(max((grown(starts[index]) for index in tries), key=gain))
        missing -= tried_pairs(runs[-1])
    return runs


def name_of(features):
    return "+".join(each.name.lower() for each in Feature if each in features)
