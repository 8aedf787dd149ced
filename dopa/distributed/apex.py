"""Ape-X (Horgan et al., 2018): many actors fill one replay, and one learner draws."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dopa.agents.replay_agent import ReplayAgent, State
from dopa.config.parameters import Count, Fraction, NonNegative, configurable
from dopa.distributed.actor import Actor, ActorSetup, Published, Report
from dopa.distributed.pool import ActorHandle
from dopa.distributed.shard import RolloutSegment
from dopa.distributed.sharded_replay import ShardedReplay
from dopa.distributed.trainer import ActorTrainer
from dopa.errors import DopaError
from dopa.replay.buffer import StoredTimestep, to_stored
from dopa.replay.interface import Batch
from dopa.replay.segments import UNKNOWN, SegmentReplay
from dopa.runtime.keys import Stream, key_for, key_index
from dopa.runtime.totals import Totals
from dopa.trainers.host_replay import init_without_replay, with_replay
from dopa.trainers.program import TrainState
from dopa.trainers.protocols import Progress
from dopa.types import Array, EnvSpec, HasEpsilon, LearnsFromReplay, Policy, Trajectory, Tree

_PRIORITY_BATCH = 64  # transitions that an actor's network sees at once


@configurable
@dataclasses.dataclass(frozen=True, kw_only=True)
class ApeX:
    """Applies to agents with replay and `Runner.num_actors`.

    Attributes:
        epsilon: In DQN's family, actor i of N explores with epsilon ** (1 + alpha * i / (N - 1)).
        rollout_length: Timesteps that an actor plays before it sends them and fetches weights.
        num_shards: Processes that share the replay.
        updates_per_fetch: Batches that a shard sends together. Small ones are not worth a message.
        prefetch: Fetches that the learner asks for ahead.
        publish_period: Updates between new weights for the actors.
    """

    epsilon: Fraction = 0.4
    alpha: NonNegative = 7.0
    rollout_length: Count = 50
    num_shards: Count = 1
    updates_per_fetch: Count = 1
    prefetch: Count = 4
    publish_period: Count = 50

    def epsilon_of(self, index: int, num_actors: int) -> float:
        return self.epsilon ** (1 + self.alpha * index / max(num_actors - 1, 1))

    def check(
        self, agent: LearnsFromReplay, num_actors: int, notice: Callable[[str], None]
    ) -> None:
        if isinstance(agent, HasEpsilon):
            epsilons = sorted({self.epsilon_of(each, num_actors) for each in (0, num_actors - 1)})
            notice(
                f"Ape-X's actors explore with epsilon {' to '.join(f'{x:.2g}' for x in epsilons)}, "
                "in place of the agent's own schedule."
            )
        if self.num_shards > num_actors:
            raise DopaError(
                f"ApeX.num_shards = {self.num_shards} is more than Runner.num_actors = "
                f"{num_actors}, and an actor fills only one. Lower the first or raise the second."
            )


def _has_own_observe(agent: LearnsFromReplay) -> bool:
    """If not, a rollout's statistics are all that the learner needs, and its frames travel once."""
    return type(agent).observe is not ReplayAgent.observe


class ApeXActor(Actor):
    def __init__(self, replay: SegmentReplay, epsilon: float, setup: ActorSetup) -> None:
        self._replay, self._epsilon, self._stream = replay, epsilon, (setup.serial, 0)
        super().__init__(setup, replay.length)
        self._ending: StoredTimestep | None = None
        self._digest, self._priorities = self.jit(self._trace_digest), self.jit(self.priorities)

    def collect(self, weights: Published) -> Report:
        import ray

        policy = self.fetch(weights)
        rollout, key = self.play(policy), self.learning_key_index()
        timesteps, digest = jax.device_get(self._digest(rollout, key))
        priorities = np.full(timesteps.is_last.shape, UNKNOWN, np.float32)
        if self.agent.replay.has_priorities and self.agent.actors_compute_priorities:
            self._ending = self._replay.join(self._ending, timesteps)
            priorities = np.array(self._priorities(policy, self._ending, key))
        segment = RolloutSegment(self._stream, ray.put((timesteps, priorities)))
        self._stream = self._stream[0], self._stream[1] + 1
        return self.report(rollout.is_transition.sum(), (segment, digest))

    def priorities(self, policy: Policy, segment: StoredTimestep, key_index: Array) -> Array:
        """What an update would give, with these weights as its target too.

        The compiler drops the rest of the state, and the gradient.
        """
        key, count = key_for(key_index), self._replay.length * self.spec.num_envs
        state, batches = self.agent.init(key, policy), math.ceil(count / _PRIORITY_BATCH)
        numbers = jnp.resize(jnp.arange(count), (batches, math.ceil(count / batches)))

        def of_batch(numbers: Array) -> Array:
            batch = self._replay.transitions(segment, numbers)
            return self.agent.train(state, batch, jax.random.fold_in(key, numbers[0]), 0)[1]

        return jax.lax.map(of_batch, numbers).ravel()[:count].reshape(self._replay.length, -1)

    def _create_agent(self, spec: EnvSpec) -> Any:
        agent = super()._create_agent(spec)
        if isinstance(agent, HasEpsilon):
            agent.fix_epsilon(self._epsilon)
        return agent

    def _trace_digest(self, rollout: Trajectory, key_index: Array) -> tuple[StoredTimestep, Tree]:
        rollout, inputs = self.transform(rollout, key_index), self.agent.inputs
        stored = jax.tree.map(lambda x: x[:-1], to_stored(rollout))  # the next rollout has the last
        if _has_own_observe(self.agent):
            return stored, rollout
        return stored, inputs.update_normalizer(inputs.initial_normalizer(), rollout)


