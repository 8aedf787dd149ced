"""Reading Dopamine's pickles without importing or calling anything that they name.

Even NumPy's own unpickling trusts its input, so each allowed global stands for a function here.
"""

import dataclasses
import io
import math
import pickle
import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from dopa.errors import DopaError

_DTYPE = re.compile(r"b1|[iu][1248]|f[248]|O[48]")
_INERT = re.compile(
    r"optax\.[\w.]+\.(\w+State|MaskedNode)|pandas\.(core|indexes)\.[\w.]+"
    r"|numpy\.ndarray|functools\.partial|builtins\.(list|object|slice)"
)
_UNUSED_OPCODES = "INST OBJ EXT1 EXT2 EXT4 PERSID BINPERSID NEWOBJ_EX FROZENSET"


@dataclasses.dataclass(eq=False)
class Record:
    """An object of a class that is never created: its name, arguments and state."""

    name: str
    arguments: tuple[Any, ...] = ()
    state: Any = None


def read_pickle(path: Path, unpack: Callable[[bytes], bytes] = bytes) -> Any:
    """A set comes back as a list."""
    try:
        content = unpack(path.read_bytes())
    except OSError as error:
        raise DopaError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        return _Unpickler(content).load()
    except DopaError as error:
        raise DopaError(f"{path} was refused: {error.message}.") from None
    except Exception as error:  # the format lets damage surface as almost any exception
        raise DopaError(
            f"{path} is cut short, damaged or not a pickle ({type(error).__name__}). Copy or "
            "download it again."
        ) from None


@dataclasses.dataclass(frozen=True, eq=False)
class _Global:
    name: str


class _Memo(dict[int, Any]):
    def __getitem__(self, index: int) -> Any:
        """An array is memoised as a Record, before the state that makes it has been read."""
        value = super().__getitem__(index)
        is_built = isinstance(value, Record) and isinstance(value.state, np.ndarray)
        return value.state if is_built else value


class _Unpickler(pickle._Unpickler):
    """The pure-Python one, which allocates nothing on the word of the file."""

    stack: list[Any]
    metastack: list[list[Any]]
    read: Callable[[int], bytes]

    def __init__(self, content: bytes) -> None:
        super().__init__(io.BytesIO(content), encoding="latin1")
        self.memo = _Memo()
        self._bytes_left = 4 * len(content)  # stops one string from being copied without end
        self._builders: dict[str, Callable[..., Any]] = {
            "numpy.dtype": lambda code, *_: Record("dtype", (code,)),
            "numpy.core.multiarray._reconstruct": lambda *_: Record("array"),
            "numpy.core.multiarray.scalar": lambda kind, data: self._array(
                (), kind, 0, data
            ).item(),
            "numpy.core.numeric._frombuffer": lambda data, kind, shape, order: self._array(
                shape, kind, order == "F", data
            ),
            "jax._src.array._reconstruct_array": self._jax_array,
            "jax._src.device_array.reconstruct_device_array": self._jax_array,
            "flax.core.frozen_dict.FrozenDict": lambda fields: fields,
            "collections.defaultdict": lambda *_: {},
            "builtins.set": lambda items: items,
            "collections.OrderedDict": lambda: {},
            "copyreg._reconstructor": lambda kind, *_: Record(kind.name),
            "_codecs.encode": lambda text, _: self._bytes(text),
        }

    def find_class(self, module: str, name: str) -> _Global:
        module = {"__builtin__": "builtins", "copy_reg": "copyreg"}.get(module, module)
        full_name = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if full_name not in self._builders and not _INERT.fullmatch(full_name):
            raise DopaError(
                f"it names {full_name!r:.100}, which is not among the few things that Dopamine's "
                "files hold. Nothing in it was run"
            )
        return _Global(full_name)

    def _call(self) -> None:
        arguments, function = self.stack.pop(), self.stack.pop()
        if not isinstance(function, _Global) or not isinstance(arguments, tuple):
            raise TypeError
        builder = self._builders.get(function.name)
        self.stack.append(builder(*arguments) if builder else Record(function.name, arguments))

    def _build(self) -> None:
        state, record = self.stack.pop(), self.stack[-1]
        if not isinstance(record, Record):
            raise TypeError
        record.state = state
        if record.name == "array":
            record.state = self.stack[-1] = self._array(*state[1:])

    def _set_items(self, items: list[Any]) -> None:
        table = self.stack[-1]
        if not isinstance(table, dict):
            raise TypeError
        for key, value in zip(items[::2], items[1::2], strict=True):
            if not isinstance(key, str | int):  # hashing nested tuples can take for ever
                raise TypeError
            table[key] = value

    def _set_item(self) -> None:
        value, key = self.stack.pop(), self.stack.pop()
        self._set_items([key, value])

    def _set_marked_items(self) -> None:
        items, self.stack = self.stack, self.metastack.pop()
        self.append = self.stack.append
        self._set_items(items)

    def _dict(self) -> None:
        self.metastack[-1].append({})
        self._set_marked_items()

    def _bytearray(self) -> None:
        self.stack.append(self.read(struct.unpack("<Q", self.read(8))[0]))

    def _bytes(self, data: Any) -> bytes:
        self._spend(len(data))
        return data.encode("latin1") if isinstance(data, str) else data

    def _spend(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise DopaError("it unpacks to far more than its size")

    def _jax_array(self, function: Any, arguments: Any, state: Any, aval: Any) -> np.ndarray:
        return self._array(*state[1:])

    def _array(self, shape: Any, kind: Record, is_fortran: Any, data: Any) -> np.ndarray:
        code, byte_order = kind.arguments[0], kind.state[1]
        if not _DTYPE.fullmatch(code) or byte_order not in ("<", ">", "|", "="):
            raise DopaError("it holds an array of something other than plain numbers")
        if len(shape) > 8 or not all(type(size) is int and 0 <= size < 2**40 for size in shape):
            raise ValueError
        if code.startswith("O"):
            self._spend(len(data))
            flat, is_fortran = np.fromiter(data, object, len(data)), False
        else:
            flat = np.frombuffer(self._bytes(data), byte_order + code)
        if flat.size != math.prod(shape):
            raise DopaError(f"an array declares the shape {shape}, but holds {flat.size} values")
        return flat.reshape(shape, order="F" if is_fortran else "C")

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        code: load
        for code, load in pickle._Unpickler.dispatch.items()
        if code not in [getattr(pickle, name)[0] for name in _UNUSED_OPCODES.split()]
    } | {
        pickle.REDUCE[0]: _call,
        pickle.NEWOBJ[0]: _call,
        pickle.BUILD[0]: _build,
        pickle.SETITEM[0]: _set_item,
        pickle.SETITEMS[0]: _set_marked_items,
        pickle.DICT[0]: _dict,
        pickle.EMPTY_SET[0]: pickle._Unpickler.dispatch[pickle.EMPTY_LIST[0]],
        pickle.ADDITEMS[0]: pickle._Unpickler.dispatch[pickle.APPENDS[0]],
        pickle.BYTEARRAY8[0]: _bytearray,
    }
