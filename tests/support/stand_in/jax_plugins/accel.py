"""A JAX plugin whose platform, `accel`, is a second CPU client. It stands in for a GPU.

With the folder above on PYTHONPATH, JAX_PLATFORMS=accel hides the CPU platform as `cuda` does, and
`accel,cpu` keeps it.
"""

from jax._src import xla_bridge


def initialize():
    xla_bridge.register_backend_factory("accel", xla_bridge.make_cpu_client, priority=500)
