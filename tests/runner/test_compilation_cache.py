import sys
import zlib

import cramjam

from dopa.runtime import compilation_cache
from tests.support.runs import execute

COMPILE = """
import os, sys

os.environ.pop("JAX_COMPILATION_CACHE_DIR")

import jax

from dopa.runtime.compiler import tune_process

tune_process()
jax.monitoring.register_event_listener(lambda event: print(event.rpartition("/")[2]))
for power in sys.argv[1:]:
    jax.jit(lambda x: x ** int(power))(2.0)
"""


def hits_and_misses(cache, *powers):
    result = execute([sys.executable, "-W", "error", "-c", COMPILE, *powers], DOPA_CACHE_DIR=cache)
    assert result.returncode == 0, result.stdout
    return result.stdout.count("cache_hits"), result.stdout.count("cache_misses")


def test_what_a_kill_leaves_is_compiled_once_more_and_then_found(tmp_path):
    assert hits_and_misses(str(tmp_path), 2, 3, 4, 5) == (0, 4)
    cut, empty, unstamped, _ = (tmp_path / "compiled").glob("*-cache")
    cut.write_bytes(cut.read_bytes()[:-1])
    empty.write_bytes(b"")
    unstamped.with_name(unstamped.name.replace("-cache", "-atime")).unlink()
    assert hits_and_misses(str(tmp_path), 6, 2, 3, 4, 5) == (2, 3)
    assert hits_and_misses(str(tmp_path), 2, 3, 4, 5, 6) == (5, 0)


def test_an_entry_is_read_once_unless_it_changes_and_other_files_stay(tmp_path, monkeypatch):
    whole = bytes(cramjam.zstd.compress(bytes(range(256))))
    kept = {"a-cache": whole, "b-cache": zlib.compress(b"another JAX's"), "notes": b""}
    for name, content in (kept | {"zeros-cache": bytes(99), "short-cache": whole[:2]}).items():
        (tmp_path / name).write_bytes(content)
    compilation_cache.mend(tmp_path)
    assert {path.name for path in tmp_path.glob("[!.]*")} == {*kept, "a-atime", "b-atime"}
    (tmp_path / "a-cache").write_bytes(whole[:20])
    read, is_torn = [], compilation_cache._is_torn
    monkeypatch.setattr(compilation_cache, "_is_torn", lambda x: read.append(x) or is_torn(x))
    compilation_cache.mend(tmp_path)
    assert read == [whole[:20]] and not (tmp_path / "a-cache").exists()
