"""The mathematics, as pure functions. Names carry their time index: `reward_t`, `value_tm1`."""

from dopa.rl.distributional import project_onto_support, quantile_huber_loss, quantile_midpoints
from dopa.rl.distributions import (
    Categorical,
    Gaussian,
    decaying_epsilon,
    epsilon_greedy,
    greedy,
    sample_squashed,
    select,
)
from dopa.rl.losses import clipped_surrogate, huber
from dopa.rl.returns import (
    generalized_advantages,
    n_step_return,
    signed_hyperbolic,
    signed_parabolic,
    vtrace,
)
from dopa.rl.statistics import Moments, masked_mean

__all__ = [
    "Categorical",
    "Gaussian",
    "Moments",
    "clipped_surrogate",
    "decaying_epsilon",
    "epsilon_greedy",
    "generalized_advantages",
    "greedy",
    "huber",
    "masked_mean",
    "n_step_return",
    "project_onto_support",
    "quantile_huber_loss",
    "quantile_midpoints",
    "sample_squashed",
    "select",
    "signed_hyperbolic",
    "signed_parabolic",
    "vtrace",
]
