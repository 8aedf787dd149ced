"""Frames that are compressed in the host's memory, while the ring holds only their numbers.

A compiled program's arrays have fixed sizes, and a compressed frame has none. So the frames are in
a Python list, which the program reaches by callbacks.
"""

import dataclasses
import functools
import math
import threading
import uuid
import warnings
import weakref
from typing import Any

import jax
import numpy as np
from cramjam import lz4
from jax.experimental import io_callback

from dopa.runtime.memory import free_host_bytes
from dopa.types import Array, Tree

_SMALLEST_FRAME = 128  # bytes
_OVERHEAD = 56  # bytes that Python adds to each frame, on average
_FORECAST_AT = 20_000  # frames
_APPENDING = threading.Lock()
_STORES = weakref.WeakValueDictionary[int, "FrameStore"]()


class FrameStore:
    """It uses LZ4. Zstandard would save another third, but take four times as long to read."""

    def __init__(self) -> None:
        self._key, self._capacity = uuid.uuid4().int, 0
        self._frames = [b""]  # number 0 stands for a frame of zeros

    def empty(self, example_row: Tree, length: int) -> Tree:
        """Rows of zeros. Arrays that are too small to gain stay as they are."""
        _STORES[self._key], self._capacity = self, 0

        def rows_of(x: Array) -> Tree:
            if not is_worth_compressing(x, 1):
                return jax.numpy.zeros((length, *x.shape), x.dtype)
            self._capacity += length * len(x)
            numbers = jax.numpy.zeros((length, len(x)), np.int32)
            return CompressedFrames(numbers, self._key, x.shape[1:], x.dtype)

        rows = jax.tree.map(rows_of, example_row)
        if not self._capacity:
            warnings.warn(
                f"ReplayBuffer.compress does nothing for observations of less than "
                f"{_SMALLEST_FRAME} bytes, as these are. Leave it unbound.",
                stacklevel=1,
            )
        return rows

    @property
    def num_bytes(self) -> int:
        return sum(map(len, self._frames)) + _OVERHEAD * len(self._frames)

    def replace(self, numbers: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Returns the frames' numbers. A place in the ring keeps the first that it is given."""
        flat, stored = numbers.ravel().tolist(), self._frames
        for index, frame in enumerate(frames.reshape(len(flat), -1).view(np.uint8)):
            content = bytes(lz4.compress_block(frame.data, store_size=False))
            if flat[index]:
                stored[flat[index]] = content
                continue
            with _APPENDING:  # seeds may have threads
                flat[index] = len(stored)
                stored.append(content)
            if flat[index] + 1 == _FORECAST_AT:
                self._forecast()
        return np.array(flat, np.int32).reshape(numbers.shape)

    def read(self, numbers: np.ndarray, size: int) -> np.ndarray:
        """[frame, byte]"""
        frames = np.zeros((numbers.size, size), np.uint8)
        for number, frame in zip(numbers.ravel().tolist(), frames, strict=True):
            if number:
                lz4.decompress_block_into(self._frames[number], frame.data, size)
        return frames

    def _forecast(self) -> None:
        needed, (free, where) = self.num_bytes * self._capacity / _FORECAST_AT, free_host_bytes()
        if needed - self.num_bytes > free:
            warnings.warn(
                f"At this rate the compressed replay will need {needed / 1e9:,.2f} GB, but "
                f"{free / 1e9:,.2f} GB of {where} is free. Lower ReplayBuffer.max_capacity.",
                stacklevel=1,
            )


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["numbers"],
    meta_fields=["store_key", "frame_shape", "dtype"],
)
@dataclasses.dataclass(frozen=True)
class CompressedFrames:
    """Stands in a ring for an array of [..., *frame_shape]. Indexing `numbers` indexes that."""

    numbers: Array
    store_key: int  # not the store itself, which JAX's caches would keep in memory after its run
    frame_shape: tuple[int, ...]
    dtype: Any

    @property
    def shapes(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((*self.numbers.shape, *self.frame_shape), self.dtype)

    def frames(self) -> Array:
        key, shape, dtype = self.store_key, self.frame_shape, self.dtype

        def read(numbers: Array) -> np.ndarray:
            frames = _STORES[key].read(np.asarray(numbers), math.prod(shape) * dtype.itemsize)
            return frames.view(dtype).reshape(*numbers.shape, *shape)

        if isinstance(self.numbers, np.ndarray):
            return read(self.numbers)
        return jax.pure_callback(read, self.shapes, self.numbers, vmap_method="expand_dims")

    def replaced_by(self, frames: Array) -> "CompressedFrames":
        """The frames that these numbers stood for are gone."""
        key = self.store_key

        def replace(numbers: Array, frames: Array) -> np.ndarray:
            return _STORES[key].replace(np.asarray(numbers), np.ascontiguousarray(frames))

        if isinstance(self.numbers, np.ndarray):
            return dataclasses.replace(self, numbers=replace(self.numbers, frames))
        numbers = io_callback(replace, self.numbers, self.numbers, frames.astype(self.dtype))
        return dataclasses.replace(self, numbers=numbers)


def is_worth_compressing(frames: Array, leading_axes: int) -> bool:
    return math.prod(frames.shape[leading_axes:]) * frames.dtype.itemsize >= _SMALLEST_FRAME


def is_compressed(node: Any) -> bool:
    return isinstance(node, CompressedFrames)


def decompressed(tree: Tree) -> Tree:
    return jax.tree.map(
        lambda x: x.frames() if is_compressed(x) else x, tree, is_leaf=is_compressed
    )


def decompressed_shapes(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: x.shapes if is_compressed(x) else x, tree, is_leaf=is_compressed)


def stored_like(old: Tree, new: Tree) -> Tree:
    """`new`, in the form of the rows that it is to replace."""
    return jax.tree.map(
        lambda old, new: old.replaced_by(new) if is_compressed(old) else new.astype(old.dtype),
        old,
        new,
        is_leaf=is_compressed,
    )
