"""How an agent lets `Runner.num_devices` share its updates."""

import jax

from dopa.types import Tree

AXIS = "batch"


class BatchSplits:
    """An agent declares that it can use several devices by calling `split_batch`."""

    is_declared = False


# The Compiler sets it while it traces for several devices. JAX's caches take it into account.
batch_splits = jax.make_user_context(None)


def split_batch(batch: Tree) -> Tree:
    """Spreads the first axis over the run's devices. XLA then sums the gradients across them."""
    if batch_splits.value is None:
        return batch
    batch_splits.value.is_declared = True
    return jax.lax.with_sharding_constraint(batch, jax.sharding.PartitionSpec(AXIS))
