"""Times dopa and its peers in turn on the same work, and prints the ratios of their speeds.

Each starts once and warms up; then they take turns of a few seconds, so that all meet the machine
in much the same state. A round's ratio is to the fastest peer of that round.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
PEERS = {  # its virtual environment, its script, and that script's last arguments
    "Dopamine": ("dopamine", "run_dopamine.py"),
    "SB3": ("sb3", "run_baselines.py", "stable_baselines3"),
    "SBX": ("sb3", "run_baselines.py", "sbx"),
    "Rejax": ("rejax", "run_rejax.py"),
}


def nature_flops(sides):
    """Of a forward pass: the first convolution, all three, and the dense layer."""
    sizes = 8 * 8 * 4 * 32, 4 * 4 * 32 * 64, 3 * 3 * 64 * 64
    layers = [2 * side**2 * size for side, size in zip(sides, sizes, strict=True)]
    return layers[0], sum(layers), 2 * sides[-1] ** 2 * 64 * 512


def step_flops(sides, samples, target_passes):
    """Acting, and `samples` trained on. A gradient costs two passes; pixels need none."""
    first, convolutions, dense = nature_flops(sides)
    forward = convolutions + dense
    return forward + samples * ((3 + target_passes) * forward - first)


def iqn_step_flops():
    first, convolutions, dense = nature_flops(PADDED)
    embedding = dense * 64 / 512
    acting = convolutions + 32 * (dense + embedding)
    target = convolutions + (32 + 64) * (dense + embedding)
    return acting + 8 * (target + 3 * convolutions - first + 64 * (3 * dense + 2 * embedding))


class Workload(NamedTuple):
    peers: tuple[str, ...] = ()
    aim: float | None = None  # a ratio
    flops: float | None = None  # in matrix products and convolutions, for each step


PADDED, UNPADDED = (21, 11, 11), (20, 9, 7)
WORKLOADS = {
    "dqn_cartpole": Workload(("Dopamine", "SB3", "SBX"), 2.2),
    "dqn_pong": Workload(("Dopamine",), 2.4, step_flops(PADDED, 8, 1)),
    "rainbow_pong": Workload(("Dopamine",), 2.4, step_flops(PADDED, 8, 1)),
    "dqn_pong_unpadded": Workload(("SB3",), 1.3, step_flops(UNPADDED, 8, 1)),
    "iqn_pong": Workload(("Dopamine",), 1.3, iqn_step_flops()),
    "sac_pendulum": Workload(("SBX",), 1.4),
    "ppo_cartpole": Workload(("SB3", "SBX"), 3.2),
    "ppo_pong": Workload(("SB3",), 2.0, step_flops(UNPADDED, 4, 0)),
    "ppo_cartpole_fused": Workload(("Rejax",), 1.7),
    "ppo_cartpole_fused_16_seeds": Workload(("Rejax",), 1.7),
}


class Contestant(contextlib.AbstractContextManager):
    def __init__(self, python, script, *arguments, **variables):
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._started = time.perf_counter()
        self._process = subprocess.Popen(
            [python, HERE / "contestants" / script, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            env=os.environ | variables,
        )

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()
        self._errors.close()

    def hear(self):
        for line in self._process.stdout:
            if line.startswith("@"):
                return json.loads(line[1:]) | {"seconds": time.perf_counter() - self._started}
        self._errors.seek(0)
        sys.exit(f"{self._process.args[1]} failed:\n{self._errors.read()}")

    def take_turn(self, seconds):
        time.sleep(0.2)  # the last one's threads go to sleep
        print(seconds, file=self._process.stdin, flush=True)
        return self.hear()


def start_dopa(name, flags, scratch, *bindings):
    folder, config = tempfile.mkdtemp(dir=scratch), HERE / "workloads" / f"{name}.gin"
    arguments = f"--base_dir={folder}", f"--gin_files={config}", "--gin_bindings"
    bindings = "Runner.num_iterations = 20_000", *bindings, *flags.gin_bindings
    # Contestants share a GPU, so none may take most of its memory at the start.
    variables = {"DOPA_CACHE_DIR": scratch, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return Contestant(sys.executable, "run_dopa.py", *arguments, *bindings, **variables)


def play(name, workload, flags):
    """The seconds to dopa's first step, the first time with an empty cache; and the rounds."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as cleanup:
        first_steps = []
        for _ in range(1 + flags.rounds):
            cleanup.close()
            field = {"dopa": cleanup.enter_context(start_dopa(name, flags, scratch))}
            first_steps.append(field["dopa"].hear()["seconds"])
        for binding in flags.also:
            field[binding] = cleanup.enter_context(start_dopa(name, flags, scratch, binding))
        for peer in workload.peers if flags.peers else ():
            folder, script, *arguments = PEERS[peer]
            python = flags.peers / folder / "bin" / "python"
            field[peer] = cleanup.enter_context(Contestant(python, script, name, *arguments))
        for contestant in field.values():
            while "ready" not in contestant.hear():
                pass
        return first_steps, [
            {who: each.take_turn(flags.seconds) for who, each in field.items()}
            for _ in range(flags.rounds)
        ]


