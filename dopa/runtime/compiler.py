"""Where and how a run's functions are compiled."""

import contextlib
import ctypes
import enum
import functools
import platform
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dopa.runtime import compilation_cache, lapack, platforms, sharding
from dopa.runtime.precision import ComputeDtype, computing_in
from dopa.types import Tree

# Kernels that other runs chose by their speed need not be deterministic, so none is looked up.
_DETERMINISTIC = {"xla_gpu_deterministic_ops": True, "xla_gpu_per_fusion_autotune_cache_dir": ""}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's names
_LIBRARY = "xla_cpu_experimental_ynn_fusion_type"
_PRODUCTS_AND_SUMS = (_LIBRARY, "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE")
_WIDE_VECTORS = ("xla_cpu_prefer_vector_width", 512)
_IN_ORDER = ((_LIBRARY, ""), ("xla_cpu_scheduler_type", "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"))


class Threads(enum.Enum):
    """XLA's options on the CPU. Waking another thread takes longer than a small operation does."""

    # Leaves out YNNPACK's convolutions, which take two to five times as long as Eigen's.
    FREELY = (_PRODUCTS_AND_SUMS, _WIDE_VECTORS)
    # As that, but each operation on single elements stays in one thread.
    FOR_PRODUCTS = (*FREELY, ("xla_disable_hlo_passes", "cpu-parallel-task-assigner"))
    WITHIN_OPERATIONS = (*_IN_ORDER, _WIDE_VECTORS)
    # Without Eigen's threads, XLA writes its own code for small matrix products. With wide vectors,
    # LLVM would compile some, such as 16 x 16 by 16 x 28, until the memory ran out.
    NEVER = (*_IN_ORDER, ("xla_cpu_multi_thread_eigen", False))


class Compiler:
    """Every device holds all of the state; agents split their batches among them."""

    def __init__(
        self, devices: Sequence[Any], dtype: ComputeDtype = "float32", deterministic: bool = False
    ) -> None:
        self.devices, self._dtype = devices, dtype
        self.is_accelerator = platforms.is_accelerator(devices[0])
        self._options = _DETERMINISTIC if deterministic and self.is_accelerator else {}
        self._mesh = jax.sharding.Mesh(devices, sharding.AXIS) if len(devices) > 1 else None
        self.batch_splits = sharding.BatchSplits()
        self._sharding: Any = jax.sharding.make_single_device_sharding(devices[0])
        if self._mesh:
            self._sharding = jax.sharding.NamedSharding(self._mesh, jax.sharding.PartitionSpec())

    def jit(
        self, function: Callable[..., Any], threads: Threads = Threads.FREELY, **settings: Any
    ) -> Any:
        @functools.wraps(function)
        def traced(*arguments: Any) -> Any:
            with self.tracing():
                if self.devices[0].platform == "cpu" and not jax.config.values["jax_disable_jit"]:
                    return lapack.call_unbatched(function, *arguments)
                return function(*arguments)

        options = self._options | _cpu_options(self.devices[0], threads)
        return jax.jit(
            traced,
            in_shardings=self._sharding,
            out_shardings=self._sharding,
            compiler_options=options or None,
            **settings,
        )

    def put(self, tree: Tree) -> Tree:
        """NumPy's memory is copied: JAX might use it as it is, and could then not update it."""
        copies = jax.tree.map(lambda x: jnp.array(x) if isinstance(x, np.ndarray) else x, tree)
        return jax.device_put(copies, self._sharding)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        with contextlib.ExitStack() as contexts:
            contexts.enter_context(computing_in(self._dtype))
            contexts.enter_context(platforms.for_accelerator(self.is_accelerator))
            if self._mesh:
                contexts.enter_context(jax.sharding.use_abstract_mesh(self._mesh.abstract_mesh))
                contexts.enter_context(sharding.batch_splits(self.batch_splits))
            yield


@functools.cache
def tune_process() -> None:
    """Settings that hold for the whole process. None of them changes a result."""
    compilation_cache.prepare()
    # Every timestep waits for its action, so handing the work to another thread only adds a delay.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if platform.libc_ver()[0] == "glibc":
        # XLA allocates an update's scratch space anew each time. Keep it, not fault it in again.
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, 2**30) or mallopt(_M_MMAP_THRESHOLD, 2**25):  # older: less
            mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@functools.cache
def _cpu_options(device: Any, threads: Threads) -> dict[str, Any]:
    """Another version of XLA may not know them. They affect speed and rounding only."""
    if device.platform != "cpu":
        return {}
    options, cpu = dict(threads.value), jax.sharding.make_single_device_sharding(device)
    try:
        jax.jit(lambda: None, out_shardings=cpu).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError as error:
        warnings.warn(f"This JAX runs dopa more slowly on the CPU: {error}", stacklevel=1)
        return {}
    return options
