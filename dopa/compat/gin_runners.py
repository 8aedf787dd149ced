"""Translating the settings of Dopamine's runners and environments."""

import re

import gymnasium

from dopa.compat.gin_settings import Settings, bare_name, is_users, lineage
from dopa.config.parameters import Count
from dopa.config.statements import Reference
from dopa.envs.gym import is_usable

_ATARI, _GYM = "create_atari_environment", "create_gym_environment"
_MINATAR = "create_minatar_env"
_BRAX, _CONTROL = "create_brax_environment", "create_deepmind_control_environment"
_CONTROL_TASKS = {"DM-HalfCheetah": ("cheetah", "run")}  # its lab names this, and no package has it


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
    if name == _GYM and settings.get(_GYM, "environment_name", str | None) in _CONTROL_TASKS:
        name = _CONTROL
    labs = {_BRAX: _brax, _CONTROL: _control_suite, _MINATAR: _minatar}
    if name in list(labs) and not is_users(getattr(creator, "name", name)):
        settings.put(
            "Runner", lines, create_environment_fn=Reference(f"dopa.{labs[name](settings)}")
        )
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


def translate_logging(settings: Settings, agent: str) -> None:
    """JSON Lines stand in for the pickles, and are always written."""
    if lines := settings.lines("CollectorDispatcher", "collectors"):
        names = settings.get("CollectorDispatcher", "collectors", tuple[str, ...])
        settings.put("Runner", lines, loggers=[x for x in ("console", "tensorboard") if x in names])
        for name in sorted(set(names) - {"console", "pickle", "tensorboard"}):
            settings.differences.append(
                f"Left out the collector {name!r}. Put a dopa.Logger in Runner.callbacks, such as "
                "@WandbLogger(), @MLflowLogger() or one of your own."
            )
    counts_steps = "PPOAgent" not in lineage(agent)  # that counts rollouts
    if counts_steps and (lines := settings.lines(agent, "summary_writing_frequency")):
        period = settings.get(agent, "summary_writing_frequency", Count)
        settings.put("Runner", lines, log_period=period)


def _atari_100k(settings: Settings) -> None:
    runner = "DataEfficientAtariRunner"
    settings.rename(runner, "num_eval_episodes", "Runner", "evaluation_episodes")
    settings.copy(runner, _ATARI, "max_noops")
    settings.differences.append(
        "An episode's no-ops are frames, as with Dopamine's --legacy_runner, and not steps."
    )


def _brax(settings: Settings) -> str:
    """This and the next two return dopa's creator."""
    settings.rename(_BRAX, "env_name", _BRAX, "environment_name")
    return _BRAX


def _control_suite(settings: Settings) -> str:
    domain, task = (settings.get(_CONTROL, name) for name in ("domain_name", "task_name"))
    lines = settings.lines(_CONTROL, "domain_name task_name")
    if not lines:
        lines = settings.lines(_GYM, "environment_name version")
        domain, task = _CONTROL_TASKS.get(settings.get(_GYM, "environment_name"), (None, None))
        settings.differences.append(f"The environment is DeepMind Control's {domain}-{task}.")
    settings.put(_GYM, lines, environment_name=f"dm_control/{domain}-{task}-v0")
    settings.copy("DeepmindControlPreprocessing", _GYM, "action_repeat")
    if not settings.get(_CONTROL, "use_image_observations"):
        return _GYM
    settings.put(_GYM, settings.lines(_CONTROL, "use_image_observations"), render_size=84)
    return "create_pixel_environment"


def _minatar(settings: Settings) -> str:
    settings.require(_MINATAR, "sticky_actions", False)  # which adds to MinAtar's own
    games = "asterix", "breakout", "freeway", "seaquest", "space_invaders"
    game = settings.choose(_MINATAR, "game_name", games).title().replace("_", "")
    settings.put(_GYM, settings.lines(_MINATAR, "game_name"), environment_name=f"MinAtar/{game}-v0")
    return _GYM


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
