"""Reading dopa's own runs, and labelling them so that different settings are never pooled."""

import collections
import dataclasses
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dopa import files
from dopa.analysis.table import EVALUATION, TRAINING, describe_protocol
from dopa.config.operative import OperativeConfig, may_change_on_resume
from dopa.errors import DopaError

_NOT_A_VARIANT = "Runner.seed", "game_name", "environment_name"
_MOST_SETTINGS_IN_A_LABEL = 3


@dataclasses.dataclass
class _Run:
    folder: Path
    facts: dict[str, Any]
    config: OperativeConfig

    @property
    def kind(self) -> tuple[str, str]:
        return self.facts["agent"], self.facts["environment"]


def is_run(folder: Path) -> bool:
    """Other tools write a run.json too. A damaged one of dopa's is not passed over in silence."""
    record = folder / "run.json"
    if not record.is_file():
        return False
    return (folder / "config.gin").is_file() or files.RUN_FORMAT[0].encode() in record.read_bytes()


def read_runs(folders: list[Path]) -> Iterator[dict[str, Any]]:
    runs = [_open(folder) for folder in folders]
    for run, label in zip(runs, _labels(runs), strict=True):
        names = {"agent": label, "game": run.facts["environment"], "run": run.facts["seed"]}
        names |= {"source": "run", "path": str(run.folder)}
        protocols = {metric: _protocol(run.facts, metric) for metric in (TRAINING, EVALUATION)}
        for point in _points(run.folder / "metrics.jsonl"):
            yield names | point | {"protocol": protocols[point["metric"]]}


def _open(folder: Path) -> _Run:
    try:
        facts = files.read_versioned(folder / "run.json", *files.RUN_FORMAT)
        if not facts.keys() >= {"agent", "environment", "seed", "protocol"}:
            raise ValueError
        return _Run(folder, facts, OperativeConfig(**facts["config"]))
    except (files.DamagedFileError, KeyError, TypeError, ValueError):
        raise DopaError(
            f"{folder / 'run.json'} is missing or damaged. Restore it, or leave that run out."
        ) from None


def _points(path: Path) -> Iterator[dict[str, Any]]:
    lines = files.json_lines(path.read_bytes()) if path.exists() else []
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line)
            place = {name: int(record[name]) for name in ("iteration", "env_steps")}
            metrics = [metric for metric in (TRAINING, EVALUATION) if record[metric] is not None]
            yield from (place | {"metric": m, "value": float(record[m])} for m in metrics)
        except (KeyError, TypeError, ValueError):
            raise DopaError(f"Line {number} of {path} is damaged. Mend or remove it.") from None


def _protocol(facts: dict[str, Any], metric: str) -> str:
    protocol = facts["protocol"] | (facts["evaluation_protocol"] if metric == EVALUATION else {})
    for budget in "training_steps", "evaluation_steps", "evaluation_episodes":
        protocol.pop(budget, None)
    if limit := protocol.pop("max_steps_per_episode", None):
        protocol["max_episode_steps"] = min(limit, protocol.get("max_episode_steps", limit))
    if metric == TRAINING and facts.get("curriculum"):  # its episodes are not the environment's own
        protocol["curriculum"] = facts["curriculum"]
    if version := re.search(r"-(v\d+)$", facts["environment"]):
        protocol["version"] = version[1]
    return describe_protocol(protocol)


def _labels(runs: list[_Run]) -> list[str]:
    """The agent's name, with the settings in which its runs on any one game differ."""
    varied: dict[str, set[str]] = collections.defaultdict(set)
    first_of_kind: dict[tuple[str, str], _Run] = {}
    for run in runs:
        changes = run.config.changes_since(first_of_kind.setdefault(run.kind, run).config)
        varied[run.kind[0]] |= {
            name
            for name in changes
            if not (may_change_on_resume(name) or name.endswith(_NOT_A_VARIANT))
        }
    labels: dict[tuple[str, ...], str] = {}
    keys = [(run.kind[0], *_settings(run, sorted(varied[run.kind[0]]))) for run in runs]
    for agent, *settings in dict.fromkeys(keys):
        shown = settings[:_MOST_SETTINGS_IN_A_LABEL]
        if shown != settings:
            shown.append(f"... variant {1 + sum(key[0] == agent for key in labels)}")
        labels[agent, *settings] = f"{agent} ({', '.join(shown)})" if shown else agent
    return [labels[key] for key in keys]


def _settings(run: _Run, names: list[str]) -> Iterator[str]:
    parameters = [name.rpartition(".")[2] for name in names]
    for name, parameter in zip(names, parameters, strict=True):
        if (text := run.config.value_of(name)) is not None:
            yield f"{parameter if parameters.count(parameter) == 1 else name}={text}"
