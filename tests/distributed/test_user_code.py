"""The user's modules, in Ray's processes and in those that they spawn."""

import contextlib
import json
import subprocess
import sys

import pytest

import dopa
from dopa.distributed import user_code
from dopa.distributed.cluster import private_variables
from tests.support.ray_cluster import Cluster
from tests.support.runs import environment
from tests.support.tiers import tiered

PROBE = """
import concurrent.futures, json, multiprocessing, pathlib


def look():
    import beside, edited, removed.inner

    data = pathlib.Path(beside.__file__).with_name("level.txt").read_text()
    return [data, edited.VALUE, removed.inner.VALUE]


class Role:
    def look_twice(self):
        spawning = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(1, spawning) as child:
            return json.dumps([look(), child.submit(look).result()])
"""
SCRIPT = """
import contextlib, pathlib, pickle, shutil, sys

sys.path.append("code")
import beside, edited, probe, removed
from dopa.distributed import cluster, host, tasks

kind, address = sys.argv[1], sys.argv[2] or None
with contextlib.ExitStack() as cleanup:
    if kind == "the user's own":
        import ray

        ray.init(address=address)
        address = None
    joined = cleanup.enter_context(cluster.connected(address))
    config = joined.actor_config
    pathlib.Path("code/edited.py").write_text("VALUE = 'as edited later'")
    pathlib.Path("code/probe.py").unlink()
    shutil.rmtree("code/removed")
    actors = [joined.ray.remote(num_cpus=0)(host.Host).remote() for _ in range(2)]
    joined.ray.get([each.start.remote(config, pickle.dumps(probe.Role)) for each in actors])
    answers = joined.ray.get([each.call.remote("look_twice") for each in actors])
    calls = enumerate([probe.Role().look_twice])
    answers += dict(tasks.run(joined, calls, pathlib.Path.cwd(), (0, 0), at_once=1)).values()
pathlib.Path("answers").write_text("\\n".join(map(str, answers)))
"""
FILES = {
    "script.py": SCRIPT,
    "code/probe.py": PROBE,
    "code/beside.py": "",
    "code/level.txt": "data",
    "code/edited.py": "VALUE = 'as imported'",
    "code/removed/__init__.py": "",
    "code/removed/inner.py": "VALUE = 'not yet imported'",
}
KINDS = ["private", "joined", "the user's own"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", tiered(KINDS, quick=["the user's own"]))
def test_actors_tasks_and_their_children_import_the_code_as_the_run_saw_it(tmp_path, server, kind):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with contextlib.ExitStack() as cleanup:
        address, variables = "", {}
        if kind != "private":
            cluster = cleanup.enter_context(Cluster(server, 1))
            address, variables = cluster.address, cluster.variables
        if kind == "the user's own":
            variables |= private_variables()  # its `ray.init` must keep to loopback too
        command = [sys.executable, "script.py", kind, address]
        subprocess.run(command, cwd=tmp_path, env=environment(**variables), timeout=240, check=True)
    expected = json.dumps([["data", "as imported", "not yet imported"]] * 2)
    assert (tmp_path / "answers").read_text().splitlines() == [expected] * 3


def test_a_cache_that_cannot_hold_the_copy_is_named(tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("DOPA_CACHE_DIR", str(tmp_path / "a file"))
    with pytest.raises(dopa.DopaError, match=r"your module mine.*DOPA_CACHE_DIR"):
        user_code.Module("mine", "nowhere", {"mine.py": b""}).copy_here()
