"""Folders in object storage and on the Hugging Face Hub, through fsspec."""

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from dopa import files
from dopa.downloads import cache_folder
from dopa.errors import DopaError, require_extra

_CLIENTS = {"gs": ("gcsfs", "gcs"), "s3": ("s3fs", "s3"), "hf": ("huggingface_hub", "hub")}
_WRITABLE = "gs", "s3"
_AT_ONCE = 8


class StorageError(DopaError):
    """The storage did not answer, or refused."""


@dataclasses.dataclass(frozen=True)
class Address:
    """A file or a folder. A missing file raises FileNotFoundError."""

    scheme: str
    path: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}"

    def __truediv__(self, name: str) -> "Address":
        return Address(self.scheme, f"{self.path}/{name}")

    def is_file(self) -> bool:
        with contextlib.suppress(FileNotFoundError), self._client() as client:
            return client.info(self.path)["type"] == "file"
        return False

    def read_bytes(self) -> bytes:
        with self._client() as client:
            return client.cat_file(self.path)

    def write_bytes(self, content: bytes) -> None:
        with self._client(missing="there is no such bucket") as client:
            client.pipe_file(self.path, content)

    def unlink(self, missing_ok: bool = True) -> None:
        with contextlib.suppress(*[FileNotFoundError] * missing_ok), self._client() as client:
            client.rm_file(self.path)

    def names(self) -> list[str]:
        """Of the files at any depth, but for any that would lead out of a local folder."""
        with contextlib.suppress(FileNotFoundError), self._client() as client:
            found = (x for x in client.find(self.path) if x.startswith(f"{self.path}/"))
            return [name for x in found if _is_plain(name := x.removeprefix(f"{self.path}/"))]
        return []

    def download(self, names: Iterable[str], folder: Path) -> None:
        def fetch(name: str) -> None:
            with contextlib.suppress(FileNotFoundError):  # a live run has removed it
                content = (self / name).read_bytes()
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                files.write_atomically(folder / name, content)

        in_parallel(fetch, names)

    @contextlib.contextmanager
    def _client(self, missing: str | None = None) -> Iterator[Any]:
        try:
            yield _file_system(self.scheme)
        except Exception as error:  # each client has kinds of its own
            if isinstance(error, FileNotFoundError) and not missing:
                raise FileNotFoundError(str(self)) from None
            cause = missing if isinstance(error, FileNotFoundError) else f"{error!s:.300}"
            raise StorageError(
                f"Cannot use {self}: {cause or type(error).__name__}. Check the address, the "
                "network and your credentials."
            ) from None


Location = Path | Address


def locate(path: str | os.PathLike[str] | Address, *, writing: bool = False) -> Location:
    """An address that dopa cannot use is refused, or it would become a folder named 'ftp:'."""
    if isinstance(path, Address):
        return path
    if not (match := re.fullmatch(r"(\w[\w+.-]+):/+(.*?)/*", os.fspath(path))):  # a Path has one /
        return Path(path).expanduser().absolute()
    address, known = Address(*match.groups()), _WRITABLE if writing else tuple(_CLIENTS)
    if address.scheme not in known:
        raise DopaError(
            f"dopa cannot {'train into' if writing else 'read'} {address.scheme}:// addresses. "
            f"Give a local folder, or one in {' or '.join(f'{each}://' for each in known)}."
        )
    if not _is_plain(address.path):
        raise DopaError(f"{address} needs a bucket's name, and can have no '//', '.' or '..' part.")
    module, extra = _CLIENTS[address.scheme]
    require_extra(module, str(address), extra, module)
    return address


def working_folder(location: Location) -> Path:
    """Where a run at that location trains."""
    if isinstance(location, Path):
        return location
    return (cache_folder() / "runs" / location.scheme / location.path).absolute()


def in_parallel(function: Callable[[str], None], names: Iterable[str]) -> None:
    """After a failure, it starts no more."""
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        list(pool.map(function, names))
    finally:
        pool.shutdown(cancel_futures=True)


def _is_plain(name: str) -> bool:
    return not {"", ".", ".."}.intersection(name.split("/"))


def _file_system(scheme: str) -> Any:
    return _connect(scheme, frozenset(os.environ.items()))  # which hold endpoints and credentials


@functools.lru_cache(maxsize=len(_CLIENTS))
def _connect(scheme: str, _: Any) -> Any:
    import fsspec

    return fsspec.filesystem(scheme, use_listings_cache=False, skip_instance_cache=True)
