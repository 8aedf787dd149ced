"""Replay on disk as compressed chunks, which checkpoints share until their rows change."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict

import cramjam
import jax
import numpy as np

from dopa.checkpoint import plain_data, trees
from dopa.errors import DopaError
from dopa.files import checksum, write_atomically
from dopa.replay.compression import decompressed, decompressed_shapes, stored_like
from dopa.replay.ring import RemoteRing, Ring
from dopa.types import Tree

_CHUNK_BYTES = 8 * 2**20


class Chunk(TypedDict):
    file: str
    sha256: str


class SavedRing(TypedDict):
    cursor: int  # the ring's `position`
    length: int
    chunk_rows: int
    chunks: list[Chunk]  # the rows after these have never been written


def save_ring(
    ring: Ring | RemoteRing, earlier: SavedRing | None, folder: Path, prefix: str
) -> SavedRing:
    """Writes the chunks that changed since `earlier`, one at a time to keep memory flat."""
    cursor, length = ring.position, ring.length
    chunk_rows = (
        earlier["chunk_rows"] if earlier else max(_CHUNK_BYTES * length // ring.num_bytes, 1)
    )
    chunks = dict(enumerate(earlier["chunks"])) if earlier else {}
    first_changed = max(earlier["cursor"] if earlier else 0, cursor + 1 - length)
    is_unchanged = earlier is not None and earlier["cursor"] == cursor
    changed = np.unique(np.arange(first_changed, cursor + 1) % length // chunk_rows)
    folder.mkdir(exist_ok=True)
    for index in [] if is_unchanged else changed.tolist():
        start = index * chunk_rows
        _, content = _where_held(ring, _pack, start, min(chunk_rows, length - start))
        chunks[index] = Chunk(file=f"{prefix}.{index}.zst", sha256=checksum(content))
        write_atomically(folder / chunks[index]["file"], content)
    in_order = [chunks[index] for index in range(len(chunks))]
    return SavedRing(cursor=cursor, length=length, chunk_rows=chunk_rows, chunks=in_order)


def restore_ring(ring: Ring | RemoteRing, saved: SavedRing, folder: Path) -> Ring | RemoteRing:
    """Fills an empty ring in place."""
    if saved["length"] != ring.length:
        raise DopaError(f"the replay has {saved['length']} rows there, but {ring.length} here")
    for index, chunk in enumerate(saved["chunks"]):
        start, content = index * saved["chunk_rows"], (folder / chunk["file"]).read_bytes()
        count = min(saved["chunk_rows"], saved["length"] - start)
        ring, _ = _where_held(ring, _unpack, start, count, content)
    return _where_held(ring, _move_cursor, saved["cursor"])[0]


def read_in_order(saved: SavedRing, folder: Path) -> Iterator[dict[str, np.ndarray]]:
    """The rows by name, oldest first, a chunk at a time."""
    length, size = saved["length"], saved["chunk_rows"]
    row, end = max(saved["cursor"] + 1 - length, 0), saved["cursor"] + 1
    while row < end:
        index, start = divmod(row % length, size)
        count = min(size - start, length - row % length, end - row)
        rows = _decode((folder / saved["chunks"][index]["file"]).read_bytes())
        yield {name: x[start : start + count] for name, x in rows.items()}
        row += count


def _decode(content: bytes) -> dict[str, np.ndarray]:
    return plain_data.unpack(bytes(cramjam.zstd.decompress(content)))


def _where_held(ring: Ring | RemoteRing, function: Any, *arguments: Any) -> tuple[Any, Any]:
    if isinstance(ring, RemoteRing):
        return ring, ring.call(function, *arguments)
    return function(ring, *arguments)


def _pack(ring: Ring, start: int, count: int) -> tuple[Ring, bytes]:
    rows = trees.by_name(decompressed(jax.device_get(_read_rows(ring.rows, start, count))))
    return ring, bytes(cramjam.zstd.compress(plain_data.pack(rows), level=1))


def _unpack(ring: Ring, start: int, count: int, content: bytes) -> tuple[Ring, None]:
    old = jax.device_get(_read_rows(ring.rows, start, count))
    part = stored_like(old, trees.from_numpy(decompressed_shapes(old), _decode(content)))
    rows = jax.block_until_ready(_write_rows(ring.rows, start, part))  # or chunks would queue up
    return ring._replace(rows=rows), None


def _move_cursor(ring: Ring, position: int) -> tuple[Ring, None]:
    counts = jax.device_put(ring.at_position(position)[1:], ring.cursor.sharding)
    return Ring(ring.rows, *counts), None


@functools.partial(jax.jit, static_argnums=2)
def _read_rows(rows: Tree, start: int, count: int) -> Tree:
    return jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, count), rows)


@functools.partial(jax.jit, donate_argnums=0)
def _write_rows(rows: Tree, start: int, part: Tree) -> Tree:
    return jax.tree.map(
        lambda x, new: jax.lax.dynamic_update_slice_in_dim(x, new, start, 0), rows, part
    )
