"""An `EnvSpec` as JSON, so that a policy loads without its environment."""

from typing import Any

import numpy as np
from gymnasium import spaces

from dopa.types import EnvSpec, Words


def spec_to_json(spec: EnvSpec) -> dict[str, Any]:
    return {
        "observation_space": space_to_json(spec.observation_space),
        "action_space": space_to_json(spec.action_space),
        "num_envs": spec.num_envs,
        "stack_size": spec.stack_size,
        "has_action_mask": spec.has_action_mask,
    } | ({"action_centre": list(spec.action_centre)} if spec.action_centre else {})


def spec_from_json(record: dict[str, Any]) -> EnvSpec:
    return EnvSpec(
        space_from_json(record["observation_space"]),
        space_from_json(record["action_space"]),
        record["num_envs"],
        record["stack_size"],
        record["has_action_mask"],
        action_centre=tuple(map(float, record.get("action_centre", ()))) or None,
    )


def space_to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        fields = [[key, space_to_json(part)] for key, part in space.items()]
        return {"kind": "Dict", "fields": fields}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "fields": [space_to_json(part) for part in space]}
    array = {"shape": [int(size) for size in space.shape], "dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        return {"kind": "Box", **array, "low": _bound(space.low), "high": _bound(space.high)}
    if isinstance(space, spaces.MultiBinary | Words):
        return {"kind": "Words" if isinstance(space, Words) else "MultiBinary", **array}
    kind, sizes = (
        ("Discrete", space.n)
        if isinstance(space, spaces.Discrete)
        else ("MultiDiscrete", space.nvec)
    )
    return {"kind": kind, **array, "sizes": sizes.tolist(), "start": space.start.tolist()}


def _bound(values: np.ndarray) -> list[Any]:
    """One entry where all are equal; infinities as text, which JSON has no number for."""
    flat = values.ravel()
    flat = flat[:1] if (flat == flat[:1]).all() else flat
    return [str(value) if np.isinf(value) else value for value in flat.tolist()]


def space_from_json(record: dict[str, Any]) -> spaces.Space:
    kind = record["kind"]
    if kind == "Dict":
        return spaces.Dict([(key, space_from_json(part)) for key, part in record["fields"]])
    if kind == "Tuple":
        return spaces.Tuple(map(space_from_json, record["fields"]))
    shape, dtype = tuple(record["shape"]), np.dtype(record["dtype"]).type
    if kind == "Box":
        low, high = (np.resize(np.array(record[end], dtype), shape) for end in ("low", "high"))
        return spaces.Box(low, high, shape, dtype)
    if kind == "Words":
        return Words(*shape)
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    space_class = {"Discrete": spaces.Discrete, "MultiDiscrete": spaces.MultiDiscrete}[kind]
    return space_class(record["sizes"], start=record["start"], dtype=dtype)
