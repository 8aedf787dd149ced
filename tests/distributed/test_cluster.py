"""The Ray that dopa starts itself, and addresses that lead to none."""

import configparser
import ipaddress
import signal
import socket
import sys
import time

import psutil
import pytest

import dopa
from dopa.distributed import cluster
from tests.support.ray_cluster import Watched, is_alive, wait_until
from tests.support.runs import ROOT, execute, read_lines, small, toy, train, train_command
from tests.support.tiers import tiered


def is_local(address):
    host = ipaddress.ip_address(address.ip)
    return (getattr(host, "ipv4_mapped", None) or host).is_loopback


@pytest.mark.parametrize("ending", tiered(["SIGTERM", "SIGKILL"], quick=["SIGTERM"]))
def test_its_own_ray_keeps_to_loopback_and_leaves_nothing(tmp_path, ending):
    bindings = *small("impala"), "Runner.num_actors = 1", "Runner.num_iterations = 10_000"
    with Watched(train_command(tmp_path, *bindings)) as run:
        run.wait_for("Iteration 1")
        family = run.family()
        sockets = [
            (each.laddr, each.raddr)
            for process in [*family, psutil.Process(run.process.pid)]
            for each in process.net_connections()
        ]
        (dashboard,) = [each for each in family if "dashboard.py" in " ".join(each.cmdline())]
        assert "--disable-frontend" in dashboard.cmdline()
        assert dashboard.environ()["RAY_USAGE_STATS_ENABLED"] == "0"
        assert dashboard.environ()["HOME"].endswith("ray_home")
        run.process.send_signal(getattr(signal, ending))
        run.finish()
    assert len(sockets) > 10 and all(is_local(end) for ends in sockets for end in ends if end)
    wait_until(lambda: not any(map(is_alive, family)), seconds=20)
    assert "Warning" not in run.output
    if ending == "SIGTERM":
        assert "with a checkpoint written" in run.output
        lags = [record["policy_lag"] for record in read_lines(tmp_path / "metrics.jsonl")]
        assert 0 < max(lags) <= 2 * 9  # an actor and a batch of one rollout, of nine rows


@pytest.mark.parametrize("listener", tiered(["none", "silent"], quick=["none"]))
def test_an_address_without_a_cluster_fails_soon(tmp_path, listener):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listener == "silent":
            port.listen()
        address, started = f"127.0.0.1:{port.getsockname()[1]}", time.monotonic()
        with pytest.raises(dopa.DopaError, match=f"No Ray cluster at {address} .*ray start"):
            train(tmp_path, *small("impala"), "Runner.num_actors = 1", ray_address=address)
    assert time.monotonic() - started < 30
    assert not (tmp_path / "run.json").exists()


@pytest.mark.parametrize("address", ["", "127.0.0.1", "127.0.0.1:x", "ray://127.0.0.1:10001"])
def test_an_address_needs_a_host_and_a_port(address):
    with pytest.raises(dopa.DopaError, match="must be HOST:PORT"), cluster.connected(address):
        pass


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(dopa.DopaError, match="'ray' extra") as error, cluster.connected(None):
        pass
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    assert f'pip install "{setup["options.extras_require"]["ray"]}"' in error.value.message


SCRIPT = """
import flax.linen as nn, gin, gymnasium, dopa, sys
from tests.support.environments import Counter

@gin.configurable
class Mine(nn.Module):
    num_outputs: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.num_outputs)(x), nn.Dense(1)(x)[:, 0]

@gin.configurable
class Paying(Counter):
    def __init__(self, pay):
        super().__init__(reward=pay)

gymnasium.register("Paying-v0", Paying)
bindings = ["ImpalaAgent.network = @Mine", "PAY = 2", "Paying.pay = %PAY"]
dopa.configure("impala_cartpole.gin", bindings)
gin.bind_parameter("create_gym_environment.environment_name", "Paying-v0")
for folder in "first", "second":
    dopa.Runner(folder, num_actors=1, num_iterations=1, training_steps=500).run_experiment()

from ray._private.ray_constants import ENABLE_RAY_CLUSTER  # or it could join no other machine
assert ENABLE_RAY_CLUSTER == (sys.platform == "linux")
"""


@pytest.mark.exhaustive
def test_what_a_script_defines_reaches_the_actors_of_one_run_after_another(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    result = execute([sys.executable, "script.py"], tmp_path)
    assert result.returncode == 0, result.stdout
    assert dopa.read_experiment(tmp_path).value.tolist() == [6] * 4


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("fault", "after", "said"),
    [
        ("own error", 30, ["Actor 0 (process", "in step", "ZeroDivisionError: in the user's own"]),
        ("nan observation", 30, ["Error: Actor 0 (process", "In train environment 0"]),
        ("crash", 1, ["died 3 times in a row"]),
        ("hang", 100, ["Timeout", "Another takes its place", "Finished"]),
    ],
)
def test_a_faulty_environment_in_an_actor(tmp_path, fault, after, said):
    bindings = small("impala", toy("Faulty", fault=fault, after=after))
    bindings += ["Runner.num_actors = 1", "Runner.evaluation_steps = 0"]
    result = execute(train_command(tmp_path, *bindings, "Runner.worker_timeout_seconds = 1"))
    assert all(text in result.stdout for text in said), result.stdout
    assert result.returncode == (fault != "hang")
