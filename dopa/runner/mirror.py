"""Keeping a copy of a run's folder in object storage, from which any machine can resume it."""

import contextlib
import itertools
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from dopa import files, remote
from dopa.checkpoint.store import SENTINEL
from dopa.errors import DopaError
from dopa.runner.run_folder import OWN_NAMES

_FORMAT, _RECORD = ("dopa-mirror", 1), ".dopa.mirror"
_SENTINEL = re.compile(rf"checkpoints/{SENTINEL}\.(\d+)")
_REMOVABLE = re.compile(r"(checkpoints|tensorboard)/.*|.*/weights-\w+\.npz")
_OPEN_ALREADY = "train.log"  # a sweep's


class Mirror:
    """Sentinels go up last and are removed first, so the copy always has a whole checkpoint.

    A record in the folder says what has been sent, and which checkpoint was then the newest there.
    If the copy has another, someone else has written it.
    """

    def __init__(self, address: remote.Address, notice: Callable[[str], None]) -> None:
        self.address, self._notice = address, notice
        self._newest: list[str | None] = []  # an upload that failed may still have arrived
        self._sent: dict[str, list[int] | None] = {}  # each file's size and time; None if in doubt
        self._is_behind = False

    def pull(self, folder: Path) -> None:
        """Afterwards the folder holds the copy's run, or a later state of it."""
        names = [name for name in self.address.names() if _is_shared(name)]
        newest = self._newest_there(names)
        with contextlib.suppress(files.DamagedFileError):
            record = files.read_versioned(folder / _RECORD, *_FORMAT)
            if newest in record["newest"]:
                self._newest = record["newest"]
                self._sent = {name: record["sent"][name] for name in record["sent"].keys() & names}
                return
        if "run.json" not in names:
            self._check_is_free(names)
            names = []
        self._set_aside(folder)
        self.address.download(set(names) - {_OPEN_ALREADY}, folder)
        self._newest, self._sent = (
            [newest],
            {x: y for x, y in _stamps(folder).items() if x in names},
        )
        self._save_record(folder)

    def try_to_push(self, folder: Path) -> None:
        try:
            self.push(folder)
        except remote.StorageError as error:
            if not self._is_behind:
                self._notice(
                    f"{error.message} The run goes on, and tries again at each checkpoint."
                )
            self._is_behind = True

    def push(self, folder: Path) -> None:
        there = [f"checkpoints/{name}" for name in (self.address / "checkpoints").names()]
        if (newest := self._newest_there(there)) not in self._newest:
            raise DopaError(
                f"Something else has changed the checkpoints in {self.address}, so this run "
                f"stops. Its own are in {folder.resolve()}. Train there on one machine at a time."
            )
        stamps = _stamps(folder)
        changed = sorted((x for x in stamps if stamps[x] != self._sent.get(x)), key=_turn)
        own = [_identity(name, (folder / name).read_bytes()) for name in _sentinels(stamps)]
        self._newest = [newest, *own]
        self._sent |= dict.fromkeys(changed)
        self._save_record(folder)

        def send(name: str) -> None:
            with contextlib.suppress(*[FileNotFoundError] * (not name.startswith("checkpoints/"))):
                (self.address / name).write_bytes((folder / name).read_bytes())
                self._sent[name] = stamps[name]

        def remove(name: str) -> None:
            (self.address / name).unlink()
            del self._sent[name]

        for _, names in itertools.groupby(changed, _turn):
            remote.in_parallel(send, names)
        gone = [name for name in self._sent.keys() - stamps if _is_superseded(name, folder)]
        for _, names in itertools.groupby(sorted(gone, key=_turn, reverse=True), _turn):
            remote.in_parallel(remove, names)
        self._newest = [own[-1] if own else None]
        self._save_record(folder)
        if self._is_behind:
            self._notice(f"{self.address} is up to date again.")
        self._is_behind = False

    def _newest_there(self, names: list[str]) -> str | None:
        for name in _sentinels(names)[-1:]:
            with contextlib.suppress(FileNotFoundError):
                return _identity(name, (self.address / name).read_bytes())
        return None

    def _check_is_free(self, names: list[str]) -> None:
        if taken := sorted({name.split("/")[0] for name in names}.intersection(OWN_NAMES)):
            raise DopaError(
                f"{self.address} is not a dopa run, and a run would overwrite its "
                f"{', '.join(taken)}. Nothing was changed. Choose another --base_dir."
            )
        if ((mistaken := Path(str(self.address))) / "run.json").exists():
            raise DopaError(
                f"An earlier dopa trained this run into the local folder {mistaken.absolute()}. "
                f"Copy that to {self.address} to go on with it, or move it away to start anew."
            )

    def _set_aside(self, folder: Path) -> None:
        """One earlier state is kept, in case the copy was removed by mistake."""
        (folder / _RECORD).unlink(missing_ok=True)
        aside = folder.with_name(f"{folder.name}.earlier")
        if not any(path.name in OWN_NAMES for path in folder.iterdir()):
            return
        shutil.rmtree(aside, ignore_errors=True)
        aside.mkdir()
        for path in folder.iterdir():
            if _is_shared(path.name) and path.name != _OPEN_ALREADY:
                path.rename(aside / path.name)
        self._notice(
            f"{self.address} has changed since this machine last wrote there, and is taken as it "
            f"is. What this machine had is now in {aside}."
        )

    def _save_record(self, folder: Path) -> None:
        record = dict(zip(("format", "version"), _FORMAT, strict=True))
        own = {"newest": self._newest, "sent": self._sent}
        files.write_atomically(folder / _RECORD, files.to_json(record | own))


def _is_shared(name: str) -> bool:
    return not (name.startswith(".dopa") or name.endswith(files.PARTIAL_SUFFIX))


def _stamps(folder: Path) -> dict[str, list[int] | None]:
    stamps: dict[str, list[int] | None] = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        with contextlib.suppress(FileNotFoundError):  # a tracker's thread has removed it
            if _is_shared(name) and path.is_file() and not path.is_symlink():
                stamps[name] = [(status := path.stat()).st_size, status.st_mtime_ns]
    return stamps


def _sentinels(names: Iterable[str]) -> list[str]:
    return sorted(filter(_SENTINEL.fullmatch, names), key=_turn)


def _identity(name: str, content: bytes) -> str:
    return f"{name} {files.checksum(content)}"


def _turn(name: str) -> int:
    """A file goes up after all that it points to."""
    if sentinel := _SENTINEL.fullmatch(name):
        return 3 + int(sentinel[1])
    return 0 if name == "run.json" else 2 if name.endswith("/policy.json") else 1


def _is_superseded(name: str, folder: Path) -> bool:
    """Anything else that the folder has lost stays in the copy."""
    is_of_a_policy = name.endswith(".npz")
    return bool(_REMOVABLE.fullmatch(name)) and (
        not is_of_a_policy or (folder / name).with_name("policy.json").exists()
    )
