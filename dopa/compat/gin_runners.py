"""Translating the settings of Dopamine's runners and environments."""

import re

import gymnasium

from dopa.compat.gin_settings import Settings, bare_name, is_users, lineage
from dopa.config.parameters import Count
from dopa.config.statements import Reference
from dopa.envs.gym import is_usable

_ATARI, _GYM = "create_atari_environment", "create_gym_environment"
_MINATAR = "create_minatar_env"
_MISSING = {
    "create_brax_environment": "Brax",
    "create_deepmind_control_environment": "DeepMind Control",
}


def translate_runner(settings: Settings, is_continuous: bool, theirs: str, ours: str) -> bool:
    """Takes the agent's class there and here. Returns whether the environment is an Atari game."""
    factory = "create_continuous_runner" if is_continuous else "create_runner"
    is_100k = "Atari100kRainbowAgent" in lineage(theirs)
    if theirs.startswith("Recycled"):
        factory = "create_runner_recycled"
        is_100k = settings.get(factory, "max_episode_eval", bool)
    schedule = settings.choose(
        factory, "schedule", ["continuous_train_and_eval", "continuous_train"]
    )
    family = "Continuous" if is_continuous else ""
    runner, other = f"{family}Runner", f"{family}TrainRunner"
    if schedule == "continuous_train":
        runner, other = other, runner
        settings.put("Runner", settings.lines(factory, "schedule"), evaluation_steps=0)
    elif is_100k:
        _atari_100k(settings)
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
    is_of_a_lab = name in (*_MISSING, _MINATAR) and not is_users(getattr(creator, "name", name))
    if is_of_a_lab and name in _MISSING:
        advice = f"{_MISSING[name]} is missing. Bind it to a function that creates a gymnasium Env."
        raise settings.refusal(runner, "create_environment_fn", advice)
    if is_of_a_lab:
        settings.put("Runner", lines, create_environment_fn=Reference(f"dopa.{_GYM}"))
        _minatar(settings)
        return False
    if name not in (_ATARI, _GYM):
        settings.put("Runner", lines, create_environment_fn=creator)
        return False
    settings.put("Runner", lines, create_environment_fn=Reference(f"dopa.{name}"))
    if limit:  # Dopamine's limit replaces the environment's own
        settings.put(name, limit_lines, max_episode_steps=limit)
    if name == _ATARI:
        _atari(settings)
    else:
        _gym(settings, ours if ours in ("PPOAgent", "SACAgent") else "DQNAgent")
    return name == _ATARI


def _atari_100k(settings: Settings) -> None:
    runner = "DataEfficientAtariRunner"
    settings.rename(runner, "num_eval_episodes", "Runner", "evaluation_episodes")
    settings.copy(runner, _ATARI, "max_noops")
    settings.differences.append(
        "An episode's no-ops are frames, as with Dopamine's --legacy_runner, and not steps."
    )


def _minatar(settings: Settings) -> None:
    settings.require(_MINATAR, "sticky_actions", False)  # which adds to MinAtar's own
    games = "asterix", "breakout", "freeway", "seaquest", "space_invaders"
    game = settings.choose(_MINATAR, "game_name", games).title().replace("_", "")
    settings.put(_GYM, settings.lines(_MINATAR, "game_name"), environment_name=f"MinAtar/{game}-v0")


def _atari(settings: Settings) -> None:
    settings.copy(_ATARI, _ATARI, "game_name sticky_actions")
    if settings.find(_ATARI, "continuous_action_threshold"):
        settings.copy(_ATARI, _ATARI, "continuous_action_threshold")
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
    if name and name.startswith("DM-") and f"{name}-{version}" not in gymnasium.registry:
        advice = "DeepMind Control is missing. Name an environment that gymnasium has."
        raise settings.refusal(_GYM, "environment_name", advice)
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
