"""GPUs that are not there: an `nvidia-smi` that lists them, and packages that look installed."""

import stat

H100 = "NVIDIA H100 80GB HBM3"


def pretend_cards(folder, *cards):
    """Each is a name and its free MiB. Put `folder` on the PATH."""
    numbered = list(enumerate(cards or [(H100, 81_000)]))
    listing = "".join(f"GPU {n}: {name} (UUID: GPU-{n}abc)\n" for n, (name, _) in numbered)
    table = "".join(f"{n}, GPU-{n}abc, {name}, {free}\n" for n, (name, free) in numbered)
    folder.mkdir(exist_ok=True)
    program = folder / "nvidia-smi"
    program.write_text(f"#!/bin/sh\n[ $1 = -L ] && printf '{listing}' || printf '{table}'\n")
    program.chmod(stat.S_IRWXU)
    return folder


def pretend_installed(folder, name, version, *requirements):
    """Put `folder` on Python's path."""
    record = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    record.mkdir(parents=True)
    lines = f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {x}" for x in requirements)
    (record / "METADATA").write_text("\n".join(["Metadata-Version: 2.1", *lines]))
