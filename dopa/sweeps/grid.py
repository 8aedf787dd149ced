"""From a sweep's flags to its runs, each checked before any starts."""

import dataclasses
import itertools
import re
from typing import NamedTuple

import dopa
from dopa import files, registry
from dopa.config import names, statements
from dopa.config.bindings import Bindings, import_named_module
from dopa.config.parameters import check
from dopa.envs.atari_names import find_rom
from dopa.errors import DopaError
from dopa.remote import Location
from dopa.sweeps.groups import find_families
from dopa.sweeps.job import Job
from dopa.trainers.creation import CREATOR
from dopa.trainers.settings import RunnerSettings

_GAME_SETTINGS = {
    "dopa.create_atari_environment": "game_name",
    "dopa.create_gym_environment": "environment_name",
    "dopa.create_two_player_environment": "game",
}


class Choice(NamedTuple):
    folder: str
    binding: str


def plan(
    base_dir: Location,
    gin_files: list[str],
    gin_bindings: list[str],
    grid: list[list[str]],
    games: list[str],
    seeds: list[int],
) -> list[Job]:
    """Seeds vary last, so that a sweep cut short has tried everything once."""
    shared = statements.read(gin_files, gin_bindings)
    axes = [_axis(*each) for each in grid]
    if games:
        axes.append(_game_axis(shared, games))
    if seeds:
        axes.append([Choice(f"seed_{seed}", f"Runner.seed = {seed}") for seed in seeds])
    _check_distinct(axes)
    combinations = list(itertools.product(*axes))
    if seeds:
        combinations.sort(key=lambda choices: axes[-1].index(choices[-1]))
    jobs, bound = [], []
    for choices in combinations:
        name = "/".join(choice.folder for choice in choices)
        with statements.at(name):
            config = shared + statements.read([], [choice.binding for choice in choices])
            device = check_config(config).device
        jobs.append(Job(name, base_dir / name, config, device))
        bound.append(Bindings.copy_of_global())
    pairs = zip(jobs, find_families(bound), strict=True)
    return [dataclasses.replace(job, family=family) for job, family in pairs]


def check_config(config: list[statements.Statement]) -> RunnerSettings:
    registry.install(config)
    dopa.Runner(".")  # which writes nothing until it runs
    _import_environment_modules(config)
    _check_numbers(Bindings.copy_of_global())
    return RunnerSettings()


def _check_numbers(bindings: Bindings) -> None:
    """Those of dopa's agents and networks, which are created only in the runs."""
    for key in bindings:
        if key.selector.startswith("dopa.") and isinstance(value := bindings.get(key), int | float):
            owner = names.find(key.selector)
            if parameter := names.find_parameter(owner, key.parameter):
                check(f"{owner.name}.{key.parameter}", value, parameter.annotation)


def _axis(setting: str, *values: str) -> list[Choice]:
    if not (values and re.fullmatch(r"[\w./]+", setting)):
        raise DopaError(
            f"--grid {setting} needs a setting and then its values, with spaces between them: "
            "--grid DQNAgent.gamma 0.9 0.99"
        )
    return [Choice(_folder(f"{setting}={value}"), f"{setting} = {value}") for value in values]


def _game_axis(shared: list[statements.Statement], games: list[str]) -> list[Choice]:
    registry.install(shared)
    bindings = Bindings.copy_of_global()
    creator = bindings.get(CREATOR) if CREATOR in bindings else None
    selector = getattr(getattr(creator, "configurable", None), "selector", "")
    if selector not in _GAME_SETTINGS:
        raise DopaError(
            "--games needs one of dopa's own creators as Runner.create_environment_fn. Vary "
            "your creator's setting with --grid."
        )
    for game in games if _GAME_SETTINGS[selector] == "game_name" else ():
        find_rom(game)
    setting = f"{selector}.{_GAME_SETTINGS[selector]}"
    return [Choice(_folder(game), f"{setting} = {game!r}") for game in games]


def _folder(text: str) -> str:
    """Text that is no safe name everywhere gets a checksum, so that it stays distinct."""
    safe = re.sub(r"[^A-Za-z0-9_.=,+@-]+", "_", text)[:80].strip("._-")
    return text if safe == text and safe else f"{safe}_{files.checksum(text.encode())[:8]}"


def _check_distinct(axes: list[list[Choice]]) -> None:
    if not axes:
        raise DopaError("There is nothing to sweep over. Give --grid, --games or --seeds.")
    settings = [axis[0].binding.partition(" = ")[0].removeprefix("dopa.") for axis in axes]
    for labels in settings, *([choice.folder.lower() for choice in axis] for axis in axes):
        if repeated := [label for label in labels if labels.count(label) > 1]:
            raise DopaError(f"The sweep has {repeated[0]} twice. Give it once.")


def _import_environment_modules(config: list[statements.Statement]) -> None:
    """Those in ids such as 'my_module:MyEnv-v0'. Only what is imported goes to other nodes."""
    for each in config:
        if isinstance(each, statements.Binding) and each.parameter == "environment_name":
            for module in re.findall(r"^([\w.]+):", str(each.value)):
                import_named_module(module)