class ApeXTrainer(ActorTrainer):
    """The learner waits for steps that make updates due, and actors wait while too many are."""

    def __init__(self, apex: ApeX, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._apex, num_actors, compiler = apex, self._settings.num_actors, self._compiler
        self._segments = SegmentReplay(self._agent.replay, apex.rollout_length, apex.num_shards)
        stored = jax.eval_shape(to_stored, self._program.acting.trajectory_shapes)
        self._replay = ShardedReplay(
            self._cluster,
            self._inbox,
            self._segments,
            jax.tree.map(lambda x: np.zeros(x.shape[1:], x.dtype), stored),
            num_shards=apex.num_shards,
            updates_per_fetch=apex.updates_per_fetch,
            on_loss=self._lose_shard,
        )
        self._losses["lost_shards"] = 0
        one_round = num_actors * self._segments.length * self._program.spec.num_envs
        in_a_round = self._agent.updates_due(np.int64(self._agent.min_replay_history + one_round))
        self._most_owed = int(in_a_round) + apex.updates_per_fetch
        self._fetches = 0
        self._latest_batches: Batch | None = None
        self._unsent: tuple[Any, ...] | None = None
        self._merge = compiler.jit(self._agent.inputs.merge_normalizers)
        self._observe = compiler.jit(self._agent.observe)
        self._train = compiler.jit(self._trace_train, self._program.threads, donate_argnums=(0, 1))

    @property
    def state(self) -> TrainState:
        return with_replay(self._state, self._replay.get_state())

    def get_progress(self) -> Progress:
        return super().get_progress() | {"fetches": self._fetches}

    def restore(self, state: TrainState, progress: Progress, restore_environments: bool) -> int:
        self._replay.set_state(state.agent.replay)
        self._fetches = progress["fetches"]
        return super().restore(with_replay(state, None), progress, restore_environments)

    def close(self) -> None:
        super().close()
        self._replay.close()

    def _initial_state(self, init_key_index: np.ndarray) -> TrainState:
        return init_without_replay(self._program)(init_key_index, self._setup.start_from)

    def _actor_role(self, index: int) -> Any:
        epsilon = self._apex.epsilon_of(index, self._settings.num_actors)
        return functools.partial(ApeXActor, self._segments, epsilon)

    def _owed(self) -> int:
        return int(self._agent.updates_due(np.int64(self.steps))) - self._updates

    def _next_job(self, actor: ActorHandle) -> tuple[Any, ...] | None:
        is_ahead = self._owed() > self._most_owed and not self._replay.is_empty
        if is_ahead or self._replay.adding > self._settings.num_actors:
            return None
        return (self._publish(self._updates // self._apex.publish_period, self.policy),)

    def _hand_out_jobs(self) -> None:
        super()._hand_out_jobs()
        may_draw = self.steps >= self._agent.min_replay_history and not self._replay.is_empty
        while may_draw and self._replay.fetches < self._apex.prefetch:
            first = self._updates + self._replay.fetches * self._apex.updates_per_fetch
            self._replay.fetch(key_index(self._seed, Stream.DRAW, self._fetches), first)
            self._fetches += 1

    def _receive(self, actor: ActorHandle, job: Any, report: Report) -> None:
        (segment, digest), state = report.content, self._state.agent
        self._count(report)
        self._replay.add(actor.index, segment)
        if _has_own_observe(self._agent):  # here `updates` counts those done, not those due
            state = self._observe(state, digest)._replace(updates=state.updates)
        else:
            state = state._replace(normalizer=self._merge(state.normalizer, digest))
        state = state._replace(steps=self._program.count(self.steps))
        self._state = self._state._replace(agent=state)

    def _can_learn(self) -> bool:
        return bool(self._replay.ready) and self._owed() >= self._apex.updates_per_fetch

    def _learn(self) -> None:
        shard, drawn = self._replay.ready.popleft()
        state, self.totals, priorities = self._train(
            self._state.agent, self.totals, drawn.batches, self._learning_key_index()
        )
        self._state = self._state._replace(agent=state)
        self._updates += self._apex.updates_per_fetch
        self._latest_batches = drawn.batches
        if self._unsent:  # one late, so that an accelerator has work while they are read
            self._replay.set_priorities(*self._unsent)
        self._unsent = None if priorities is None else (shard, drawn, priorities)

    def _diagnose(self) -> dict[str, Any]:
        batch = jax.tree.map(lambda x: x[-1], self._latest_batches)
        return self._program.diagnose(self._state, self._seed, self.steps, batch)

    def _lose_shard(self, shard: ActorHandle, label: str) -> None:
        self._note_loss("lost_shards", shard, label, f"its 1/{self._apex.num_shards} of the replay")

    def _trace_train(
        self, state: State, totals: Totals, batches: Batch, key_index: Array
    ) -> tuple[State, Totals, Array | None]:
        first, count = state.updates, self._apex.updates_per_fetch
        learner, priorities, metrics = self._agent.learn_from_batches(
            state, batches, key_for(key_index), first
        )
        totals = self._metrics.add_updates(totals, metrics, state.steps)
        return state._replace(learner=learner, updates=first + count), totals, priorities
