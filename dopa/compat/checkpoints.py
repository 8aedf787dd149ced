"""Dopamine's Atari checkpoints, of TensorFlow or JAX, as dopa policies."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from dopa.checkpoint.policy_folder import StoredPolicy, read_policy
from dopa.compat import layouts, published_checkpoints, tensor_bundle
from dopa.compat.pickles import read_pickle
from dopa.config.operative import OperativeConfig
from dopa.errors import DopaError
from dopa.files import DamagedFileError
from dopa.types import EnvSpec

_TENSORFLOW_FILE = re.compile(r"(.+)\.(index|meta|data-\d{5}-of-\d{5})")
_NUMBERED = re.compile(r"tf_ckpt-(\d+)\.index|ckpt\.(\d+)")
_SENTINEL = "sentinel_checkpoint_complete."
_PARTS = ".index", ".data-00000-of-00001", ".meta"
_PICKLE_START = b"\x80"


def read_any_policy(path: str | os.PathLike[str]) -> StoredPolicy:
    """Takes all that `dopa.load_policy` does."""
    return read_policy(path, read_checkpoint)


def read_checkpoint(name: str) -> StoredPolicy | None:
    """None if `name` is nothing of Dopamine's."""
    game = None
    if name.startswith(published_checkpoints.PREFIX):
        found, game = published_checkpoints.fetch(name)
    elif local := _find(Path(name).expanduser()):
        found = local
    else:
        return None
    try:
        num_actions, bindings, weights = layouts.convert(_read_layers(found))
    except DopaError as error:
        advice = ". Copy or download it again" if isinstance(error, DamagedFileError) else ""
        problem = error.message.removesuffix(".")
        raise DopaError(
            f"Cannot load the Dopamine checkpoint {found}: {problem}{advice}."
        ) from None
    bindings["dopa.Runner.create_environment_fn"] = "@dopa.create_atari_environment"
    if game:
        bindings["dopa.create_atari_environment.game_name"] = repr(game)
    screen = spaces.Box(0, 255, (84, 84), np.uint8)
    return StoredPolicy(
        found,
        EnvSpec(screen, spaces.Discrete(num_actions), stack_size=4),
        OperativeConfig(bindings, {}, []),
        weights | {"steps": np.zeros((), np.int32)},
    )


def _find(path: Path) -> Path | None:
    """A TensorFlow checkpoint's prefix, or a JAX checkpoint's file."""
    if path.is_dir():
        folders = path, path / "checkpoints", path / "tf_checkpoints"
        return next(filter(None, (_newest_in(each) for each in folders if each.is_dir())), None)
    if not path.is_file():
        return path if any(Path(f"{path}{end}").is_file() for end in _PARTS) else None
    if match := _TENSORFLOW_FILE.fullmatch(path.name):
        return path.with_name(match[1])
    if path.name == "checkpoint":  # TensorFlow's list of the others
        return _newest_in(path.parent)
    if match := re.fullmatch(rf"(ckpt\.|{_SENTINEL})(\d+)", path.name):
        return _numbered(path.parent, int(match[2]))
    with path.open("rb") as file:  # a browser may have saved it under another name
        return path if file.read(1) == _PICKLE_START else None


def _newest_in(folder: Path) -> Path | None:
    matches = [_NUMBERED.fullmatch(path.name) for path in folder.iterdir() if path.is_file()]
    numbers = {int(match[1] or match[2]) for match in matches if match}
    # The published folders have no sentinels. Where there are some, the others are unfinished.
    finished = {number for number in numbers if (folder / f"{_SENTINEL}{number}").exists()}
    return _numbered(folder, max(finished or numbers)) if numbers else None


def _numbered(folder: Path, number: int) -> Path:
    """A TensorFlow run has a ckpt.N too, without weights."""
    prefix = folder / f"tf_ckpt-{number}"
    return prefix if Path(f"{prefix}.index").exists() else folder / f"ckpt.{number}"


def _read_layers(path: Path) -> Any:
    if not path.is_file() and not re.fullmatch(r"ckpt\.\d+", path.name):
        return layouts.tensorflow_layers(tensor_bundle.read_bundle(path))
    bundle = read_pickle(path)
    params = bundle.get("online_params") if isinstance(bundle, dict) else None
    if not isinstance(params, dict):
        raise DopaError(
            "it holds no Q-network. A TensorFlow run keeps that beside it, in tf_ckpt-N.index and "
            "tf_ckpt-N.data-00000-of-00001"
        )
    return params.get("params", params)
