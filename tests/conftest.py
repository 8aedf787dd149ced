import gc
import os
import uuid

import gin
import jax
import pytest

from dopa.diagnosis.sight import SHARING_THE_CARD
from tests.support.server import Server

if jax.__version_info__ < (0, 11):  # halves the time to compile; later versions refuse the flags
    flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", flags)
if "cuda" in os.environ.get("JAX_PLATFORMS", ""):  # the tests expect float32, and equal reruns
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_deterministic_ops=true"
    os.environ |= SHARING_THE_CARD | {"JAX_DEFAULT_MATMUL_PRECISION": "highest"}
    jax.config.update("jax_default_matmul_precision", "highest")
jax.config.update("jax_num_cpu_devices", 4)  # they stand in for GPUs
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
jax.config.update("jax_cpu_enable_async_dispatch", False)  # as in a run of its own
os.environ |= {  # no client may report anywhere
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "WANDB_ERROR_REPORTING": "false",
}
gc.set_threshold(100_000)  # tracing makes objects by the million


@pytest.fixture(scope="session", autouse=True)
def quick_compilation(tmp_path_factory):
    """Compiling is most of the tests' time, and many of them compile the same programs."""
    folder = tmp_path_factory.getbasetemp()
    folder = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "compiled"
    settings = {
        "jax_compilation_cache_dir": str(folder),
        "jax_disable_most_optimizations": True,
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_traceback_in_locations_limit": 0,
    }
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(scope="session", autouse=True)
def _server():
    """Every download of every test and its processes goes here, never to a real host."""
    with Server() as server:
        os.environ |= {"DOPA_MIRROR": server.address, "no_proxy": "127.0.0.1"}
        os.environ.pop("DOPA_BASELINES_DIR", None)
        yield server


@pytest.fixture(autouse=True)
def server(_server, tmp_path_factory, monkeypatch):
    _server.reset()
    monkeypatch.setenv("DOPA_CACHE_DIR", str(tmp_path_factory.getbasetemp() / uuid.uuid4().hex))
    return _server


@pytest.fixture(autouse=True)
def empty_gin_config():
    gin.clear_config()
