"""The one loop over a replay agent's updates, and work inside it that is only sometimes due."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from dopa.runtime.platforms import by_platform
from dopa.runtime.reductions import add_metrics, average_metrics, blank_metrics
from dopa.types import Array, Metrics, Tree


class Due(NamedTuple):
    first: Array  # the update's number in the run
    number: Array
    most: int | None = None  # a bound on `number`, where that is not known when compiling


def run_updates(update: Any, due: Due, *carried: Tree) -> tuple[Tree, Tree, Metrics]:
    """It combines their metrics."""
    (first, count, most), update = due, jax.jit(update)

    def body(index: Array, carry: Tree) -> Tree:
        learner, priorities, metrics = update(index, *carry[:2])
        return learner, priorities, add_metrics(carry[2], metrics)

    def kept_if_due(turn: Array, carry: Tree) -> Tree:
        choose = functools.partial(jnp.where, turn < count)
        return jax.tree.map(choose, body(first + turn, carry), carry)

    def all_turns(carry: Tree) -> Tree:
        """A fixed number. Where episodes ended, the last may not be due, and change nothing."""
        return body(first, carry) if most == 1 else jax.lax.fori_loop(0, most, kept_if_due, carry)

    def due_turns(carry: Tree) -> Tree:
        return jax.lax.fori_loop(0, count, lambda turn, carry: body(first + turn, carry), carry)

    start = *carried, blank_metrics(update.eval_shape(first, *carried)[2])
    if most is None:
        end = due_turns(start)
    else:
        end = by_platform(
            cpu=lambda: due_turns(start),
            accelerator=lambda: jax.lax.cond(count > 0, all_turns, lambda carry: carry, start),
        )
    learner, priorities, sums = end
    return learner, priorities, average_metrics(sums, count) | {"updates": count}


def when(condition: Array, function: Callable[[Tree], Tree], value: Tree) -> Tree:
    """`function(value)` if `condition` holds, and otherwise `value`, at no cost."""
    return by_platform(
        # A loop of no or one turn: unlike `cond`, it copies nothing when it is skipped.
        cpu=lambda: jax.lax.while_loop(
            lambda x: x[0],
            lambda x: (jnp.bool(False), function(x[1])),
            (jnp.bool(condition), value),
        )[1],
        accelerator=lambda: jax.lax.cond(condition, function, lambda x: x, value),
    )
