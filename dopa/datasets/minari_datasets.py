"""Reading and writing Minari's datasets, through Minari itself."""

import functools
import shutil
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from dopa.datasets.source import ROOM_FOR_WORDS, LoggedEpisode, Source
from dopa.envs.observations import array_fields, map_arrays
from dopa.envs.text import number_words, with_text_as_words
from dopa.errors import DopaError, require_extra
from dopa.types import EnvSpec, Words, map_space

PREFIX = "minari:"
_EPISODES_IN_A_PART = 32


def open_minari(name: str) -> Source:
    folder = folder_of(name) / "data"
    from minari import MinariDataset
    from minari.dataset.minari_storage import MinariStorage

    if not folder.exists():
        raise DopaError(
            f"There is no Minari dataset in {folder.parent}. Fetch it with: minari download "
            f"{name.removeprefix(PREFIX)}"
        )
    if not {"observation_space", "action_space"} <= MinariStorage.read_raw_metadata(folder).keys():
        raise DopaError(
            f"{name} does not store its spaces, and Minari would run the code that it names to "
            "find them. If you trust it, load it with Minari and save it again."
        )
    stored = MinariDataset(folder)
    seen = with_text_as_words(stored.observation_space, ROOM_FOR_WORDS)
    numbers, size = range(stored.total_episodes), _EPISODES_IN_A_PART
    parts: Any = [
        functools.partial(_episodes, stored, numbers[start : start + size])
        for start in numbers[::size]
    ]
    environment = stored.env_spec.id if stored.env_spec else None
    return Source(name, environment, EnvSpec(seen, stored.action_space), parts)


def check_can_write(name: str, observation_space: spaces.Space | None = None) -> None:
    if (folder := folder_of(name)).exists():
        raise DopaError(f"{name} exists already, in {folder}. Name another, or delete that one.")
    fields = array_fields(with_text_as_words(observation_space, 1)) if observation_space else []
    if any(isinstance(each, Words) for each in fields):
        raise DopaError(
            f"dopa keeps only hashes of an observation's words, so {name} cannot have its text. "
            "Wrap the environment in minari.DataCollector instead."
        )


def write_minari(
    name: str, spec: EnvSpec, episodes: Iterable[LoggedEpisode], env_spec: Any = None
) -> None:
    """Images are stored without loss. With gymnasium's `env_spec`, Minari can recreate it."""
    check_can_write(name, spec.observation_space)
    import minari

    folder = folder_of(name)
    try:
        with warnings.catch_warnings(action="ignore"):  # it asks for an author, and a link to code
            dataset = minari.create_dataset_from_buffers(
                name.removeprefix(PREFIX),
                (_to_buffer(each, spec) for each in episodes),  # type: ignore[arg-type]
                observation_space=spec.observation_space,
                action_space=spec.action_space,
                data_format="hdf5",
                jpeg_encoding=False,
            )
        if env_spec and not env_spec.additional_wrappers and isinstance(env_spec.entry_point, str):
            dataset.storage.update_metadata({"env_spec": env_spec.to_json()})
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def folder_of(name: str) -> Path:
    require_extra("minari", name, "minari", "minari[create,hdf5]")
    from minari.dataset.minari_dataset import parse_dataset_id
    from minari.storage import get_dataset_path

    try:
        is_named_well = name.startswith(PREFIX) and parse_dataset_id(name.removeprefix(PREFIX))
    except (TypeError, ValueError):
        is_named_well = False
    if not is_named_well or name.startswith(f"{PREFIX}/"):
        raise DopaError(f"{name!r} is no Minari dataset. Name one as in 'minari:my/data-v0'.")
    return get_dataset_path(name.removeprefix(PREFIX))


def _episodes(stored: Any, numbers: range, skims: bool) -> Iterator[LoggedEpisode]:
    def read(space: spaces.Space, values: Any) -> np.ndarray:
        is_text = isinstance(space, spaces.Text)
        return np.asarray([number_words(x, ROOM_FOR_WORDS) for x in values] if is_text else values)

    for each in stored.iterate_episodes(numbers):
        observations = map_space(read, stored.observation_space, each.observations)
        discounts = 1 - np.asarray(each.terminations, np.float32)
        masks = (each.infos or {}).get("action_mask")
        yield LoggedEpisode(observations, each.actions, each.rewards, discounts, masks)


def _to_buffer(episode: LoggedEpisode, spec: EnvSpec) -> Any:
    from minari.data_collector import EpisodeBuffer

    arrays = *episode[:4], episode.action_masks
    observations, actions, rewards, discounts, masks = map_arrays(
        lambda x: x[episode.lead_in :], arrays
    )
    is_last = np.arange(len(actions)) == len(actions) - 1
    is_terminal = is_last & (discounts == 0)
    return EpisodeBuffer(
        seed=episode.seed,
        observations=map_space(
            lambda s, x: x.astype(s.dtype), spec.observation_space, observations
        ),
        actions=actions.astype(spec.action_space.dtype),
        rewards=rewards.astype(float),
        terminations=is_terminal,
        truncations=is_last & ~is_terminal,
        infos=None if masks is None else {"action_mask": masks},
    )
