"""How an agent lets `Runner.num_devices` share its updates."""

import jax

from dopa.types import Tree

AXIS = "batch"


def split_batch(batch: Tree) -> Tree:
    """Spreads the first axis over the run's devices. XLA then sums the gradients across them."""
    if AXIS not in jax.sharding.get_abstract_mesh().axis_names:
        return batch
    return jax.lax.with_sharding_constraint(batch, jax.sharding.PartitionSpec(AXIS))
