"""The demonstration format: one .npz of plain arrays, with a JSON header."""

import dataclasses
import io
import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from dopa import files
from dopa.envs.interface import name_of
from dopa.envs.spec_json import space_to_json
from dopa.envs.text import with_text_as_words
from dopa.errors import DopaError

FORMAT = "dopa-demonstration", 1


class RecordedEpisode(NamedTuple):
    seed: int
    observations: list[np.ndarray]  # [T + 1, ...] for each array in an observation
    actions: np.ndarray  # [T, ...], the environment's own
    rewards: np.ndarray  # [T]
    terminated: bool  # as opposed to cut short


@dataclasses.dataclass(frozen=True)
class Demonstration:
    path: Path
    environment: dict[str, Any]  # as `describe` gives it
    episodes: list[RecordedEpisode]


def describe(env: gymnasium.Env) -> dict[str, Any]:
    """What must be the same wherever a demonstration is used."""
    registered = env.unwrapped.spec
    settings = (registered.kwargs if registered else {}) | env.metadata.get("protocol", {})
    description = {
        "name": name_of(env),
        "settings": {name: value for name, value in settings.items() if name != "render_mode"},
        # The room for words is the run's choice, not the environment's.
        "observation_space": space_to_json(with_text_as_words(env.observation_space, 1)),
        "action_space": space_to_json(env.action_space),
    }
    return json.loads(json.dumps(description, default=_plain))


def write(demonstration: Demonstration) -> None:
    episodes = demonstration.episodes
    header = {
        "format": FORMAT[0],
        "version": FORMAT[1],
        "environment": demonstration.environment,
        "episodes": [
            {"seed": each.seed, "length": len(each.actions), "terminated": each.terminated}
            for each in episodes
        ],
    }
    arrays: dict[str, Any] = {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "actions": np.concatenate([each.actions for each in episodes]),
        "rewards": np.concatenate([each.rewards for each in episodes]),
    }
    for index, parts in enumerate(zip(*(each.observations for each in episodes), strict=True)):
        arrays[f"observations_{index}"] = np.concatenate(parts)
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    files.write_atomically(demonstration.path, content.getvalue())


def read(source: str | os.PathLike[str]) -> Demonstration:
    """From a path, or a name such as 'dopa:cartpole'. It checks only that the file is whole."""
    path = files.find_shipped(os.fspath(source), "demonstrations") or Path(source).expanduser()
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = files.parse_versioned(arrays.pop("header").tobytes(), path, *FORMAT)
        environment = {
            name: header["environment"][name]
            for name in ("name", "settings", "observation_space", "action_space")
        }
        return Demonstration(path, environment, _split(path, header["episodes"], arrays))
    except files.DamagedFileError as error:
        raise DopaError(f"{error.message}. Record it again with python -m dopa.record.") from None
    except OSError as error:
        raise DopaError(
            f"The demonstration {path} cannot be read: {error.strerror}. Name a file that "
            "python -m dopa.record wrote."
        ) from None
    except (zipfile.BadZipFile, zlib.error, AttributeError, KeyError, TypeError, ValueError):
        raise DopaError(
            f"{path} is not a whole {FORMAT[0]} file. Record one with python -m dopa.record."
        ) from None


def _split(
    path: Path, entries: list[dict[str, Any]], arrays: dict[str, np.ndarray]
) -> list[RecordedEpisode]:
    lengths = np.array([int(entry["length"]) for entry in entries])
    if lengths.min() < 1 or min(int(entry["seed"]) for entry in entries) < 0:
        raise ValueError
    fields = [f"observations_{index}" for index in range(len(arrays) - 2)]
    parts = {}
    for name in "actions", "rewards", *fields:
        sizes = lengths + (name in fields)
        if arrays[name].dtype.kind not in "biuf" or not np.isfinite(arrays[name]).all():
            raise ValueError
        if len(arrays[name]) != sizes.sum():
            raise files.DamagedFileError(
                f"{path} has {len(arrays[name])} rows of {name}, but its episodes need "
                f"{sizes.sum()}"
            )
        parts[name] = np.split(arrays[name], np.cumsum(sizes)[:-1])
    return [
        RecordedEpisode(
            int(entry["seed"]),
            [parts[name][number] for name in fields],
            parts["actions"][number],
            parts["rewards"][number].reshape(lengths[number]),
            bool(entry["terminated"]),
        )
        for number, entry in enumerate(entries)
    ]


def _plain(value: Any) -> Any:
    """An object's repr may hold its address, which differs from run to run."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return getattr(value, "__name__", type(value).__name__)