def describe(workload, first_steps, rounds):
    """The table's cells."""
    last, peers = rounds[-1], [who for who in rounds[-1] if who in PEERS]
    uncached, *cached = first_steps

    def speeds(who):
        values = (each[who]["speed"] for each in rounds)
        return " / ".join(f"{x:,.0f}" if x >= 100 else f"{x:.1f}" for x in values)

    def median(function):
        return statistics.median(map(function, rounds))

    def ratio(who, peers):
        if not peers:
            return ""
        return f"{median(lambda x: x[who]['speed'] / max(x[peer]['speed'] for peer in peers)):.2f}"

    share, memory = "", f"{last['dopa']['host_bytes'] / 1e9:.1f}"
    if workload.flops:
        part = median(lambda x: x["dopa"]["speed"] * workload.flops / x["dopa"]["flops"])
        share = f"{part:.0%} of {median(lambda x: x['dopa']['flops']) / 1e9:,.0f}"
    if on_device := last["dopa"]["device_bytes"]:
        memory += f" + {on_device / 1e9:.1f} on the {last['dopa']['device']}"
    return {
        "dopa, steps/s": speeds("dopa"),
        "Peers, steps/s": "; ".join(f"{peer} {speeds(peer)}" for peer in peers),
        "Ratio": ratio("dopa", peers),
        "Aim": f"{workload.aim:,}",
        **{f"With {who}": ratio(who, ["dopa"]) for who in last if who not in ("dopa", *PEERS)},
        "Share of GFLOP/s": share,
        "Peak GB": memory,
        "First step, s (no cache)": f"{statistics.median(cached):.1f} ({uncached:.1f})",
    }


def main():
    parser = argparse.ArgumentParser("python -m tests.benchmarks.speed", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--peers", type=Path, help="where contestants/install_peers.sh put them")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5, help="the least length of a turn")
    parser.add_argument(
        "--also", action="append", default=[], metavar="BINDING", help="time dopa with it too"
    )
    parser.add_argument("--gin_bindings", action="append", default=[])
    flags = parser.parse_args()
    if unknown := [name for name in flags.workloads if name not in WORKLOADS]:
        parser.error(f"There is no workload {unknown[0]}. Choose from {', '.join(WORKLOADS)}.")
    if flags.peers and not all((flags.peers / peer[0]).is_dir() for peer in PEERS.values()):
        parser.error(f"{flags.peers} lacks the peers. Run contestants/install_peers.sh on it.")
    if not flags.peers:
        print("No --peers, so dopa is timed alone.")
    for number, name in enumerate(flags.workloads or WORKLOADS):
        cells = {"Workload": f"`{name}`"} | describe(
            WORKLOADS[name], *play(name, WORKLOADS[name], flags)
        )
        if number == 0:
            print("|", " | ".join(cells), "|\n" + "|---" * len(cells) + "|")
        print("|", " | ".join(cells.values()), "|", flush=True)


if __name__ == "__main__":
    main()
