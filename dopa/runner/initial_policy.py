"""Starting a run from another's weights."""

import collections
import re
from collections.abc import Callable, Iterable

import jax
import numpy as np

from dopa.checkpoint import trees
from dopa.compat.checkpoints import read_any_policy
from dopa.envs.spec_json import space_to_json
from dopa.errors import DopaError
from dopa.runtime.counts import MOST_SHORT, is_long
from dopa.trainers.program import Program
from dopa.trainers.settings import RunnerSettings
from dopa.types import Policy


def read_initial_policy(
    settings: RunnerSettings, program: Program, env_name: str, notice: Callable[[str], None]
) -> Policy | None:
    """With `Runner.initial_layers`, None stands for each array that starts fresh."""
    if settings.initial_policy is None:
        return None
    stored, spec = read_any_policy(settings.initial_policy), program.spec
    weights, shapes = stored.weights, program.policy_shapes
    if is_long(shapes.steps):  # the run lengthens its count itself
        shapes = shapes._replace(steps=shapes.steps.high)
    if "steps" in weights and weights["steps"] > MOST_SHORT:
        weights = weights | {"steps": np.zeros((), np.int32)}
    if settings.initial_layers is not None:
        return _matching_part(weights, shapes, settings.initial_layers, notice)
    try:
        if space_to_json(stored.spec.action_space) != space_to_json(spec.action_space):
            raise DopaError(
                f"its actions are {stored.spec.action_space}, but those of {env_name} are "
                f"{spec.action_space}"
            )
        return trees.from_numpy(shapes, weights)
    except DopaError as error:
        raise DopaError(
            f"Runner.initial_policy ({stored.folder}) does not fit this run: {error.message}. "
            f"Use the same spaces and network, and {stored.agent_name}; or bind "
            "Runner.initial_layers = '' to take what fits."
        ) from None


def _matching_part(
    weights: dict[str, np.ndarray], shapes: Policy, pattern: str, notice: Callable[[str], None]
) -> Policy:
    """Observation statistics come along, if they fit: the weights were trained on them."""
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise DopaError(f"Runner.initial_layers is no regular expression: {error}.") from None
    # Agents nest their networks differently, so a name counts from its network's own 'params'.
    wanted = trees.by_name(shapes)
    counts = collections.Counter(map(_ending, weights))
    by_ending = {_ending(name): name for name in weights if counts[_ending(name)] == 1}
    taken = {}
    for name, shape in wanted.items():
        array = weights.get(name if name in weights else by_ending.get(_ending(name), ""))
        is_chosen = search(name) or not name.startswith("params/")
        if array is not None and is_chosen and array.shape == shape.shape:
            taken[name] = array.astype(shape.dtype)
    if not any(name.startswith("params/") for name in taken):
        raise DopaError(
            f"No layer of Runner.initial_policy matches Runner.initial_layers = {pattern!r} and "
            f"fits this network. It has {_layers(weights)}; this has {_layers(wanted)}."
        )
    fresh = _layers([name for name in wanted if name not in taken])
    notice(f"From Runner.initial_policy: {_layers(taken)}. Left fresh: {fresh or 'nothing'}.")
    return jax.tree.unflatten(jax.tree.structure(shapes), map(taken.get, wanted))


def _ending(name: str) -> str:
    return name.rpartition("params/")[2]


def _layers(names: Iterable[str]) -> str:
    layers = (name.removeprefix("params/") for name in names if name != "steps")
    return ", ".join(dict.fromkeys(each.rpartition("/")[0] or each for each in layers))
