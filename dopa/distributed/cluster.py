"""Starting a Ray that stays on this machine, or joining a cluster.

Ray has no public way to forget a token, to keep to loopback once imported, or to try an address
briefly. So its version is bounded: check each `ray._` here against its source before raising that.
"""

import contextlib
import dataclasses
import functools
import importlib.util
import ipaddress
import logging
import os
import secrets
import signal
import site
import subprocess
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from dopa.distributed.host import ActorConfig
from dopa.downloads import cache_folder
from dopa.errors import DopaError, missing_extra
from dopa.machine.signals import SIGNALS_BEFORE_THE_END

_REQUIREMENT = "ray>=2.61,<2.62"  # as in setup.cfg
# Without this, Ray asks the route to a public DNS server for its address, and listens there.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_HOME = "USERPROFILE" if os.name == "nt" else "HOME"
_PROBE_SECONDS = 15
_PROBE = """
import socket, sys
socket.create_connection((sys.argv[2], int(sys.argv[3])), 5).close()
from ray._raylet import GcsClient
GcsClient(address=sys.argv[1]).internal_kv_get(b"probe", None)
"""
# When this process is killed, Ray's agents would stay for a minute, trying to report that.
_JANITOR = """
import contextlib, psutil, sys
processes = [each for each in psutil.process_iter() if str(each.pid) in sys.argv]
sys.stdin.read()
for each in processes:
    with contextlib.suppress(psutil.Error):
        each.kill()
"""


@dataclasses.dataclass(frozen=True)
class Cluster:
    ray: Any  # the module, which only a run that connects imports
    is_private: bool = False  # dopa started it, so nothing competes for its resources
    variables: Mapping[str, str] = dataclasses.field(default_factory=dict)  # for its workers

    @functools.cached_property
    def actor_config(self) -> Any:
        """A reference to it, in the object store."""
        return self.ray.put(ActorConfig.pack(self.variables))

    def live_nodes(self) -> list[str]:
        return sorted(node["NodeID"] for node in self.ray.nodes() if node["Alive"])


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[Cluster]:
    """Without an address, it takes the Ray that this process is already in, or starts one."""
    if importlib.util.find_spec("ray") is None:
        raise missing_extra("Running on Ray", "ray", _REQUIREMENT)
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        if address is not None:
            raise DopaError("This process has already joined a Ray. Leave the address out.")
        yield Cluster(ray)
        return
    with contextlib.ExitStack() as cleanup:
        with _own_sigterm_handler():
            cluster = _start(cleanup) if address is None else _join(address, cleanup)
        yield cluster


def private_variables() -> dict[str, str]:
    """For the processes of a Ray that must reach no other machine.

    Ray asks the clouds' metadata servers where it is, even with reporting off, unless its home
    folder holds this file.
    """
    home = cache_folder() / "ray_home"
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home / "ray_bootstrap_config.yaml").write_text("{}")
    except OSError as error:
        raise DopaError(f"Ray needs a folder to start in: {error}. Set DOPA_CACHE_DIR.") from None
    return _LOOPBACK | {
        "RAY_USAGE_STATS_ENABLED": "0",
        "PYTHONUSERBASE": site.getuserbase(),
        _HOME: str(home),
    }


def _start(cleanup: contextlib.ExitStack) -> Cluster:
    users_own, others = {_HOME: str(Path.home())}, psutil.Process().children(recursive=True)
    variables = private_variables() | {"RAY_AUTH_TOKEN": secrets.token_hex()}
    # In this order, or a first import would leave Ray on loopback for the rest of the process.
    with _ray_on_loopback(), _variables(variables), _signals_held(), warnings.catch_warnings():
        ray = _import_ray(cleanup)
        # JAX's threads do not survive a fork, but each of these starts another program at once.
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called")
        ray.init(
            address="local",
            _node_ip_address="127.0.0.1",
            include_dashboard=False,
            num_cpus=0,
            num_gpus=0,
            resources={"TPU": 0},  # looking for one asks a metadata server too
            logging_level=logging.ERROR,
        )
    started = set(psutil.Process().children(recursive=True)) - set(others)
    janitor = cleanup.enter_context(
        subprocess.Popen(
            [sys.executable, "-c", _JANITOR, *(str(each.pid) for each in started)],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
    )
    cleanup.callback(janitor.kill)
    return Cluster(ray, is_private=True, variables=users_own)


def _join(address: str, cleanup: contextlib.ExitStack) -> Cluster:
    host = _check_answers(address)
    with contextlib.ExitStack() as setting_up:
        if _is_loopback(host):
            setting_up.enter_context(_ray_on_loopback())
        ray = _import_ray(cleanup)
        try:
            ray.init(address=address, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            reason = " ".join(str(error.__cause__ or error).split())
            raise DopaError(
                f"Could not join the Ray cluster at {address}: {reason:.400}\nThis machine must be "
                f"one of its nodes, with the same Ray and Python: ray start --address={address}"
            ) from None
    return Cluster(ray)


def _import_ray(cleanup: contextlib.ExitStack) -> Any:
    ray = importlib.import_module("ray")
    tokens = ray._raylet.AuthenticationTokenLoader.instance()
    tokens.reset_cache()  # or it would keep the token of the last Ray that this process was in
    cleanup.callback(tokens.reset_cache)
    cleanup.callback(ray.shutdown)
    return ray


def _check_answers(address: str) -> str:
    """In another process, since Ray itself goes on trying for minutes. Returns the host."""
    host, port = None, None
    with contextlib.suppress(ValueError):
        host, port = (parts := urlsplit(f"//{address}")).hostname, parts.port
    if not (host and port) or "/" in address:
        raise DopaError(
            f"--ray_address must be HOST:PORT, as `ray start --head` prints it, not {address!r}."
        )
    command = [sys.executable, "-c", _PROBE, address, host, str(port)]
    try:
        probe = subprocess.run(command, capture_output=True, text=True, timeout=_PROBE_SECONDS)
        if probe.returncode == 0:
            return host
        reason = probe.stderr.strip().rpartition("\n")[2]
    except subprocess.TimeoutExpired:
        reason = f"no answer in {_PROBE_SECONDS} seconds"
    raise DopaError(
        f"No Ray cluster at {address} lets dopa in ({reason:.400}). Check the address and any "
        "firewall, or start one there: ray start --head"
    )


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


@contextlib.contextmanager
def _ray_on_loopback() -> Iterator[None]:
    from ray._private import ray_constants  # it reads the variable once, on import

    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


@contextlib.contextmanager
def _variables(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Ray's processes inherit that, and so are still there for the checkpoint after a hangup."""
    with contextlib.ExitStack() as restoring:
        if hasattr(signal, "pthread_sigmask"):
            before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS_BEFORE_THE_END)
            restoring.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


@contextlib.contextmanager
def _own_sigterm_handler() -> Iterator[None]:
    """`ray.init` replaces it."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.SIG_DFL if handler is None else handler)
