"""Writing files that survive a kill or a power cut, and reading versioned ones."""

import errno
import hashlib
import json
import os
from pathlib import Path
from typing import Any

from dopa.errors import DopaError

PARTIAL_SUFFIX = ".dopa-partial"
RUN_FORMAT = "dopa-run", 1  # of run.json and the logs, which the Runner writes and reports read


class DamagedFileError(DopaError):
    """A stored file is missing, cut short or changed."""


def shipped(folder_name: str) -> Path:
    """A data folder, which is inside the package in a wheel and beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return (package if (package / folder_name).is_dir() else package.parent) / folder_name


def find_shipped(name: str, kind: str) -> Path | None:
    """What a name such as 'dopa:cartpole' stands for in baselines_data/`kind`. None for a path."""
    if not name.startswith("dopa:"):
        return None
    paths = sorted((shipped("baselines_data") / kind).iterdir())
    known = {f"dopa:{path.stem}": path for path in paths if path.suffix != ".json"}
    if name.lower() not in known:
        raise DopaError(f"There is no {name}. dopa's own {kind} are {', '.join(known)}.")
    return known[name.lower()]


def write_atomically(path: Path, content: bytes) -> None:
    """Afterwards `path` is on disk; if interrupted, it is as it was."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync(path.parent)


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on disk."""
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a folder
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        if not path.is_dir():  # some network file systems refuse this for folders only
            raise
    finally:
        os.close(descriptor)


def is_out_of_space(error: OSError) -> bool:
    codes = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
    return error.errno in codes or any(os.strerror(code) in str(error) for code in codes)


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def to_json(record: dict[str, Any]) -> bytes:
    return (json.dumps(record, indent=2, allow_nan=False) + "\n").encode()


def json_lines(content: bytes) -> list[bytes]:
    """Without blank ones, or a last one that is still being written."""
    text = content.decode("utf-8-sig", errors="replace")
    lines = [line for line in text.encode().splitlines() if line.strip()]
    if lines and not content.endswith((b"\n", b"\r")) and not lines[-1].rstrip().endswith(b"}"):
        lines.pop()
    return lines


def read_versioned(path: Path, format_name: str, version: int) -> dict[str, Any]:
    """Reads a JSON record that starts with `format` and `version`."""
    try:
        return parse_versioned(path.read_bytes(), path, format_name, version)
    except FileNotFoundError:
        raise DamagedFileError(f"{path} is missing") from None


def parse_versioned(content: bytes, path: Path, format_name: str, version: int) -> dict[str, Any]:
    try:
        record = json.loads(content)
        found_format, found_version = record["format"], int(record["version"])
    except (ValueError, KeyError, TypeError):
        raise DamagedFileError(f"{path} is not a whole {format_name} file") from None
    if found_format != format_name:
        raise DamagedFileError(f"{path} is not a {format_name} file")
    if found_version > version:
        raise DopaError(
            f"{path} has {format_name} format version {found_version}, but this dopa reads up to "
            f"version {version}. Upgrade dopa to open it."
        )
    return record
