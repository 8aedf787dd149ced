"""The replay in a run's newest checkpoint as a dataset."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dopa.checkpoint import trees
from dopa.checkpoint.replay_chunks import SavedRing, read_in_order
from dopa.checkpoint.store import CheckpointStore
from dopa.config.operative import OperativeConfig
from dopa.datasets.source import LoggedEpisode, Source
from dopa.envs.actions import action_placer
from dopa.envs.spec_json import spec_from_json
from dopa.errors import DopaError
from dopa.files import RUN_FORMAT, read_versioned
from dopa.types import EnvSpec, map_space

Columns = dict[str, np.ndarray]  # the replay's arrays by name, for some of one environment's rows


def open_run(name: str, folder: Path) -> Source:
    def refuse_an_older_one(problem: str) -> None:
        if "no sentinel" not in problem:  # which only means that the run was killed while saving
            raise DopaError(f"The dataset {name} is damaged. {problem.partition(' Using')[0]}")

    checkpoint = CheckpointStore(folder / "checkpoints").find_latest(refuse_an_older_one)
    if checkpoint and int(
        OperativeConfig(**checkpoint.summary["config"]).value_of("Runner.num_actors") or 0
    ):
        raise DopaError(
            f"The run in {name} had actors, whose replay keeps overlapping scraps of episodes. "
            "Record its policy with python -m dopa.record instead."
        )
    rings = checkpoint.manifest["replay"] if checkpoint else {}
    if not (checkpoint and "agent/replay/ring" in rings):
        raise DopaError(
            f"The run in {name} has no stored replay. Name a run of an agent such as DQN or SAC "
            "that has a checkpoint, or record this one's policy with python -m dopa.record."
        )
    spec, saved = spec_from_json(checkpoint.summary["spec"]), rings["agent/replay/ring"]
    part = functools.partial(_episodes, saved, folder / "checkpoints" / "replay", spec)
    environment = read_versioned(folder / "run.json", *RUN_FORMAT).get("environment")
    return Source(name, environment, spec, [part])


def _episodes(
    saved: SavedRing, folder: Path, spec: EnvSpec, skims: bool
) -> Iterator[LoggedEpisode]:
    unfinished: list[list[Columns]] = [[] for _ in range(spec.num_envs)]
    was_last = np.ones((1, spec.num_envs), bool)
    for rows in read_in_order(saved, folder):
        is_last = rows["is_last"]
        is_end, was_last = is_last & ~np.concatenate([was_last, is_last[:-1]]), is_last[-1:]
        for index, pieces in enumerate(unfinished):
            ends = (is_end[:, index].nonzero()[0] + 1).tolist()
            for start, end in zip([0, *ends], [*ends, None], strict=True):
                pieces.append({name: x[start:end, index].copy() for name, x in rows.items()})
                if end:
                    yield from _as_episode(pieces, spec)
                    pieces.clear()
    for pieces in unfinished:
        yield from _as_episode(pieces, spec)


def _as_episode(pieces: list[Columns], spec: EnvSpec) -> Iterator[LoggedEpisode]:
    """None, if they hold no step."""
    rows: Any = jax.tree.map(lambda *x: np.concatenate(x), *pieces)
    starts = rows["is_first"].nonzero()[0]
    rows = {name: x[starts[-1] if len(starts) else 0 :] for name, x in rows.items()}
    lead_in = int(rows["is_last"][:-1].sum())
    if not len(starts):  # its start has been overwritten
        lead_in = max(lead_in, spec.stack_size - 1)
    if lead_in >= len(rows["is_last"]) - 1:
        return
    like = {"observation": map_space(lambda _: 0, spec.observation_space)}
    fields = [rows[name] for name in trees.by_name(like)]
    place = action_placer(spec.action_space, np)
    yield LoggedEpisode(
        jax.tree.unflatten(jax.tree.structure(like["observation"]), fields),
        np.array([*map(place, rows["action"][:-1])], spec.action_space.dtype),
        rows["next_reward"][:-1],
        rows["next_discount"][:-1],
        rows.get("action_mask"),
        lead_in,
    )
