"""The time on one core and the bytes that each part of apex.gin and impala.gin takes on Pong."""

import argparse
import contextlib
import os
import pickle
import statistics
import time

import jax
import numpy as np

from dopa.distributed.shard import Shard
from dopa.runtime.keys import Stream, key_index
from tests.support.runs import assembled, create_experiment

ROUNDS = 12


def milliseconds(function):
    """The median, and the last result."""
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        result = jax.block_until_ready(function())
        times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times), result


def kilobytes(tree):
    return len(pickle.dumps(jax.device_get(tree))) / 1000


@contextlib.contextmanager
def learner_and_actor(config, *bindings):
    """The learner has a Ray, but hands out no work: its one actor lives in this process."""
    bindings = f"include '{config}.gin'", "Runner.evaluation_steps = 0", *bindings
    with assembled(*bindings) as assembly:
        training = create_experiment(assembly).training
        actor, weights = training._next_actor(0)(), training._publish(0, training.policy)
        print(f"{config}: weights, {kilobytes(training.policy):,.0f} kB")
        took, report = milliseconds(lambda: actor.collect(weights))
        print(f"{config}: an actor's step, {took / report.steps:.2f} ms, {report.steps} a rollout")
        yield training, report


def learn(training):
    training._learn()
    return training.totals


def apex():
    with learner_and_actor("apex", "ReplayBuffer.max_capacity = 50_000") as (training, report):
        segment = report.content[0]
        rows, priorities = training._cluster.ray.get(segment.reference)
        print(f"apex: a step, {kilobytes((rows, priorities)) / report.steps:.2f} kB")
        shard = Shard(training._segments, jax.tree.map(lambda x: x[0], rows), 0, 1)
        took, _ = milliseconds(lambda: shard.add(0, segment))
        print(f"apex: a shard stores a rollout, {took:.1f} ms")
        put = training._cluster.ray.put
        took, _ = milliseconds(lambda: put(shard.draw(key_index(0, Stream.DRAW), 0)))
        drawn = shard.draw(key_index(0, Stream.DRAW), 0)
        print(f"apex: a shard draws a batch, {took:.1f} ms and {kilobytes(drawn):,.0f} kB")

        def update():
            training._replay.ready.append((training._replay._shards.members[0], drawn))
            training._unsent = None
            return learn(training)

        print(f"apex: an update, {milliseconds(update)[0]:.0f} ms")


def impala():
    with learner_and_actor("impala") as (training, report):
        print(f"impala: a step, {kilobytes(report) / report.steps:.2f} kB")
        whole = jax.tree.map(
            lambda x: np.zeros(x.shape, x.dtype), training._program.acting.trajectory_shapes
        )
        training._receive("actor", None, report._replace(content=whole))
        took, _ = milliseconds(lambda: training._receive("actor", None, report))
        print(f"impala: the learner takes in a rollout, {took:.1f} ms")
        versions = iter(range(1, 99))
        took, _ = milliseconds(lambda: training._publish(next(versions), training.policy))
        print(f"impala: the learner publishes weights, {took:.1f} ms")
        training._queue *= 4
        print(f"impala: an update, {milliseconds(lambda: learn(training))[0]:.0f} ms")


def call():
    """The learner's own processor time, in all of its threads."""
    bindings = "include 'impala_cartpole.gin'", "Runner.num_actors = 1"
    with assembled(*bindings) as assembly:
        training = create_experiment(assembly).training
        while not training.steps:
            training.advance()
        actors, answers, started = training._actors, [], time.process_time()
        while len(answers) < 1000:
            actors.call(actors.members[0], "learning_key_index", then=answers.append)
            training._inbox.handle(1)
        print(f"A call costs the learner {time.process_time() - started:.2f} ms")


if __name__ == "__main__":
    argparse.ArgumentParser("python -m tests.benchmarks.actor_costs", __doc__).parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    apex()
    impala()
    call()
