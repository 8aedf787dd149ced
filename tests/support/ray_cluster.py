"""A real Ray cluster on loopback, in a process of its own, and the runs that tests watch on it."""

import contextlib
import json
import os
import queue
import secrets
import subprocess
import sys
import tempfile
import threading
import time

import psutil

from dopa.distributed.cluster import private_variables
from tests.support.runs import environment


class Cluster:
    """Each of `cpus` is a node that claims `gpus`. They know nothing of the tests' folders."""

    def __init__(self, server, *cpus, gpus=0):
        self._scratch = tempfile.TemporaryDirectory()  # short, for the names of its sockets
        self.variables = {"RAY_AUTH_TOKEN": secrets.token_hex(), "RAY_TMPDIR": self._scratch.name}
        variables = os.environ | private_variables() | self.variables
        variables |= {"RAY_USAGE_STATS_REPORT_URL": server.address, "PYTHONPATH": ""}
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                __file__.replace("ray_cluster", "ray_nodes"),
                *map(str, [gpus, *cpus]),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=self._scratch.name,
            env=variables,
        )
        self.address, *self.nodes = json.loads(self._process.stdout.readline())

    def lose_last_node(self):
        """Kills all of its processes at once."""
        print(file=self._process.stdin, flush=True)
        assert self._process.stdout.readline()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.communicate()
        self._scratch.cleanup()


class Watched:
    """A command whose output is read as it comes."""

    def __init__(self, command, cwd=None, **variables):
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=cwd,
            env=environment(**variables),
        )
        self.output, self._lines = "", queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def wait_for(self, *texts):
        """Reads on until each has come, in any order."""
        start, deadline = len(self.output), time.monotonic() + 240
        while not all(text in self.output[start:] for text in texts):
            try:
                line = self._lines.get(timeout=240)
            except queue.Empty:
                line = None
            assert line and time.monotonic() < deadline, f"{texts} never came:\n{self.output}"
            self.output += line

    def finish(self):
        status = self.process.wait(240)
        self.output += "".join(iter(self._lines.get, None))
        return status

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(None)


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
