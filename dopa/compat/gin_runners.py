"""Translating the settings of Dopamine's runners and environments."""

import re

import gymnasium

from dopa.compat.gin_settings import Settings, bare_name
from dopa.config.parameters import Count
from dopa.config.statements import Reference
from dopa.envs.gym import is_usable

_ATARI, _GYM = "create_atari_environment", "create_gym_environment"


def translate_runner(settings: Settings, is_continuous: bool, agent: str) -> bool:
    """`agent` is the agent's class in dopa. Returns whether the environment is an Atari game."""
    factory = "create_continuous_runner" if is_continuous else "create_runner"
    schedule = settings.choose(
        factory, "schedule", ["continuous_train_and_eval", "continuous_train"]
    )
    family = "Continuous" if is_continuous else ""
    runner, other = f"{family}Runner", f"{family}TrainRunner"
    if schedule == "continuous_train":
        runner, other = other, runner
        settings.put("Runner", settings.lines(factory, "schedule"), evaluation_steps=0)
    else:
        settings.copy(runner, "Runner", "evaluation_steps")
    settings.copy(runner, "Runner", "num_iterations training_steps clip_rewards")
    limit = settings.get(runner, "max_steps_per_episode", Count | None)
    limit_lines = settings.lines(runner, "max_steps_per_episode")
    settings.put("Runner", limit_lines, max_steps_per_episode=limit)

    creator = settings.get(runner, "create_environment_fn")
    if creator is None and (_ATARI, "game_name") not in settings.bound:
        runner = other  # the schedule alone was changed
        creator = settings.get(runner, "create_environment_fn")
    lines = settings.lines(runner, "create_environment_fn")
    name = bare_name(creator) or (_GYM if is_continuous else _ATARI)
    if name not in (_ATARI, _GYM):
        settings.put("Runner", lines, create_environment_fn=creator)
        return False
    settings.put("Runner", lines, create_environment_fn=Reference(f"dopa.{name}"))
    if limit:  # Dopamine's limit replaces the environment's own
        settings.put(name, limit_lines, max_episode_steps=limit)
    if name == _ATARI:
        _atari(settings)
    else:
        _gym(settings, agent if agent in ("PPOAgent", "SACAgent") else "DQNAgent")
    return name == _ATARI


def _atari(settings: Settings) -> None:
    settings.copy(_ATARI, _ATARI, "game_name sticky_actions")
    if not settings.get(_ATARI, "use_ppo_preprocessing"):
        settings.copy("AtariPreprocessing", _ATARI, "terminal_on_life_loss frame_skip screen_size")
        return
    lines = settings.lines(_ATARI, "use_ppo_preprocessing")
    settings.put(_ATARI, lines, terminal_on_life_loss=True, max_noops=30)
    settings.put("Runner", lines, clip_rewards=True)
    settings.differences.append(
        "use_ppo_preprocessing: dopa presses no FIRE on reset, and scores whole games by their "
        "unclipped rewards."
    )


def _gym(settings: Settings, agent: str) -> None:
    name, version = settings.get(_GYM, "environment_name", str), settings.get(_GYM, "version", str)
    if name and not re.search(r"-v\d+$", name):
        name = _surviving_version(settings, name, version)
    settings.put(_GYM, settings.lines(_GYM, "environment_name version"), environment_name=name)
    if not settings.get(_GYM, "use_legacy_gym"):
        return  # only then does Dopamine read use_ppo_preprocessing
    settings.differences.append("use_legacy_gym: dopa uses gymnasium.")
    if settings.get(_GYM, "use_ppo_preprocessing"):
        lines = settings.lines(_GYM, "use_ppo_preprocessing")
        settings.put(agent, lines, normalize_observations=True)
        settings.put("Runner", lines, reward_transforms=[Reference("dopa.NormalizeRewards")])
        settings.differences.append("use_ppo_preprocessing: scores are sums of the raw rewards.")


def _surviving_version(settings: Settings, name: str, version: str) -> str:
    wanted = f"{name}-{version}"
    alive = [
        spec.version
        for spec in gymnasium.registry.values()
        if spec.id.startswith(f"{name}-v") and spec.version is not None and is_usable(spec)
    ]
    number = re.fullmatch(r"v(\d+)", version)
    later = [each for each in alive if number and each >= int(number[1])]
    if not later or (nearest := f"{name}-v{min(later)}") == wanted:
        return wanted
    settings.differences.append(f"gymnasium has retired {wanted}, so this run uses {nearest}.")
    return nearest
