"""Runs the notebooks in a new environment that starts with Colab's packages, and has no card.

The first cell must bring JAX, jaxlib and the plugin to one version, with no restart. Then, shown a
card that JAX cannot use, it must stop. It downloads several GB. Run it with Colab's Python, 3.13.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.cards import pretend_cards
from tests.support.runs import ROOT

# From the pip-freeze files of github.com/googlecolab/backend-info, August 2026.
SHARED = """jax==0.7.2 jaxlib==0.7.2 flax==0.11.2 optax==0.2.8 orbax-checkpoint==0.12.4 numpy==2.1.3
scipy==1.16.3 ml_dtypes==0.6.0 pandas==2.2.3 matplotlib==3.10.0 psutil==5.9.5 filelock==3.32.3
msgpack==1.2.1 etils==1.14.0 tensorstore==0.1.85 requests==2.32.4 urllib3==2.5.0 packaging==26.3
platformdirs==4.11.3 cloudpickle==3.1.2 ipykernel==6.17.1 ipython==7.34.0 pip==24.1.2"""
RUNTIMES = {
    "gpu": """jax-cuda12-plugin==0.7.2 jax-cuda12-pjrt==0.7.2 gymnasium==1.3.0 ale-py==0.12.1
    gin-config==0.5.0 opencv-python-headless==5.0.0.93 pygame==2.6.1 pillow==11.3.0 rich==13.9.4
    protobuf==5.29.6 zstandard==0.25.0 nvidia-cublas-cu12==12.8.4.1 nvidia-cudnn-cu12==9.19.0.56
    nvidia-cuda-cupti-cu12==12.8.90 nvidia-cuda-nvcc-cu12==12.8.93 nvidia-cuda-nvrtc-cu12==12.8.93
    nvidia-cuda-runtime-cu12==12.8.90 nvidia-cufft-cu12==11.3.3.83 nvidia-nccl-cu12==2.28.9
    nvidia-cusolver-cu12==11.7.3.90 nvidia-cusparse-cu12==12.5.8.93 nvidia-nvshmem-cu12==3.4.5
    nvidia-nvjitlink-cu12==12.8.93""",
    "tpu": "libtpu==0.0.21.1 pillow==12.3.0 rich==15.0.0 protobuf==7.35.1",
    "cpu": "pillow==11.3.0 rich==13.9.4 protobuf==5.29.6",
}
# What Colab's kernel has imported before the first cell.
PRELUDE = """import sys, types, matplotlib.pyplot, numpy, pandas, PIL.Image, psutil, requests
sys.modules["google.colab"] = colab = types.ModuleType("google.colab")
colab.output = None  # JAX imports it"""
EXECUTE = """import nbclient, nbformat, sys
notebook = nbformat.read(sys.argv[1], 4)
try:
    nbclient.execute(notebook, timeout=3600)
except nbclient.exceptions.CellExecutionError as error:
    sys.exit(f"{error.ename}: {error.evalue}")
print(notebook.cells[2].outputs[-1].text)"""


def run_notebook(python, name, source, folder):
    """How it ended, its seconds, and the peak memory of all its processes."""
    notebook = json.loads((ROOT / "colab" / name).read_text())
    for cell in notebook["cells"]:
        text = "".join(cell["source"]).replace('SOURCE = ""', f"SOURCE = {source!r}")
        # Atari's would take hours here. Its memory is all taken at the start.
        cell["source"] = text.replace("STEPS = 100000", "STEPS = 1040")
    notebook["cells"].insert(0, notebook["cells"][1] | {"id": "prelude", "source": PRELUDE})
    (folder / name).write_text(json.dumps(notebook))
    started, peak = time.monotonic(), 0
    path = f"{folder / 'programs'}{os.pathsep}{python.parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(
            [python, "-c", EXECUTE, name],
            cwd=folder,
            env=os.environ | {"PATH": path, "PYDEVD_DISABLE_FILE_VALIDATION": "1"},
            stdout=output,
            stderr=output,
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = process.children(recursive=True)
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.2)
        output.seek(0)
        return process.returncode, output.read(), time.monotonic() - started, peak


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks.colab", description=__doc__)
    parser.add_argument("notebooks", nargs="*", help="such as quick_start.ipynb; by default all")
    parser.add_argument("--runtime", choices=RUNTIMES, default="gpu")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--source", default=str(ROOT), help="what the first cell installs")
    flags = parser.parse_args()
    names = flags.notebooks or sorted(path.name for path in (ROOT / "colab").glob("*.ipynb"))
    with tempfile.TemporaryDirectory() as scratch:
        folder, failed = Path(scratch), False
        subprocess.run([flags.python, "-m", "venv", folder / "venv"], check=True)
        python, pins = folder / "venv" / "bin" / "python", f"{SHARED} {RUNTIMES[flags.runtime]}"
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "nbclient", *pins.split()], check=True
        )
        for number, name in enumerate(names):
            source = "" if number else flags.source
            status, said, seconds, peak = run_notebook(python, name, source, folder)
            print(said if status or not number else "", end="")
            print(
                f"{name}: {'FAILED' if status else 'ran'} in {seconds:.0f} s, {peak / 1e9:.1f} GB"
            )
            failed |= bool(status)
        pretend_cards(folder / "programs")
        status, said, *_ = run_notebook(python, names[0], "", folder)
        print(f"With a card that JAX cannot use:\n{said}")
    sys.exit(failed or not (status and "cannot see this machine's GPU" in said))


if __name__ == "__main__":
    main()
