"""Which features go together. The refusals and the manual's page both come from this table."""

import enum
from collections.abc import Collection, Iterator
from typing import NamedTuple

from dopa.errors import DopaError
from dopa.types import Agent, HasPopulation, LearnsFromReplay, Player


class Feature(enum.Enum):
    """A plain run has none: one gymnasium environment, and an agent with replay."""

    JAX_ENV = "a JAX environment"
    VECTOR_ENV = "a vector environment"
    SEVERAL_AGENTS = "a game whose agents share the policy"
    PLAIN_AGENT = "a plain Python agent"
    ON_POLICY_AGENT = "an on-policy agent, such as PPO"
    LAG_CORRECTING_AGENT = "an agent that corrects for policy lag, such as IMPALA"
    POPULATION = "an agent with a population, such as ES"
    OWN_LEARN = "an agent that overrides `learn`"
    OWN_DRAW = "an agent with its own `draw`, its own kind of replay, or Monte Carlo returns"
    HINDSIGHT = "hindsight replay"
    ORDERED_STATISTICS = "an agent that scales rewards by their returns, such as SimbaV2"
    DATASET = "Runner.dataset"
    SEVERAL_ENVS = "Runner.num_envs above 1"
    SEVERAL_SEEDS = "Runner.num_seeds above 1"
    SEVERAL_DEVICES = "Runner.num_devices above 1"
    WORKERS = "Runner.num_workers"
    ACTORS = "Runner.num_actors"
    RESET_AHEAD = "Runner.reset_ahead"
    OVERLAP = "Runner.overlap_updates"
    HOST_REPLAY = "Runner.replay_memory = 'host'"
    DEVICE_REPLAY = "Runner.replay_memory = 'device'"
    BFLOAT16 = "Runner.compute_dtype = 'bfloat16'"
    INITIAL_POLICY = "Runner.initial_policy"
    REWARD_TRANSFORMS = "Runner.reward_transforms"
    STATEFUL_TRANSFORM = "a reward transform that has a state"
    CURRICULUM = "Runner.curriculum"
    LEAD_IN = "a curriculum's lead-in"
    SELF_PLAY = "self-play"


class Conflict(NamedTuple):
    feature: Feature
    others: tuple[Feature, ...]  # none of which goes with it
    reason: str
    fix: str = ""  # where leaving a setting unbound is not all there is to say


