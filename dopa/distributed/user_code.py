"""Taking the user's own modules along, to nodes that lack them or have other versions.

Ray uploads `py_modules` only in `ray.init`, which the user's program may have called already. It
also imports its copy where the original is at hand, away from the data files beside it.
"""

import contextlib
import dataclasses
import importlib.util
import os
import sys
import sysconfig
import tempfile
from importlib.machinery import ModuleSpec
from pathlib import Path

from dopa import files
from dopa.downloads import cache_folder
from dopa.errors import DopaError

_INSTALLED = {"site-packages", "dist-packages"}


@dataclasses.dataclass(frozen=True)
class Module:
    """A top-level module or package."""

    name: str
    root: str  # the folder that it was imported from
    sources: dict[str, bytes]  # by their paths from there

    def is_importable(self) -> bool:
        """Whether an import in this process finds this very code."""
        with contextlib.suppress(OSError):
            if spec := importlib.util.find_spec(self.name):
                root = _path_of(spec).parent
                return all((root / name).read_bytes() == x for name, x in self.sources.items())
        return False

    def copy_here(self) -> str:
        """Returns a folder that holds nothing else, and so hides no other module."""
        folder = cache_folder() / "user_code" / files.checksum(repr(self.sources).encode())[:24]
        try:
            if not folder.exists():
                folder.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=folder.parent) as partial:
                    for name, text in self.sources.items():
                        Path(partial, name).parent.mkdir(parents=True, exist_ok=True)
                        Path(partial, name).write_bytes(text)
                    Path(partial).rename(folder)
        except OSError as error:
            if not os.path.isdir(folder):  # noqa: PTH112  # or another process was quicker
                raise DopaError(
                    f"A node cannot store your module {self.name}: {error}. Set DOPA_CACHE_DIR."
                ) from None
        return str(folder)


def collect() -> list[Module]:
    """The Python files of all that is imported, but neither installed nor dopa's."""
    standard_library, found = Path(sysconfig.get_path("stdlib")), []
    for name, module in list(sys.modules.items()):
        spec = vars(module).get("__spec__") if hasattr(module, "__dict__") else None
        if spec is None or spec.name != name or "." in name or name in ("dopa", "__main__"):
            continue
        path = _path_of(spec)
        is_installed = _INSTALLED & set(path.parts) or path.is_relative_to(standard_library)
        if is_installed or path.name.removesuffix(".py") != name or not path.exists():
            continue
        paths = sorted(path.rglob("*.py")) if path.is_dir() else [path]
        sources = {each.relative_to(path.parent).as_posix(): each.read_bytes() for each in paths}
        found.append(Module(name, str(path.parent.absolute()), sources))
    return found


def install(modules: list[Module]) -> None:
    """Through `sys.path`, which the processes that this one spawns inherit."""
    sys.path += [root for root in dict.fromkeys(x.root for x in modules) if root not in sys.path]
    sys.path[:0] = [module.copy_here() for module in modules if not module.is_importable()]


def _path_of(spec: ModuleSpec) -> Path:
    return Path(next(iter(spec.submodule_search_locations or ()), spec.origin or "?"))
