"""Taking the user's own modules along, to nodes that lack them or have other versions.

Ray's `py_modules` can only be given to `ray.init`, which is not always dopa's to call.
"""

import contextlib
import dataclasses
import importlib.machinery
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from dopa import files
from dopa.downloads import cache_folder

_INSTALLED = {"site-packages", "dist-packages"}


@dataclasses.dataclass(frozen=True)
class Module:
    """A top-level module or package."""

    name: str
    root: str  # the folder that it was imported from
    sources: dict[str, bytes]  # by their paths from there

    def place_here(self) -> str:
        """A folder to import it from. One that has it already may have its data files too."""
        for root in self.root, *sys.path:
            with contextlib.suppress(OSError):
                if all(
                    Path(root, name).read_bytes() == text for name, text in self.sources.items()
                ):
                    return root
        folder = cache_folder() / "user_code" / files.checksum(repr(self.sources).encode())[:24]
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            partial = Path(tempfile.mkdtemp(dir=folder.parent))
            for name, text in self.sources.items():
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                (partial / name).write_bytes(text)
            try:
                partial.rename(folder)
            except OSError:  # another process was quicker
                shutil.rmtree(partial)
        return str(folder)


def collect() -> list[Module]:
    """The Python files of all that is imported, but neither installed nor dopa's."""
    standard_library, found = Path(sysconfig.get_path("stdlib")), []
    for name, module in list(sys.modules.items()):
        spec = vars(module).get("__spec__") if hasattr(module, "__dict__") else None
        if spec is None or spec.name != name or "." in name or name in ("dopa", "__main__"):
            continue
        path = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or "?"))
        is_installed = _INSTALLED & set(path.parts) or path.is_relative_to(standard_library)
        if is_installed or path.name.removesuffix(".py") != name or not path.exists():
            continue
        paths = sorted(path.rglob("*.py")) if path.is_dir() else [path]
        sources = {each.relative_to(path.parent).as_posix(): each.read_bytes() for each in paths}
        found.append(Module(name, str(path.parent.absolute()), sources))
    return found


def install(modules: list[Module]) -> None:
    sys.meta_path.insert(0, _Finder({module.name: module for module in modules}))
    sys.path += {module.root for module in modules} - set(sys.path)  # for what they import later


@dataclasses.dataclass(frozen=True)
class _Finder:
    modules: dict[str, Module]

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in self.modules:
            return None
        return importlib.machinery.PathFinder.find_spec(name, [self.modules[name].place_here()])
