"""Finding gin files, and reading them however an editor saved them."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from dopa.errors import DopaError, did_you_mean
from dopa.files import shipped

SHIPPED = shipped("gin_configs")


def find_files(names: Iterable[str | os.PathLike[str]]) -> Iterator[Path]:
    for name in (os.fspath(each) for each in names):
        is_one_file = _is_file(Path(name).expanduser())  # its name may hold a comma
        for part in [name] if is_one_file else filter(None, map(str.strip, name.split(","))):
            yield find_file(part)


def find_file(name: str, included_from: Path | None = None) -> Path:
    """Looks beside the including file, in the current folder, then among dopa's own configs."""
    path = Path(name).expanduser()
    candidates = [included_from.parent / path, path] if included_from else [path]
    if path.parent in (Path(), Path("gin_configs")):
        candidates.append(SHIPPED / path.name)
    if path.name and path.suffix != ".gin":
        candidates += [each.with_name(each.name + ".gin") for each in candidates]
    found = [candidate.resolve() for candidate in candidates if _is_file(candidate)]
    if found:
        # A user's dqn.gin that includes 'dqn.gin' means dopa's.
        return next((each for each in found if each != included_from), found[0])
    nearby = [
        each.name for folder in (SHIPPED, candidates[0].parent) for each in folder.glob("*.gin")
    ]
    hint = did_you_mean(path.name, nearby) or f" dopa's own configs are in {SHIPPED}."
    raise DopaError(f"There is no gin file {name!r}.{hint}")


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113  # Path.is_file raises where a name is too long


def read_text(path: Path) -> str:
    """Bytes that are not UTF-8 or UTF-16 may be in a comment. The parser refuses them elsewhere."""
    try:
        return path.read_text(json.detect_encoding(path.read_bytes()), errors="replace")
    except OSError as error:
        raise DopaError(f"Cannot read {path}: {error.strerror}.") from None
