"""The mathematics of learning a distribution of returns."""

import jax
import jax.numpy as jnp
import numpy as np

from dopa.rl.losses import huber
from dopa.types import Array


def project_onto_support(atoms: Array, probabilities: Array, support: Array) -> Array:
    """Bellemare et al. (2017), equation 7, for [batch, n] onto an evenly spaced support.

    Each atom shares its probability between its two neighbours, in proportion to nearness.
    """
    last = len(support) - 1
    position = jnp.clip((atoms - support[0]) / (support[-1] - support[0]) * last, 0, last)

    def every_pair() -> Array:
        nearness = jnp.maximum(1 - jnp.abs(position[:, None, :] - jnp.arange(last + 1)[:, None]), 0)
        return (nearness * probabilities[:, None, :]).sum(-1)

    def scattered() -> Array:
        """Far less work, but a GPU would add the shares in no fixed order."""
        below = jnp.minimum(position.astype(jnp.int32), last - 1)
        rows, upper = jnp.arange(len(position))[:, None], probabilities * (position - below)
        blank = jnp.zeros((len(position), last + 1), upper.dtype)
        return blank.at[rows, below].add(probabilities - upper).at[rows, below + 1].add(upper)

    return jax.lax.platform_dependent(cpu=scattered, default=every_pair)


def quantile_midpoints(count: int) -> np.ndarray:
    """The fractions at which that many equally likely atoms best stand for a distribution."""
    return (np.arange(count, dtype=np.float32) + 0.5) / count


def quantile_huber_loss(*, quantiles: Array, taus: Array, targets: Array, kappa: float) -> Array:
    """Dabney et al. (2018a), equation 10: summed over quantiles, and averaged over targets.

    At kappa 0 it is, as in the paper, the plain quantile loss.
    """
    errors = targets[:, None, :] - quantiles[:, :, None]
    sizes = huber(errors, kappa) if kappa > 0 else jnp.abs(errors)
    return (jnp.abs(taus[..., None] - (errors < 0)) * sizes).mean(2).sum(1)
