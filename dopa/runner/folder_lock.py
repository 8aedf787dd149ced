"""Holding a folder: no other process gets it, and this one follows it if it is moved."""

import contextlib
import os
from pathlib import Path

import filelock
import psutil

_LOCK = ".dopa.lock"
_FILES_OF_A_RUN = 64  # at most: its folder, lock and logs, and what a checkpoint opens


class FolderLock:
    """The system drops it when the process ends, however it ends.

    Attributes:
        handle: A path to write through. On Linux it leads to this very folder under any name.
    """

    def __init__(self, path: Path) -> None:
        """Raises filelock.Timeout if another process holds it."""
        path.mkdir(parents=True, exist_ok=True)
        self.handle = path
        with contextlib.ExitStack() as held:
            if psutil.LINUX:
                held.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
                _allow_open_files(descriptor + _FILES_OF_A_RUN)
                if (link := Path(f"/proc/self/fd/{descriptor}")).is_dir():
                    self.handle = link
            held.enter_context(filelock.FileLock(self.handle / _LOCK, timeout=0))
            self._identity = (self.handle / _LOCK).stat()
            self.close = held.pop_all().close

    def locate(self) -> Path:
        """Where the folder is now. Raises FileNotFoundError if it is no longer this one's."""
        if not os.path.samestat((self.handle / _LOCK).stat(), self._identity):
            raise FileNotFoundError(2, "another folder has taken its place")
        return self.handle.resolve()


def _allow_open_files(count: int) -> None:
    """Many seeds would pass the usual soft limit of 1,024."""
    process = psutil.Process()
    soft, hard = process.rlimit(psutil.RLIMIT_NOFILE)
    if 0 < soft < count:
        process.rlimit(psutil.RLIMIT_NOFILE, (hard, hard))
