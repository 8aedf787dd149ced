"""Numbers, text, containers and arrays as MessagePack. Reading builds nothing else."""

from typing import Any

import msgpack
import numpy as np

from dopa.errors import DopaError

_ARRAY, _SCALAR, _TUPLE, _BIG_INTEGER = range(4)


def pack(data: Any) -> bytes:
    return msgpack.packb(data, default=_pack_other, strict_types=True)


def unpack(content: bytes) -> Any:
    return msgpack.unpackb(content, ext_hook=_unpack_other, strict_map_key=False)


def _pack_other(value: Any) -> Any:
    if hasattr(value, "__array__") and not (array := np.asarray(value)).dtype.hasobject:
        code = _SCALAR if isinstance(value, np.generic) else _ARRAY
        if array.dtype.names is None:
            dtype = array.dtype.name if array.dtype.kind == "V" else array.dtype.str  # for bfloat16
            content = array.ravel().view(np.uint8).data  # `tobytes` would be one more copy
            return msgpack.ExtType(code, pack([dtype, list(array.shape), content]))
    if isinstance(value, tuple):
        return msgpack.ExtType(_TUPLE, pack(list(value)))
    if type(value) is int:  # NumPy's generators keep 128 bits
        return msgpack.ExtType(_BIG_INTEGER, hex(value).encode())
    if isinstance(value, dict):
        return dict(value)
    raise DopaError(
        f"A checkpoint cannot hold the {type(value).__name__} that an environment or agent gave as "
        "its state. Return numbers, text, bytes and NumPy arrays, in lists, tuples and dicts."
    )


def _unpack_other(code: int, content: bytes) -> Any:
    if code == _TUPLE:
        return tuple(unpack(content))
    if code == _BIG_INTEGER:
        return int(content, 16)
    dtype, shape, data = unpack(content)
    array = np.frombuffer(data, dtype).reshape(shape).copy()
    return array[()] if code == _SCALAR else array