F = Feature
CONFLICTS = (
    Conflict(
        F.JAX_ENV,
        (F.WORKERS, F.RESET_AHEAD, F.OVERLAP),
        "it steps and resets on the device, so the host has no work to do beside the agent's",
    ),
    Conflict(
        F.JAX_ENV,
        (F.SELF_PLAY,),
        "the opponent moves inside a two-player game, which steps in Python",
        "Bind Runner.create_environment_fn = @create_two_player_environment.",
    ),
    Conflict(
        F.VECTOR_ENV,
        (F.WORKERS, F.RESET_AHEAD, F.CURRICULUM),
        "it steps and resets all its instances itself, so dopa cannot move or start a single one",
    ),
    Conflict(
        F.CURRICULUM,
        (F.RESET_AHEAD,),
        "how an episode starts depends on how the last one went, so it cannot be prepared earlier",
    ),
    Conflict(
        F.PLAIN_AGENT,
        (F.SEVERAL_ENVS, F.WORKERS, F.ACTORS, F.OVERLAP),
        "it plays one episode at a time and learns inside its own `step`, so nothing can run "
        "beside it",
    ),
    Conflict(
        F.PLAIN_AGENT,
        (F.VECTOR_ENV,),
        "it plays one episode at a time",
        "Return a single gymnasium.Env.",
    ),
    Conflict(
        F.PLAIN_AGENT,
        (F.SEVERAL_DEVICES, F.BFLOAT16, F.HOST_REPLAY, F.INITIAL_POLICY),
        "its weights, replay and arithmetic are its own, and dopa never sees them",
    ),
    Conflict(
        F.PLAIN_AGENT,
        (F.SELF_PLAY,),
        "it has no policy that could be kept as an opponent",
        "Leave Runner.curriculum unbound.",
    ),
    Conflict(
        F.PLAIN_AGENT,
        (F.LEAD_IN,),
        "it cannot be shown a timestep without acting on it",
        "Bind the curriculum's lead_in = 0.",
    ),
    Conflict(
        F.POPULATION,
        (F.OVERLAP,),
        "each generation is drawn around the weights that the last one led to",
    ),
    Conflict(
        F.POPULATION,
        (F.LEAD_IN,),
        "the episodes of a generation start together",
        "Bind the curriculum's lead_in = 0.",
    ),
    *(
        Conflict(agent, (F.HOST_REPLAY,), "it has no replay")
        for agent in (F.ON_POLICY_AGENT, F.LAG_CORRECTING_AGENT, F.POPULATION)
    ),
    Conflict(
        F.ON_POLICY_AGENT,
        (F.ACTORS,),
        "actors play with older weights, and it does not correct for that",
        "Bind Runner.num_workers instead, or use ImpalaAgent.",
    ),
    Conflict(
        F.OWN_LEARN,
        (F.HOST_REPLAY, F.ACTORS),
        "the parts of `learn` then run in different places, so its own would be passed over",
        "Move that work into the part that it changes, or leave the setting unbound.",
    ),
    Conflict(
        F.OWN_DRAW,
        (F.ACTORS,),
        "the actors' replay holds short pieces of episodes, and draws the batches itself",
    ),
    Conflict(
        F.STATEFUL_TRANSFORM,
        (F.ACTORS,),
        "its state follows the same environments from step to step, and actors' rollouts arrive "
        "in any order",
        "Take it out of Runner.reward_transforms, or leave Runner.num_actors unbound.",
    ),
    Conflict(
        F.ORDERED_STATISTICS,
        (F.ACTORS,),
        "a return follows one environment from step to step, and actors' rollouts arrive in any "
        "order",
        "Turn the agent's normalize_rewards off, or leave Runner.num_actors unbound.",
    ),
    Conflict(
        F.HINDSIGHT,
        (F.REWARD_TRANSFORMS,),
        "a new goal's reward is computed as it is sampled, where no transform sees it",
        "Leave Runner.reward_transforms and Runner.clip_rewards unbound.",
    ),
    Conflict(
        F.SEVERAL_AGENTS,
        (F.PLAIN_AGENT, F.POPULATION),
        "that needs each episode's score to come from one player's choices alone",
        "Use another agent, such as PPOAgent.",
    ),
    Conflict(
        F.SEVERAL_AGENTS,
        (F.CURRICULUM,),
        "a curriculum starts one player's episode, and here they all start together",
    ),
    Conflict(
        F.DATASET,
        (F.PLAIN_AGENT, F.ON_POLICY_AGENT, F.LAG_CORRECTING_AGENT, F.POPULATION),
        "it learns from its own play, and has no replay for the data to go into",
        "Use an agent with replay, such as IQLAgent; BCAgent takes a `demonstration` of its own.",
    ),
    Conflict(
        F.DATASET,
        (F.OWN_LEARN,),
        "there are no new rollouts, so only the updates run, and its `learn` would be passed over",
        "Move that work into the part that it changes.",
    ),
    Conflict(
        F.DATASET,
        (F.ACTORS,),
        "the data fills the learner's replay, which actors replace with their own",
        "To go on with actors, start a new run with Runner.initial_policy.",
    ),
    Conflict(F.ACTORS, (F.OVERLAP,), "actors always play while the learner updates"),
    Conflict(F.ACTORS, (F.DEVICE_REPLAY,), "the actors' replay is spread over the cluster's hosts"),
)


def check_features(features: Collection[Feature]) -> None:
    for feature, others, reason, fix in CONFLICTS:
        for other in others:
            if feature in features and other in features:
                fix = fix or f"Leave {other.value.split()[0]} unbound."
                raise DopaError(
                    f"This run has {feature.value}, which does not go with {other.value}: "
                    f"{reason}. {fix}"
                )


def features_of_agent(agent: Agent | Player) -> Iterator[Feature]:
    """From what it declares."""
    if isinstance(agent, Player):
        yield F.PLAIN_AGENT
    elif isinstance(agent, LearnsFromReplay):
        yield from [F.OWN_LEARN] * (not agent.learns_in_parts)
        yield from [F.OWN_DRAW] * (not agent.draws_plain_batches)
        yield from [F.HINDSIGHT] * getattr(agent.replay, "relabels", False)
        yield from [F.ORDERED_STATISTICS] * getattr(agent, "observes_in_order", False)
    elif isinstance(agent, HasPopulation):
        yield F.POPULATION
        yield from [F.OWN_LEARN] * (not getattr(agent, "learns_in_parts", False))
    elif getattr(agent, "corrects_policy_lag", False):
        yield F.LAG_CORRECTING_AGENT
    else:
        yield F.ON_POLICY_AGENT
