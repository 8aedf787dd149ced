"""Creating the replay that gin names, and checking one of the user's before training."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from dopa.config import names
from dopa.errors import DopaError
from dopa.replay.interface import Batch, Replay
from dopa.types import Trajectory, Tree

_MEMBERS = "has_priorities", "init", "add", "sample"
# The agent's choices, which a replay may not ignore, and the value that needs nothing of it.
_CHOICES = {"stack_size": 1, "update_horizon": 1, "sequence_length": 0, "burn_in": 0}


def create_replay(factory: Callable[..., Any], **offered: Any) -> Replay:
    """Calls `factory` with those of `offered` that it declares and that are not 0."""
    label, declared = getattr(factory, "__name__", "given"), names.parameters(factory)[0]
    for name, plain in _CHOICES.items():
        if offered[name] != plain and name not in declared:
            raise DopaError(
                f"The agent's {name} is not {plain}, but the replay {label} has no `{name}` "
                f"parameter to take it. Add that parameter, or bind {name} to {plain}."
            )
    is_unset = {name for name in ("sequence_length", "burn_in") if not offered[name]}
    replay = factory(**{name: offered[name] for name in (offered.keys() & declared) - is_unset})
    needed = _MEMBERS + ("set_priorities",) * bool(getattr(replay, "has_priorities", False))
    if missing := [name for name in needed if not hasattr(replay, name)]:
        raise DopaError(f"The replay {label} has no {', '.join(missing)}. See dopa.Replay.")
    return replay


def check_replay(replay: Replay, example: Trajectory, observations: Tree) -> None:
    """`observations` is a batch of any size, as the agent's network takes them."""
    label, key = type(replay).__name__, jax.random.key(0)
    state = jax.eval_shape(replay.init, example)

    def expect(what: str, wanted: Tree, found: Tree, describe: Callable[[Any], Any]) -> None:
        wanted, found = (jax.tree.map(lambda x: str(describe(x)), x) for x in (wanted, found))
        if jax.tree.flatten(wanted) != jax.tree.flatten(found):
            raise DopaError(f"{label}.{what} {wanted!s:.300}, but it returned {found!s:.300}.")

    def expect_state(method: str, *arguments: Any) -> None:
        found = jax.eval_shape(getattr(replay, method), state, *arguments)
        what = f"{method} must return a state like that of `init`,"
        expect(what, state, found, lambda x: f"{x.dtype}{list(x.shape)}")

    expect_state("add", example)
    batch = jax.eval_shape(replay.sample, state, key, jnp.int32(0))
    if not isinstance(batch, Batch):
        raise DopaError(f"{label}.sample must return a dopa.Batch, not a {type(batch).__name__}.")
    size = jnp.shape(batch.reward)[:1]

    def like(tree: Tree, axes: int) -> Tree:
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(size + x.shape[axes:], x.dtype), tree)

    seen, masks = like(observations, 1), like(example.steps.action_mask, 2)
    fields = dict.fromkeys(("reward", "discount", "weight"), like(example.steps.reward, 2))
    fields |= {"observation": seen, "next_observation": seen, "action": like(example.actions, 2)}
    for name, wanted in (fields | {"action_mask": masks, "next_action_mask": masks}).items():
        what = f"sample must return a batch whose {name} has the shape"
        expect(what, wanted, getattr(batch, name), jnp.shape)
    if replay.has_priorities:
        expect_state("set_priorities", batch, batch.weight)
