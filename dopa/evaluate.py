"""Scores a trained policy on whole episodes, with the environment's own rewards."""

import dopa
from dopa.command import add_policy_flags, create_parser, run_command


def main() -> None:
    parser = create_parser("evaluate", __doc__)
    add_policy_flags(parser)
    parser.add_argument("--game", help="the Atari game, where the checkpoint does not say")
    parser.add_argument("--episodes", type=int, default=10, help="how many to play (default 10)")
    parser.add_argument("--seed", type=int, default=0, help="fixes the episodes (default 0)")
    parser.add_argument("--video", metavar="FILE", help="films the first episode, as .mp4 or .gif")
    flags = parser.parse_args()
    policy = dopa.load_policy(
        flags.checkpoint, game=flags.game, seed=flags.seed, allow_imports=flags.allow_imports
    )
    print(_summary(policy.evaluate(flags.episodes, video=flags.video)))
    if flags.video:
        print(f"The first episode is in {flags.video}")


def _summary(returns: list[float]) -> str:
    from dopa.analysis.statistics import mean_and_margin  # too slow to import for --help

    if len(returns) == 1:
        return f"Mean return {returns[0]:.2f} over 1 episode, too few for a confidence interval"
    mean, margin = mean_and_margin(returns)
    return (
        f"Mean return {mean:.2f} over {len(returns)} episodes (95% confidence interval "
        f"{mean - margin:.2f} to {mean + margin:.2f}; lowest {min(returns):.2f}, "
        f"highest {max(returns):.2f})"
    )


if __name__ == "__main__":
    run_command(main)
