"""From the flags of `dopa.tune` to Optuna's distributions, and from a sample to gin's lines."""

import re
from collections.abc import Iterator
from typing import Any

from optuna import distributions

from dopa.errors import DopaError

Space = dict[str, distributions.BaseDistribution]


def parse(flags: dict[str, list[list[str]]]) -> Space:
    """`flags` has each flag's uses, which are a setting and then its values."""
    space: Space = {}
    for kind, uses in flags.items():
        for setting, *values in uses:
            if not (values and re.fullmatch(r"[\w./]+", setting)):
                raise DopaError(
                    f"--{kind} {setting} needs a setting and then its values, with spaces between "
                    "them: --choice DQNAgent.update_horizon 1 3"
                )
            if setting in space:
                raise DopaError(f"The search has {setting} twice. Give it once.")
            if setting.removeprefix("dopa.") in ("Runner.seed", "Runner.num_seeds"):
                raise DopaError(f"{setting} is no setting to tune. Use --seeds_per_trial.")
            space[setting] = _distribution(kind, setting, values)
    if not space:
        raise DopaError(f"There is nothing to tune. Give one of --{', --'.join(flags)}.")
    return space


def as_lines(sample: dict[str, Any]) -> list[str]:
    return [f"{setting} = {value}" for setting, value in sample.items()]


def extremes(space: Space) -> Iterator[dict[str, Any]]:
    """Samples that between them hold every choice, both ends of each range, and its inside."""
    values = {setting: _extremes_of(each) for setting, each in space.items()}
    first = {setting: each[0] for setting, each in values.items()}
    return (first | {setting: value} for setting, each in values.items() for value in each)


def _extremes_of(distribution: Any) -> list[Any]:
    if isinstance(distribution, distributions.CategoricalDistribution):
        return list(distribution.choices)
    low, high = distribution.low, distribution.high
    is_whole = isinstance(distribution, distributions.IntDistribution)
    return [low, high] if is_whole else [low, high, low + (high - low) * 0.5**0.5]


def _distribution(kind: str, setting: str, values: list[str]) -> distributions.BaseDistribution:
    if kind == "choice":
        return distributions.CategoricalDistribution(list(dict.fromkeys(values)))
    try:
        low, high = map(float, values)
    except ValueError:
        low = high = 0.0
    least = 0 if kind == "log_uniform" else -float("inf")
    is_whole = low.is_integer() and high.is_integer()
    if not least < low < high < float("inf") or (kind == "integers" and not is_whole):
        what = {"log_uniform": "positive numbers", "integers": "whole numbers"}.get(kind, "numbers")
        raise DopaError(f"--{kind} {setting} needs two {what}, the lower first, not {values}.")
    if kind == "integers":
        return distributions.IntDistribution(int(low), int(high))
    return distributions.FloatDistribution(low, high, log=kind == "log_uniform")
