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
_OF_THE_ENVIRONMENT = "Runner.create_environment_fn", "Runner.max_steps_per_episode"
_CREATOR = "create_environment_fn"
_CREATORS = [f"create_{kind}_environment" for kind in ("atari", "gym", "pixel", "two_player")]
_MOST_SETTINGS_IN_A_LABEL = 3


@dataclasses.dataclass
class Run:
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


def differing_settings(runs: list[Run]) -> list[str]:
    changed = {name for run in runs for name in run.config.changes_since(runs[0].config)}
    return sorted(changed - {"Runner.seed"})


def read_runs(runs: list[Run], settings: list[str], log: str) -> Iterator[dict[str, Any]]:
    for run, agent, game in zip(runs, _labels(runs, False), _labels(runs, True), strict=True):
        names = {"agent": agent, "game": game, "run": run.facts["seed"]}
        names |= {name: run.config.plain_value(name) for name in settings}
        names |= {"source": "run", "path": str(run.folder)}
        protocols = {metric: _protocol(run.facts, metric) for metric in (TRAINING, EVALUATION)}
        for point in _points(run.folder / log):
            phase = EVALUATION if point["metric"].startswith("eval_") else TRAINING
            yield names | point | {"protocol": protocols[phase]}


def open_run(folder: Path) -> Run:
    try:
        facts = files.read_versioned(folder / "run.json", *files.RUN_FORMAT)
        if not facts.keys() >= {"agent", "environment", "seed", "protocol"}:
            raise ValueError
        return Run(folder, facts, OperativeConfig(**facts["config"]))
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
            others = (x for x in record if x not in place and isinstance(record[x], int | float))
            returns = [TRAINING, EVALUATION] if path.name == "metrics.jsonl" else [TRAINING]
            metrics = {x for x in returns if record[x] is not None}.union(others)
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


def _labels(runs: list[Run], of_environment: bool) -> list[str]:
    """The environment's or the agent's name, with its settings that vary for one agent and game."""
    names = [run.kind[of_environment] for run in runs]
    varied: dict[str, set[str]] = collections.defaultdict(set)
    first_of_kind: dict[tuple[str, str], Run] = {}
    for name, run in zip(names, runs, strict=True):
        first = first_of_kind.setdefault(run.kind, run)
        owners = {*_CREATORS, *_owners_in(run, _CREATOR), *_owners_in(first, _CREATOR)}
        watchers = _owners_in(run, "callbacks") | _owners_in(first, "callbacks")
        varied[name] |= {
            setting
            for setting in run.config.changes_since(first.config)
            if not (may_change_on_resume(setting) or setting.endswith(_NOT_A_VARIANT))
            and _owner(setting) not in watchers
            and (setting in _OF_THE_ENVIRONMENT or _owner(setting) in owners) == of_environment
        }
    labels: dict[tuple[str, ...], str] = {}
    keys = [(x, *_settings(run, sorted(varied[x]))) for x, run in zip(names, runs, strict=True)]
    for name, *settings in dict.fromkeys(keys):
        shown = settings[:_MOST_SETTINGS_IN_A_LABEL]
        if shown != settings:
            shown.append(f"... variant {1 + sum(key[0] == name for key in labels)}")
        labels[name, *settings] = f"{name} ({', '.join(shown)})" if shown else name
    return [labels[key] for key in keys]


def _owners_in(run: Run, parameter: str) -> set[str]:
    """All that this setting of the Runner's refers to, and that their settings do in turn."""
    owners, bound = set[str](), run.config.bound
    texts = [bound.get(f"dopa.Runner.{parameter}", "")]
    while new := {x for text in texts for x in re.findall(r"@(?:[\w.]+[/.])*(\w+)", text)} - owners:
        owners |= new
        texts = [text for setting, text in bound.items() if _owner(setting) in owners]
    return owners


def _owner(setting: str) -> str:
    return re.split(r"[/.]", setting)[-2]


def _settings(run: Run, names: list[str]) -> Iterator[str]:
    parameters = [name.rpartition(".")[2] for name in names]
    for name, parameter in zip(names, parameters, strict=True):
        if (text := run.config.value_of(name)) is not None:
            yield f"{parameter if parameters.count(parameter) == 1 else name}={text}"
