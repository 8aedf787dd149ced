"""A run's dataset: finding its sources, checking them, and reading their episodes in turn."""

import contextlib
import functools
import hashlib
import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from dopa.datasets import dopamine_replay, minari_datasets
from dopa.datasets.fitting import Timesteps, check_spaces, to_timesteps
from dopa.datasets.recordings import open_recording
from dopa.datasets.run_replay import open_run
from dopa.datasets.source import LoggedEpisode, Part, Source
from dopa.errors import DopaError
from dopa.types import EnvSpec

_OPEN_PARTS = 5  # whose episodes alternate, so that a small replay holds some of each


def open_source(name: str) -> Source:
    with _naming_damage(name):
        if name.startswith(minari_datasets.PREFIX):
            return minari_datasets.open_minari(name)
        path = Path(name).expanduser()
        if name.startswith("dopa:") or path.is_file():
            return open_recording(name)
        if (path / "run.json").exists():
            return open_run(name, path)
        for folder in path, path / "replay_logs", path / "checkpoints":
            if any(folder.glob(dopamine_replay.PATTERN)):
                return dopamine_replay.open_dopamine_replay(name, folder)
    raise DopaError(
        f"There is no dataset {name!r}. Name a file of dopa.record's, one seed's run folder, "
        "'minari:ID', or a folder with Dopamine's $store$_observation_ckpt.N.gz files."
    )


def read_source(source: Source) -> Iterator[LoggedEpisode]:
    with _naming_damage(source.name):
        for part in source.parts:
            yield from part(False)


def copy_to_minari(names: Sequence[str], output: str) -> None:
    minari_datasets.check_can_write(output)
    first, *_ = sources = [*map(open_source, names)]

    def episodes() -> Iterator[LoggedEpisode]:
        for episode in itertools.chain.from_iterable(map(read_source, sources)):
            if not first.declares_spaces:  # Dopamine gives a vector one more axis
                shape = -1, *(first.spec.observation_space.shape or ())
                episode = episode._replace(observations=episode.observations.reshape(shape))
            yield episode

    minari_datasets.write_minari(output, first.spec, episodes())


class Dataset:
    """Creating it goes through all the data once, so that what is wrong shows before training.

    Attributes:
        lengths: For each part, its episodes' numbers of timesteps.
        checksum: Of the actions and rewards.
    """

    def __init__(self, sources: Sequence[Source], spec: EnvSpec, fraction: float = 1.0) -> None:
        self._parts: list[Callable[[bool], Iterator[Timesteps]]] = []
        self.lengths: list[list[int]] = []
        self.spec, self.steps, digest = spec, 0, hashlib.sha256()
        for source in sources:
            check_spaces(source, spec)
            before, seen = self.steps, 0
            for part in source.parts:
                self._parts.append(functools.partial(self._read, source, part))
                sizes = []
                for steps, actions, _ in self._parts[-1](True):
                    sizes.append((len(actions), int((~steps.is_last).sum())))
                    digest.update(actions.tobytes() + steps.reward.tobytes())
                kept = round(fraction * (seen + len(sizes))) - round(fraction * seen)
                self.lengths.append([length for length, _ in sizes[:kept]])
                self.steps, seen = self.steps + sum(x for _, x in sizes[:kept]), seen + len(sizes)
            if self.steps == before:
                remedy = "Raise Runner.dataset_fraction." if seen else "Name another."
                raise DopaError(f"The dataset {source.name} gives no step to learn from. {remedy}")
        self.checksum = digest.hexdigest()
        self.num_episodes = sum(map(len, self.lengths))

    def episodes(self, seed: int, start: int) -> Iterator[Timesteps]:
        """Pass after pass, each with the parts in another order, from the `start`th on."""
        first_pass, to_skip = divmod(start, self.num_episodes)
        for number in itertools.count(first_pass):
            order = np.random.RandomState([seed, number]).permutation(len(self._parts))
            for group in np.split(order, range(_OPEN_PARTS, len(order), _OPEN_PARTS)):
                if to_skip < (count := sum(len(self.lengths[each]) for each in group)):
                    turns = itertools.zip_longest(*map(self._kept_of, group))
                    episodes = filter(None, itertools.chain.from_iterable(turns))
                    yield from itertools.islice(episodes, to_skip, None)
                to_skip = max(to_skip - count, 0)

    def _kept_of(self, part: int) -> Iterator[Timesteps]:
        """Reading to a file's end checks it, but may be far more than is kept."""
        episodes, kept = self._parts[part](False), len(self.lengths[part])
        yield from itertools.islice(episodes, kept)
        next(episodes, None)

    def _read(self, source: Source, part: Part, skims: bool) -> Iterator[Timesteps]:
        with _naming_damage(source.name):
            for episode in part(skims):
                if len(episode.actions) > episode.lead_in:
                    yield to_timesteps(episode, source, self.spec)


@contextlib.contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (
        AssertionError,
        EOFError,
        LookupError,
        OSError,
        TypeError,
        ValueError,
        zlib.error,
    ) as error:
        raise DopaError(
            f"The dataset {name} is cut short or damaged ({error!s:.300}). Copy or download it "
            "again."
        ) from None
