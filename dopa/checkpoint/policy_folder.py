"""A policy on disk: `policy.json`, which describes it, and its weights in NumPy's .npz."""

import dataclasses
import io
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from dopa import downloads, files, remote
from dopa.checkpoint import trees
from dopa.checkpoint.model_card import MARK, model_card
from dopa.config.operative import OperativeConfig
from dopa.envs.spec_json import spec_from_json, spec_to_json
from dopa.errors import DopaError
from dopa.types import EnvSpec, Policy

FORMAT, VERSION = "dopa-policy", 2
_WEIGHTS = re.compile(r"weights-[0-9a-f]{12}\.npz")
_ZIP_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError  # the last: a password


@dataclasses.dataclass(frozen=True)
class StoredPolicy:
    folder: Path | str
    spec: EnvSpec
    config: OperativeConfig
    weights: dict[str, np.ndarray]

    @property
    def agent_name(self) -> str:
        return _agent_name(self.config) or "the same agent"


def write_policy(folder: Path, policy: Policy, spec: EnvSpec, config: OperativeConfig) -> None:
    """A kill at any moment leaves the old policy or the new one."""
    weights = trees.to_numpy(policy)
    for name, array in weights.items():
        if not np.isfinite(array).all():
            raise DopaError(
                f"At step {int(policy.steps)}, {name} is NaN or infinite, so nothing was saved. "
                "Lower the learning rate, or clip gradients or rewards."
            )
    archive = io.BytesIO()
    np.savez(archive, **weights)  # type: ignore[arg-type]
    digest = files.checksum(archive.getvalue())
    weights_name = f"weights-{digest[:12]}.npz"
    record = {
        "format": FORMAT,
        "version": VERSION,
        "env_steps": int(policy.steps),
        "weights": {"file": weights_name, "sha256": digest},
        "spec": spec_to_json(spec),
        "config": dataclasses.asdict(config),
    }
    folder.mkdir(parents=True, exist_ok=True)
    files.write_atomically(folder / weights_name, archive.getvalue())
    files.write_atomically(folder / "policy.json", files.to_json(record))
    for path in folder.iterdir():
        if (
            _WEIGHTS.fullmatch(path.name.removesuffix(files.PARTIAL_SUFFIX))
            and path.name != weights_name
        ):
            path.unlink()
    if not (card := folder / "README.md").exists() or MARK.encode() in card.read_bytes():
        text = model_card(_agent_name(config) or "unnamed", spec, config, int(policy.steps))
        files.write_atomically(card, text.encode())


def _agent_name(config: OperativeConfig) -> str | None:
    text = config.bound.get("dopa.Runner.create_agent_fn", "")
    return text.removeprefix("@").removeprefix("dopa.") if "@" in text else None


def read_policy(
    path: str | os.PathLike[str], read_other: Callable[[str], StoredPolicy | None] = lambda _: None
) -> StoredPolicy:
    """`read_other` is for what is no policy of dopa's. It returns None if it cannot read it."""
    name = os.fspath(path)
    if name.startswith(("http://", "https://")):
        with tempfile.TemporaryDirectory() as scratch:  # not cached: what is there may change
            downloads.download(name, archive := Path(scratch, "policy.zip"), lambda _: None)
            return _read_archive(archive, name)
    if isinstance(address := remote.locate(name), remote.Address):
        return _read_remote(address)
    local = files.find_shipped(name, "policies") or Path(name).expanduser()
    if local.suffix == ".zip" and local.is_file():
        return _read_archive(local, name)
    folder = _find_folder(local)
    if stored := _read_checked(folder, folder) if folder else read_other(name):
        return stored
    if not local.exists():
        raise DopaError(f"{local} does not exist. Give a run's folder or its policy folder.")
    raise DopaError(
        f"{local} holds no policy.json or policy/policy.json, and no other checkpoint that dopa "
        "reads. Give a run's folder, once it has written a checkpoint, or its policy folder."
    )


def _read_remote(address: remote.Address) -> StoredPolicy:
    if address.path.endswith(".zip") and address.is_file():
        return _read_archive(io.BytesIO(address.read_bytes()), str(address))
    for folder in address, address / "policy":
        if (folder / "policy.json").is_file():
            return _read_checked(folder, str(folder))
    raise DopaError(
        f"{address} holds no policy.json or policy/policy.json that you may read. Give a run's "
        "folder, once it has written a checkpoint, or its policy folder."
    )


def _read_archive(path: Path | io.BytesIO, title: str) -> StoredPolicy:
    """Nothing is unpacked onto the disk, so the names in it can do no harm."""
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise DopaError(f"{title} is not a whole zip file. Give a zipped policy folder.") from None
    with archive:
        records = [name for name in archive.namelist() if name.split("/")[-1] == "policy.json"]
        if len(records) != 1:
            raise DopaError(f"{title} holds {len(records)} policies. Zip one policy folder.")
        return _read_checked(zipfile.Path(archive, records[0].removesuffix("policy.json")), title)


def _read_checked(folder: Any, title: Path | str) -> StoredPolicy:
    try:
        try:
            return _read(folder, title)
        except FileNotFoundError:
            return _read(folder, title)  # a live run replaced the weights between the two reads
    except FileNotFoundError as error:
        problem = f"{error.filename or error} is missing"
    except files.DamagedFileError as error:
        problem = error.message
    except (AssertionError, KeyError, TypeError, ValueError, *_ZIP_ERRORS) as error:
        problem = f"its contents make no sense ({error!r:.100})"
    raise DopaError(f"The policy in {title} is damaged: {problem}. Copy or download it again.")


def _find_folder(path: Path) -> Path | None:
    if path.is_file():
        is_part = path.name == "policy.json" or _WEIGHTS.fullmatch(path.name)
        folders = [path.parent] if is_part else []
    else:
        folders = [path, path / "policy"]
    return next((folder for folder in folders if (folder / "policy.json").is_file()), None)


def _read(folder: Path, title: Path | str) -> StoredPolicy:
    record = files.read_versioned(folder / "policy.json", FORMAT, VERSION)
    if not _WEIGHTS.fullmatch(name := record["weights"]["file"]):
        raise files.DamagedFileError(f"{name!r} is no name for weights")
    content = (folder / name).read_bytes()
    if files.checksum(content) != record["weights"]["sha256"]:
        raise files.DamagedFileError(f"{name} is cut short or changed (its checksum differs)")
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        weights: dict[str, Any] = dict(archive)
    weights.pop("allow_pickle", None)  # dopa once passed that option, which NumPy 2.1 stored
    return StoredPolicy(
        title, spec_from_json(record["spec"]), OperativeConfig(**record["config"]), weights
    )
