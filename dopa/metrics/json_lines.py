"""A log with one JSON record on each line, which a resumed run rewinds to its checkpoint."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from dopa import files
from dopa.errors import DopaError


class Mark(NamedTuple):
    """How far a log had come. The first checkpoints of format 1 give only its bytes."""

    num_bytes: int = 0
    records: int | None = 0
    env_steps: int = 0


def lines_up_to(path: Path, mark: Mark) -> tuple[list[bytes], bool]:
    """Also whether any is missing. An editor or git may have changed the ends of the lines."""
    lines = files.json_lines(path.read_bytes()) if path.exists() else []
    if mark.records is None:
        text = b"".join(line + b"\n" for line in lines)
        count, is_short = text.count(b"\n", 0, mark.num_bytes), len(text) < mark.num_bytes
    else:
        count, is_short = mark.records, len(lines) < mark.records
    del lines[count:]
    # Where earlier lines were removed, later ones have moved up.
    while lines and parse(path, lines[-1], len(lines))["env_steps"] > mark.env_steps:
        lines.pop()
        is_short = True
    return lines, is_short


def parse(path: Path, line: bytes, number: int) -> dict[str, Any]:
    try:
        record = json.loads(line)
        return record | {"env_steps": int(record["env_steps"])}
    except (KeyError, TypeError, ValueError):
        raise DopaError(
            f"Record {number} of the run's {path.name} is damaged, so nothing was changed. Mend or "
            "remove it, and save the file as UTF-8."
        ) from None


class JsonLines:
    """Records wait in memory until `flush` has succeeded, so a failed write loses none."""

    def __init__(self, path: Path, lines: list[bytes]) -> None:
        """Opens the log for appending after `lines`."""
        self.records, self._waiting = len(lines), bytearray()
        text = b"".join(line + b"\n" for line in lines)
        if text and not path.read_bytes().startswith(text):
            files.write_atomically(path, text)
        self._file = path.open("a+b", buffering=0)
        self._file.truncate(len(text))

    def append(self, record: dict[str, Any]) -> None:
        self._waiting += json.dumps(record, allow_nan=False).encode() + b"\n"
        self.records += 1

    def lines(self) -> list[bytes]:
        self._file.seek(0)
        return files.json_lines(self._file.readall() + self._waiting)

    def flush(self) -> None:
        while self._waiting:
            del self._waiting[: self._file.write(self._waiting)]

    def commit(self) -> int:
        """Waits until all lines are on disk, and returns their length in bytes."""
        self.flush()
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def keep_at(self, path: Path) -> None:
        """Unless that is its file, it copies itself there. A deleted file can still be read."""
        if not (path.exists() and os.path.samestat(path.stat(), os.fstat(self._file.fileno()))):
            self._file.seek(0)
            files.write_atomically(path, self._file.readall())
            earlier, self._file = self._file, path.open("a+b", buffering=0)
            earlier.close()

    def close(self) -> None:
        self._file.close()
