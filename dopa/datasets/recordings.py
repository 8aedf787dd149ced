"""A file of `dopa.record`'s as a dataset."""

from collections.abc import Iterator

from dopa.datasets import demonstration
from dopa.datasets.source import LoggedEpisode, Part, Source, discounts_for
from dopa.envs.observations import array_fields
from dopa.envs.spec_json import space_from_json
from dopa.types import EnvSpec, map_space


def open_recording(name: str) -> Source:
    """The file is read anew each time, so that many need not fit in memory together."""
    stored = demonstration.read(name)
    parts: list[Part] = [lambda _: episodes_of(demonstration.read(name))]
    return Source(name, stored.environment["name"], spec_of(stored), parts)


def spec_of(stored: demonstration.Demonstration) -> EnvSpec:
    seen, actions = (stored.environment[f"{x}_space"] for x in ("observation", "action"))
    return EnvSpec(space_from_json(seen), space_from_json(actions))


def episodes_of(stored: demonstration.Demonstration) -> Iterator[LoggedEpisode]:
    space = space_from_json(stored.environment["observation_space"])
    for each in stored.episodes:
        if len(each.observations) != len(array_fields(space)):
            raise ValueError("its observations do not have the fields of their space")
        fields = iter(each.observations)
        observations = map_space(lambda _, fields=fields: next(fields), space)
        discounts = discounts_for(len(each.actions), each.terminated)
        yield LoggedEpisode(observations, each.actions, each.rewards, discounts, seed=each.seed)
