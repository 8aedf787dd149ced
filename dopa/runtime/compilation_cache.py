"""JAX's cache of compiled programs: where it is, and mending what a kill leaves in it.

JAX writes an entry in place and never replaces one, so a torn entry would stay for good. It then
writes the entry's time of use, without which every later write fails.
"""

import contextlib
import json
import warnings
import zlib
from pathlib import Path

import cramjam
import filelock
import jax

from dopa import files
from dopa.downloads import cache_folder

_MOST_BYTES = 2**29
_LOCK_SECONDS = 10
_ENTRY, _LAST_USE, _LOCK = "-cache", "-atime", ".lockfile"  # JAX's names
_ZSTD = b"\x28\xb5\x2f\xfd"
_CHECKED = ".dopa-checked.json"  # the sizes of the entries found whole, so that each is read once


def prepare() -> None:
    """Mends the user's own cache, if there is one, and otherwise turns dopa's on."""
    users_own = jax.config.values["jax_compilation_cache_dir"]
    if users_own is not None:
        with contextlib.suppress(OSError):  # one that cannot be written is not torn by this run
            if users_own and Path(users_own).is_dir():
                mend(Path(users_own))
        return
    try:
        (folder := cache_folder() / "compiled").mkdir(parents=True, exist_ok=True)
        mend(folder)
    except OSError as error:
        warnings.warn(f"This start will compile anew: {error}. Set DOPA_CACHE_DIR.", stacklevel=1)
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def mend(folder: Path) -> None:
    """Removes torn entries, which JAX then compiles and writes again."""
    with filelock.FileLock(folder / _LOCK, timeout=_LOCK_SECONDS):
        checked, whole = {}, {}
        with contextlib.suppress(FileNotFoundError, ValueError):
            checked = json.loads((folder / _CHECKED).read_bytes())
        for entry in folder.glob(f"*{_ENTRY}"):
            last_use = entry.with_name(entry.name.removesuffix(_ENTRY) + _LAST_USE)
            size = entry.stat().st_size
            if checked.get(entry.name) == size or not _is_torn(entry.read_bytes()):
                whole[entry.name] = size
                last_use.touch()  # an empty one counts as the oldest
            else:
                entry.unlink()
                last_use.unlink(missing_ok=True)
        if whole != checked:
            files.write_atomically(folder / _CHECKED, files.to_json(whole))


def _is_torn(content: bytes) -> bool:
    """JAX compresses with Zstandard where Python has that, and otherwise with zlib."""
    try:
        (cramjam.zstd.decompress if content.startswith(_ZSTD) else zlib.decompress)(content)
    except (cramjam.DecompressionError, zlib.error):
        return True
    return False
