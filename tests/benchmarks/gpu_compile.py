"""Compiles the agents' `act` and `learn` for an H100, with no card, and shows what it would get.

XLA needs only the card's description and JAX's CUDA plugin, which is installed into dopa's cache
the first time (0.6 GB; Linux on x86-64). Nothing runs, so this says nothing of speed.
"""

import argparse
import importlib.metadata
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
from jax.experimental import topologies

from dopa.downloads import cache_folder
from dopa.replay.ring import is_ring
from tests.support.programs import act_and_learn, program_for
from tests.support.runs import assembled

CONFIGS = {
    "DQN": ["include 'dqn_gpu.gin'"],
    "DQN, one environment": ["include 'dqn.gin'"],
    "Rainbow": ["include 'rainbow_gpu.gin'"],
    "IQN": ["include 'implicit_quantile.gin'", "Runner.num_envs = 32"],
    "SAC": ["include 'sac_pendulum.gin'", "Runner.num_envs = 8", "ReplayBuffer.max_capacity = 1e6"],
    "PPO": ["include 'ppo_gpu.gin'"],
    "PQN": ["include 'pqn_gpu.gin'"],
}
COLUMNS = "Agent", "Program", "Loops of unknown length", "Conditionals", "Barriers"
COLUMNS += "Replay, MB", "Copies of it", "Scratch, MB"


def install_plugin():
    version = importlib.metadata.version("jaxlib")
    folder = cache_folder() / f"cuda-plugin-{version}"
    if not (folder / "installed").exists():
        print(f"Installing JAX's CUDA plugin in {folder}", file=sys.stderr)
        packages = f"jax-cuda12-pjrt=={version}", f"jax-cuda12-plugin=={version}"
        pip = sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--no-deps"
        subprocess.run([*pip, f"--target={folder}", *packages, "nvidia-cuda-nvcc-cu12"], check=True)
        (folder / "installed").touch()
    return folder


def h100():
    description = Path(__file__).with_name("h100.textproto").read_text()
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=description, topology="1x1x1"
    )
    return topology.devices[0]


def examine(lowered, ring_arrays):
    """The table's figures, and whether they are as they should be."""
    compiled = lowered.compile()
    text, memory = compiled.as_text(), compiled.memory_analysis()
    loops = sum("known_trip_count" not in line for line in re.findall(r".* while\(.*", text))
    conditionals = len(re.findall(r" conditional\(", text))
    barriers = lowered.as_text().count("optimization_barrier")
    sizes = [each.size * each.dtype.itemsize for each in ring_arrays]
    copies = ""
    if ring_arrays:
        largest = ring_arrays[sizes.index(max(sizes))]
        shapes = re.findall(r"= \w+\[([\d,]+)\]\S* copy(?:-start)?\(", text)
        copies = sum(largest.size == math.prod(map(int, shape.split(","))) for shape in shapes)
        copies += memory.alias_size_in_bytes < sum(sizes)  # its output is another array
    figures = [loops, conditionals, barriers, f"{sum(sizes) / 1e6:,.0f}" if sizes else "", copies]
    is_fit = not (loops or barriers or copies) and conditionals <= 1
    return [*figures, f"{memory.temp_size_in_bytes / 1e6:,.1f}"], is_fit


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks.gpu_compile", description=__doc__)
    parser.add_argument("agents", nargs="*", help=", ".join(map(repr, CONFIGS)))
    parser.add_argument("--gin_bindings", nargs="+", action="extend", default=[])
    parser.add_argument("--plugin", help="a folder that already holds the plugin and nvcc")
    flags = parser.parse_args()
    if unknown := [name for name in flags.agents if name not in CONFIGS]:
        parser.error(f"There is no agent {unknown[0]}. Choose from {', '.join(CONFIGS)}.")
    plugin = Path(flags.plugin or install_plugin()).absolute()
    sys.path.append(str(plugin))
    os.environ["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={plugin / 'nvidia' / 'cuda_nvcc'}"
    jax.config.update("jax_platforms", "cpu")
    card, unfit = h100(), []
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    for agent in flags.agents or CONFIGS:
        here = "Runner.num_workers = 0", "Runner.evaluation_steps = 0", *flags.gin_bindings
        with assembled(*CONFIGS[agent], *here) as assembly:
            program = program_for(card, assembly)
            rings = [x for x in jax.tree.leaves(program.state_shapes, is_ring) if is_ring(x)]
            for name, traced in act_and_learn(program).items():
                ring_arrays = jax.tree.leaves(rings) if name == "learn" else []
                figures, is_fit = examine(traced.lower(), ring_arrays)
                print("|", " | ".join(map(str, [agent, f"`{name}`", *figures])), "|", flush=True)
                unfit += [] if is_fit else [f"{agent}'s {name}"]
    if unfit:
        sys.exit(f"Not fit for the card: {', '.join(unfit)}.")


if __name__ == "__main__":
    main()
