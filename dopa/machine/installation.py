"""What is installed, whether it matches, and how to get JAX onto this machine's accelerator.

It imports no JAX, which may be what is broken.
"""

import importlib.metadata
import os
import platform
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement

import dopa
from dopa.machine import gpus

JAX_VERSIONS = ">=0.10.2,!=0.12.2"  # as in setup.cfg
_CORE = "jax", "jaxlib", "flax", "optax", "numpy", "gymnasium", "ale-py"
_PLUGINS = {  # by the extra, of JAX's and of dopa's, that installs them
    "cuda13": ("jax-cuda13-plugin", "jax-cuda13-pjrt"),
    "cuda12": ("jax-cuda12-plugin", "jax-cuda12-pjrt"),
    "tpu": ("libtpu",),
}
_PACKAGES = *_CORE, *(name for names in _PLUGINS.values() for name in names)
_GOOGLE, _TPUS = "0x1ae0", ("0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076")


def versions() -> dict[str, str]:
    found = {name: version for name in _PACKAGES if (version := _version(name))}
    return {"dopa": dopa.__version__, "python": platform.python_version(), **found}


def install_command(extra: str) -> str:
    """It keeps a jax that dopa can use, and brings jaxlib and the plugin to that one's version."""
    name = f"jax[{extra}]" if extra else "jax"
    return f'pip install "{name}{JAX_VERSIONS}"'


def repair_command() -> str:
    return install_command(",".join(_installed_extras()))


def mismatches() -> list[str]:
    """Each with its fix."""
    extras = _installed_extras()
    if {"cuda12", "cuda13"} <= {*extras}:
        return [
            "JAX's plugins for CUDA 12 and CUDA 13 are both installed, and only one can load. "
            f"Run: pip uninstall {' '.join(_PLUGINS['cuda12'])}"
        ]
    unmet = [*_unmet("dopa")]
    for extra in extras or [""]:
        unmet += [*_unmet("jax", extra), *(_unmet(_PLUGINS[extra][0]) if extra else ())]
    return [*dict.fromkeys(unmet)]


def accelerator() -> str | None:
    """This machine's, whether or not JAX can use it."""
    if cards := gpus.nvidia_cards():
        return f"GPU ({cards[0]})"
    if any(Path("/proc/driver/nvidia/gpus").glob("*")):
        return "NVIDIA GPU"
    return "TPU" if _has_tpu() else None


def remedy() -> str:
    """For a JAX that sees no accelerator: all that is known to stand in its way."""
    extras = _installed_extras()
    wanted = "tpu" if _has_tpu() else next((x for x in extras if x != "tpu"), "cuda12")
    if os.name == "nt":
        return f"JAX uses CUDA on Windows only inside WSL2. There, run: {install_command(wanted)}"
    causes = [*_hiding_variables(), *(mismatches() if extras else [])]
    if wanted not in extras:
        causes.append(f"JAX's build for it is not installed. Run: {install_command(wanted)}")
    if not accelerator():
        causes.append("nvidia-smi lists no card. Install its driver; in Docker, pass --gpus all.")
    return "\n".join(causes) or (
        "Its plugin is installed, but did not start. Update the driver, unset LD_LIBRARY_PATH if "
        f"it names another CUDA, and install any missing library: {install_command(wanted)}"
    )


def _hiding_variables() -> Iterator[str]:
    for name in "JAX_PLATFORMS", "JAX_PLATFORM_NAME":
        if os.environ.get(name, "").split(",")[0] == "cpu":
            yield f"{name}={os.environ[name]} keeps JAX on the CPU. Unset it."
    if (names := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        count, first = len(gpus.nvidia_cards()), next(iter(gpus.visible()), None)
        if first is None or (first.isdigit() and int(first) >= count > 0):
            yield f"CUDA_VISIBLE_DEVICES={names} names none of this machine's cards. Unset it."
    if all(map(os.environ.get, gpus.MEMORY_FRACTION_NAMES)):
        yield "JAX refuses {} beside {}. Unset the second.".format(*gpus.MEMORY_FRACTION_NAMES)


def _installed_extras() -> list[str]:
    return [extra for extra, names in _PLUGINS.items() if any(map(_version, names))]


def _unmet(owner: str, extra: str = "") -> Iterator[str]:
    """Of what `owner` asks of the packages in `versions`."""
    texts = [f"jax{JAX_VERSIONS}"] if owner == "dopa" else []  # a clone may not be installed
    texts += (_version(owner) and importlib.metadata.requires(owner)) or []
    for need in map(Requirement, texts):
        if need.name not in _PACKAGES or (
            need.marker and not need.marker.evaluate({"extra": extra})
        ):
            continue
        version, wanted = _version(need.name), f"{need.name}{need.specifier}"
        if not (version and need.specifier.contains(version, prereleases=True)):
            is_jaxs = need.name.startswith(("jax", "libtpu"))
            fix = repair_command() if is_jaxs else f'pip install "{wanted}"'
            yield f"{owner} needs {wanted}, but {version or 'none'} is installed. Run: {fix}"


def _version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _has_tpu() -> bool:
    return any(
        (device / "vendor").read_text().strip() == _GOOGLE
        and (device / "device").read_text().strip() in _TPUS
        for device in Path("/sys/bus/pci/devices").glob("*")
    )
