"""Records a demonstration: episodes of a trained policy, or of you at the keyboard."""

import argparse
import contextlib
from pathlib import Path
from typing import Any

import dopa
from dopa.command import add_allow_imports_flag, add_gin_flags, create_parser, run_command
from dopa.errors import DopaError


def main() -> None:
    parser = create_parser("record", __doc__)
    parser.add_argument(
        "--output", required=True, metavar="FILE", help="a new .npz file, or minari:ID"
    )
    who = parser.add_mutually_exclusive_group(required=True)
    who.add_argument(
        "--checkpoint",
        metavar="PATH",
        help="the policy that plays; in its own environment, unless gin names one",
    )
    who.add_argument("--keyboard", action="store_true", help="you play, in a window")
    who.add_argument(
        "--dataset", metavar="PATH", help="nobody plays: this is copied to --output=minari:ID"
    )
    add_gin_flags(parser)
    parser.add_argument("--episodes", type=int, default=1, help="how many to play (default 1)")
    parser.add_argument("--seed", type=int, default=0, help="fixes the episodes (default 0)")
    parser.add_argument("--max_steps", type=int, help="cuts each episode short after this many")
    parser.add_argument(
        "--keys",
        nargs="+",
        default=[],
        metavar="KEY=ACTION",
        help="such as left=0 left+space=5 none=2; by default arrows and space, or digits",
    )
    add_allow_imports_flag(parser)
    flags = parser.parse_args()
    if flags.keys and not flags.keyboard:
        parser.error("--keys goes with --keyboard.")
    if flags.dataset:
        from dopa.datasets.dataset import copy_to_minari  # too slow to import for --help

        copy_to_minari([flags.dataset], flags.output)
        return print(f"Saved in {flags.output}")
    policy = None
    if not flags.keyboard:
        policy = dopa.load_policy(flags.checkpoint, allow_imports=flags.allow_imports)
    with contextlib.closing(_create_environment(flags, policy)) as env:
        player = policy or _keyboard(env, flags.keys)
        with contextlib.suppress(KeyboardInterrupt):
            dopa.record_episodes(
                flags.output,
                env,
                player,
                episodes=flags.episodes,
                seed=flags.seed,
                max_steps=flags.max_steps,
            )
    _report(flags.output)


def _create_environment(flags: argparse.Namespace, policy: Any) -> Any:
    from dopa.trainers.jax_shells import as_gym_environment  # too slow to import for --help
    from dopa.trainers.settings import RunnerSettings

    if policy and not (flags.gin_files or flags.gin_bindings):
        return policy.create_environment()
    dopa.configure(flags.gin_files, flags.gin_bindings)
    create = RunnerSettings().create_environment_fn
    if create is None:
        raise DopaError(
            "Runner.create_environment_fn is not bound. Give the --gin_files of the run that will "
            "learn from the demonstration."
        )
    env = as_gym_environment(create())
    if policy and env.action_space != policy.spec.action_space:
        raise DopaError(
            f"The policy acts in {policy.spec.action_space}, but this environment in "
            f"{env.action_space}. Use the environment that it was trained on."
        )
    return env


def _keyboard(env: Any, keys: list[str]) -> Any:
    from dopa.imitation.keyboard import Keyboard

    keyboard = Keyboard(env, keys)
    print(keyboard.explain(), flush=True)
    return keyboard


def _report(name: str) -> None:
    from dopa.datasets import dataset, minari_datasets

    is_for_minari = name.startswith(minari_datasets.PREFIX)
    path = minari_datasets.folder_of(name) if is_for_minari else Path(name).expanduser()
    if not path.exists():
        raise DopaError("The recording stopped before its first step, so nothing was saved.")
    for number, episode in enumerate(dataset.read_source(dataset.open_source(name))):
        print(f"Episode {number}: return {episode.rewards.sum():g} in {len(episode.rewards)} steps")
    print(f"Saved in {path}")


if __name__ == "__main__":
    run_command(main)
