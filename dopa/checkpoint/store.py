"""A run's `checkpoints/` folder: writing one, finding the newest whole one, and tidying up.

The sentinel holds the manifest's checksum, and the manifest those of all other files.
"""

import contextlib
import dataclasses
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dopa import files
from dopa.checkpoint import orbax_state, plain_data, trees
from dopa.checkpoint.replay_chunks import restore_ring, save_ring
from dopa.errors import DopaError
from dopa.files import DamagedFileError
from dopa.replay.ring import is_ring
from dopa.types import Tree

FORMAT, VERSION = "dopa-checkpoint", 2
SENTINEL = "sentinel_checkpoint_complete"
_NUMBERED = re.compile(rf"(?:ckpt|{SENTINEL})\.(\d+)")
_CHUNK = re.compile(r"\d+\.\d+\.\d+\.zst")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    number: int
    manifest: dict[str, Any]

    @property
    def summary(self) -> dict[str, Any]:
        return self.manifest["summary"]

    @property
    def chunks(self) -> dict[str, str]:
        rings = self.manifest["replay"].values()
        return {chunk["file"]: chunk["sha256"] for ring in rings for chunk in ring["chunks"]}


class CheckpointStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._latest: Checkpoint | None = None

    @property
    def _chunks(self) -> Path:
        return self.folder / "replay"

    @property
    def _none_yet(self) -> Path:
        """Tells a run that was killed before its first checkpoint from one that lost them all."""
        return self.folder / "no_checkpoint_yet"

    @property
    def awaits_first(self) -> bool:
        return self._none_yet.exists()

    def begin(self) -> None:
        """Readies the folder for a run that starts at step 0."""
        self.folder.mkdir(exist_ok=True)
        files.write_atomically(self._none_yet, b"")
        self.tidy(keep_last=1)

    def find_latest(self, notice: Callable[[str], None]) -> Checkpoint | None:
        """The newest checkpoint whose every byte is as it was written."""
        self._latest, problems = None, []
        for number in self._numbers():
            try:
                checkpoint = self._open(number)
                self._verify(checkpoint)
            except DamagedFileError as error:
                problems.append(f"Checkpoint {number} is unusable: {error.message}.")
                continue
            if problems:
                notice(f"{' '.join(problems)} Using checkpoint {number}.")
            self._latest = checkpoint
            return checkpoint
        if problems and (not self.awaits_first or any(self.folder.glob(f"{SENTINEL}.*[0-9]"))):
            raise DopaError(
                "\n".join(problems) + "\nNo checkpoint is usable, so nothing was changed. Restore "
                f"{self.folder} from a backup, or start again in another --base_dir."
            )
        return None

    @contextlib.contextmanager
    def writing(self, state: Tree, progress: Any, summary: dict[str, Any]) -> Iterator[None]:
        """Writes the next checkpoint, runs the block, and only then adds the sentinel."""
        number = self._latest.number + 1 if self._latest else 0
        try:
            checkpoint = self._write(number, state, progress, summary)
            yield
            digest = files.file_checksum(self._path(number) / "manifest.json")
            files.write_atomically(self._sentinel(number), f"{digest}\n".encode())
        except Exception:
            self.tidy(keep_last=None)  # on a full disk, give the space back
            raise
        self._latest = checkpoint

    def restore(self, checkpoint: Checkpoint, fresh: Tree) -> tuple[Tree, Any]:
        """Returns the state, in the place of the new run's `fresh` one, and the progress."""
        path = self._path(checkpoint.number)
        parts = trees.by_name(fresh, is_ring)
        rings = {name: part for name, part in parts.items() if is_ring(part)}
        if rings.keys() != checkpoint.manifest["replay"].keys():
            raise DopaError("only one of the two has a replay")
        others = _without_rings(fresh)
        empty = {name: x for name, x in trees.by_name(others).items() if x.size == 0}
        stored = trees.from_numpy(others, orbax_state.read(path / "state") | empty)
        parts |= trees.by_name(jax.tree.map(_in_place_of, others, stored))
        for name, ring in rings.items():
            parts[name] = restore_ring(ring, checkpoint.manifest["replay"][name], self._chunks)
        state = jax.tree.unflatten(jax.tree.structure(fresh, is_ring), parts.values())
        return state, plain_data.unpack((path / "progress.msgpack").read_bytes())

    def tidy(self, keep_last: int | None) -> None:
        """Removes torn, damaged and surplus checkpoints. It touches only names that dopa writes."""
        kept: list[Checkpoint] = []
        for number in self._numbers():
            if self._latest and number <= self._latest.number and len(kept) != keep_last:
                with contextlib.suppress(DamagedFileError):
                    kept.append(self._open(number))
                    continue
            self._sentinel(number).unlink(missing_ok=True)  # first, so that a kill leaves it torn
            if self._path(number).exists():
                shutil.rmtree(self._path(number))
        in_use = {name for checkpoint in kept for name in checkpoint.chunks}
        for path in [*self.folder.glob("*"), *self._chunks.glob("*")]:
            is_orphan = _CHUNK.fullmatch(path.name) and path.name not in in_use
            if is_orphan or path.name.endswith(files.PARTIAL_SUFFIX):
                path.unlink()
        if kept:
            self._none_yet.unlink(missing_ok=True)

    def _write(
        self, number: int, state: Tree, progress: Any, summary: dict[str, Any]
    ) -> Checkpoint:
        arrays = trees.to_numpy(_without_rings(state))
        for name, array in arrays.items():
            if array.dtype.kind in "fV" and np.isnan(array).any():
                raise DopaError(
                    f"At step {summary['env_steps']}, {name} holds NaN, so no checkpoint was "
                    "written. Lower the learning rate, or clip gradients or rewards."
                )
        path = self._path(number)
        self.folder.mkdir(exist_ok=True)
        path.mkdir()
        (path / "progress.msgpack").write_bytes(plain_data.pack(progress))
        orbax_state.write(path / "state", arrays)
        for entry in path.rglob("*"):
            files.sync(entry)
        contents = sorted(entry for entry in path.rglob("*") if entry.is_file())
        earlier = {}  # unless its chunks are all still there to be shared
        if self._latest and all((self._chunks / name).exists() for name in self._latest.chunks):
            earlier = self._latest.manifest["replay"]
        rings = [item for item in trees.by_name(state, is_ring).items() if is_ring(item[1])]
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "summary": summary,
            "files": {
                entry.relative_to(path).as_posix(): files.file_checksum(entry) for entry in contents
            },
            "replay": {
                name: save_ring(ring, earlier.get(name), self._chunks, f"{number}.{index}")
                for index, (name, ring) in enumerate(rings)
            },
        }
        files.write_atomically(path / "manifest.json", files.to_json(manifest))
        return Checkpoint(number, manifest)

    def _open(self, number: int) -> Checkpoint:
        path, sentinel = self._path(number) / "manifest.json", self._sentinel(number)
        if not sentinel.exists():
            raise DamagedFileError("it has no sentinel, so its writing was cut short")
        manifest = files.read_versioned(path, FORMAT, VERSION)
        # git may have changed the ends of their lines.
        text, digest = (each.read_bytes().replace(b"\r\n", b"\n") for each in (path, sentinel))
        if digest != f"{files.checksum(text)}\n".encode():
            raise DamagedFileError(f"{path} does not match the checksum in its sentinel")
        return Checkpoint(number, manifest)

    def _verify(self, checkpoint: Checkpoint) -> None:
        path = self._path(checkpoint.number)
        expected = {path / name: digest for name, digest in checkpoint.manifest["files"].items()}
        expected |= {self._chunks / name: digest for name, digest in checkpoint.chunks.items()}
        for file, digest in expected.items():
            if not file.is_file():
                raise DamagedFileError(f"{file} is missing")
            if files.file_checksum(file) != digest:
                raise DamagedFileError(f"{file} is cut short or changed (its checksum differs)")

    def _numbers(self) -> list[int]:
        matches = (_NUMBERED.fullmatch(path.name) for path in self.folder.glob("*"))
        return sorted({int(match[1]) for match in matches if match}, reverse=True)

    def _path(self, number: int) -> Path:
        return self.folder / f"ckpt.{number}"

    def _sentinel(self, number: int) -> Path:
        return self.folder / f"{SENTINEL}.{number}"


def _in_place_of(fresh: Any, stored: Any) -> Any:
    # Copied, since JAX may keep using NumPy's memory, and could then not update it in place.
    return jax.device_put(jax.numpy.array(stored), getattr(fresh, "sharding", None))


def _without_rings(state: Tree) -> Tree:
    return jax.tree.map(lambda node: None if is_ring(node) else node, state, is_leaf=is_ring)
