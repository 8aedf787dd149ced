"""Reading a TensorFlow checkpoint: an index, which is a LevelDB table, and files of raw tensors.

Its two libraries are imported where they are used, since training does without them.
"""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dopa.files import DamagedFileError

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_MOST_INDEX_BYTES = 2**20  # an agent's has 2,000
_LONGEST_NAME = 1000
_DTYPES = {1: "<f4", 2: "<f8", 3: "<i4", 9: "<i8"}


class Entry(NamedTuple):
    dtype: str | None  # None for one that holds no weights, such as text
    shape: tuple[int, ...]
    file_suffix: str
    offset: int
    size: int
    checksum: int


def read_index(path: Path) -> dict[str, Entry]:
    with _naming(path), path.open("rb") as file:
        content = file.read(_MOST_INDEX_BYTES + 1)
        if not _FOOTER_BYTES <= len(content) <= _MOST_INDEX_BYTES or content[-8:] != _MAGIC:
            raise ValueError("it is cut short, or not the index of a TensorFlow checkpoint")
        footer = _Reader(content[-_FOOTER_BYTES:])
        footer.handle()  # of the metaindex, which is empty
        messages: dict[bytes, bytes] = {}
        end = 0
        for _, value in _block(content, *footer.handle()):
            offset, size = _Reader(value).handle()
            if offset < end:
                raise ValueError("its blocks overlap")
            messages |= dict(_block(content, offset, size))
            end = offset + size
        if b"" not in messages:
            raise ValueError("it has no header")
        header = dict(_fields(messages.pop(b"")))
        if header.get(2):
            raise ValueError("it was written on a big-endian machine")
        num_shards = _number(header, 1)
        return {name.decode(): _entry(message, num_shards) for name, message in messages.items()}


def read_tensors(data_file: Path, entries: dict[str, Entry]) -> dict[str, np.ndarray]:
    """Checks every entry of this data file, and returns those that hold numbers."""
    tensors = {}
    with _naming(data_file), data_file.open("rb") as file:
        end, length = 0, data_file.stat().st_size
        for name, entry in sorted(entries.items(), key=lambda item: (item[1].offset, item[1].size)):
            if not data_file.name.endswith(entry.file_suffix):
                continue
            if entry.offset < end or entry.offset + entry.size > length:
                raise ValueError(f"it has {length:,} bytes, which cannot hold what its index lists")
            end = entry.offset + entry.size
            if entry.dtype:
                file.seek(entry.offset)
                content = file.read(entry.size)
                if _masked_crc(content) != entry.checksum:
                    raise ValueError(f"the checksum of {name!r} differs")
                tensors[name] = np.frombuffer(content, entry.dtype).reshape(entry.shape)
    return tensors


def read_bundle(prefix: Path) -> dict[str, np.ndarray]:
    entries = read_index(Path(f"{prefix}.index"))
    tensors: dict[str, np.ndarray] = {}
    for suffix in sorted({entry.file_suffix for entry in entries.values()}):
        tensors |= read_tensors(Path(f"{prefix}{suffix}"), entries)
    return tensors


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise DamagedFileError(f"{path} is missing") from None
    except OSError as error:
        raise DamagedFileError(f"{path} cannot be read ({error.strerror})") from None
    except ValueError as error:
        raise DamagedFileError(f"{path.name} is damaged: {error!s:.200}") from None


class _Reader:
    def __init__(self, content: Any) -> None:
        if not isinstance(content, bytes):
            raise ValueError("a number stands in place of a message")
        self._content, self._position = content, 0

    @property
    def has_more(self) -> bool:
        return self._position < len(self._content)

    def take(self, size: int) -> bytes:
        start, self._position = self._position, self._position + size
        if self._position > len(self._content):
            raise ValueError("a record runs past its end")
        return self._content[start : self._position]

    def varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            (byte,) = self.take(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("a number has no end")

    def handle(self) -> tuple[int, int]:
        return self.varint(), self.varint()


def _decompress(content: bytes) -> bytes:
    import cramjam

    try:
        return bytes(cramjam.snappy.decompress_raw(content))
    except cramjam.DecompressionError as error:
        raise ValueError(error) from None


def _masked_crc(content: bytes) -> int:
    import google_crc32c

    crc = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _block(table: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    reader = _Reader(table)
    reader.take(offset)
    content, kind, checksum = reader.take(size), reader.take(1), reader.take(4)
    if _masked_crc(content + kind) != int.from_bytes(checksum, "little"):
        raise ValueError("a block's checksum differs")
    if kind == b"\1" and _Reader(content).varint() <= _MOST_INDEX_BYTES:
        content = _decompress(content)
    elif kind != b"\0":
        raise ValueError("a block is too large, or compressed in an unknown way")
    trailer = 4 * (1 + int.from_bytes(content[-4:], "little"))  # restart offsets, and their count
    if trailer > len(content):
        raise ValueError("a block is cut short")
    reader, key = _Reader(content[:-trailer]), b""
    while reader.has_more:
        shared, unshared, value_size = reader.varint(), reader.varint(), reader.varint()
        if shared > len(key) or shared + unshared > _LONGEST_NAME:
            raise ValueError("a tensor's name makes no sense")
        key = key[:shared] + reader.take(unshared)
        yield key, reader.take(value_size)


def _fields(message: Any) -> Iterator[tuple[int, int | bytes]]:
    """A protobuf message's fields, by number."""
    reader = _Reader(message)
    while reader.has_more:
        number, wire_type = divmod(reader.varint(), 8)
        if wire_type == 0:
            yield number, reader.varint()
        elif wire_type == 2:
            yield number, reader.take(reader.varint())
        elif wire_type in (1, 5):
            yield number, int.from_bytes(reader.take(8 if wire_type == 1 else 4), "little")
        else:
            raise ValueError("a field is of an unknown type")


def _number(fields: dict[int, int | bytes], number: int) -> int:
    if not isinstance(value := fields.get(number, 0), int):
        raise ValueError("a message stands in place of a number")
    return value


def _entry(message: bytes, num_shards: int) -> Entry:
    fields = dict(_fields(message))
    if 7 in fields:
        raise ValueError("it stores a tensor in slices, which Dopamine never does")
    axes = [axis for number, axis in _fields(fields.get(2, b"")) if number == 2]
    shape = tuple(_number(dict(_fields(axis)), 1) for axis in axes)
    dtype, size = _DTYPES.get(_number(fields, 1)), _number(fields, 5)
    if len(shape) > 8 or (dtype and math.prod(shape) * np.dtype(dtype).itemsize != size):
        raise ValueError(f"a tensor of {size:,} bytes declares the shape {shape}")
    suffix = f".data-{_number(fields, 3):05}-of-{num_shards:05}"
    return Entry(dtype, shape, suffix, _number(fields, 4), size, _number(fields, 6))
