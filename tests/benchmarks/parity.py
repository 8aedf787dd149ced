"""Compares dopa's updates with Dopamine's, Stable-Baselines3's and SBX's, number by number.

Both sides start from the same weights, and learn from the same experience with the same random
draws. A figure is an array's largest difference over its largest entry, for the worst array. The
exit status is 1 if one is beyond float32 rounding. docs/references.md lists the adjustments.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.parity import records
from tests.parity.cases import CASES
from tests.parity.records import Record

ROOT = Path(__file__).parents[2]
ENVIRONMENTS = dict.fromkeys(["dopamine", "dopamine_labs"], "dopamine")
ENVIRONMENTS |= dict.fromkeys(["sb3", "sb3_td3", "sbx"], "sb3")
INSTALL = "bash tests/benchmarks/contestants/install_peers.sh"


def run_peers(folder: Path, names: list[str]) -> dict[str, Record]:
    peers = dict.fromkeys(CASES[name].peer for name in names)
    pythons = {peer: folder.absolute() / ENVIRONMENTS[peer] / "bin" / "python" for peer in peers}
    for python in pythons.values():
        if not python.exists():
            sys.exit(f"There is no {python}. Install the peers with: {INSTALL} {folder}")
    with tempfile.TemporaryDirectory() as output:
        for peer, python in pythons.items():
            own = [name for name in names if CASES[name].peer == peer]
            print(f"Running {peer}: {' '.join(own)}", file=sys.stderr)
            result = subprocess.run(
                [python, "-m", f"tests.parity.peers.run_{peer}", output, *own],
                cwd=ROOT,
                env=os.environ | {"JAX_PLATFORMS": "cpu"},
                capture_output=True,
                text=True,
            )
            if result.returncode:
                sys.exit(f"{result.stderr}\n{peer} failed. Was it installed by `{INSTALL}`?")
        return {name: Record.load(Path(output) / f"{name}.npz") for name in names}


def report(name: str, record: Record, is_thinned: bool) -> bool:
    """Prints the case's line of the table, and returns whether it agrees."""
    from tests.parity import dopa_side  # so that --help and refusals do not wait for JAX

    ours = dopa_side.run(CASES[name], record.draws)
    found = records.differences(records.thinned(ours) if is_thinned else ours, record.results)
    cells = [name, record.version]
    for kind in records.KINDS:
        gaps = [gap for array, gap in found.items() if array.startswith(kind)]
        cells.append(f"{max(gaps):.1e}" if gaps else "")
    print(f"| {' | '.join(cells)} |", flush=True)
    wrong = records.beyond_rounding(found)
    for array, gap in wrong.items():
        print(f"{name}: {array} differs by {gap:.1e}", file=sys.stderr)
    return not wrong


def main() -> None:
    parser = argparse.ArgumentParser("python -m tests.benchmarks.parity", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"all by default: {', '.join(CASES)}")
    parser.add_argument(
        "--peers", type=Path, help=f"a folder made by `{INSTALL}`; otherwise the fixtures stand in"
    )
    parser.add_argument("--write", action="store_true", help="store the peers' numbers as fixtures")
    flags = parser.parse_args()
    names = flags.cases or list(CASES)
    if unknown := [name for name in names if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}. Choose from {', '.join(CASES)}")
    if flags.write and not flags.peers:
        parser.error("--write stores what the peers compute, so it needs --peers")

    if flags.peers:
        found = run_peers(flags.peers, names)
    else:
        found = {name: records.fixture(name) for name in names}
    if flags.write:
        for name, record in found.items():
            small = record._replace(results=records.thinned(record.results))
            small.save(records.FIXTURES / f"{name}.npz")
    print("| Case | Peer | Losses | Priorities | Weights | Outputs |\n|---|---|---|---|---|---|")
    failed = [name for name in names if not report(name, found[name], not flags.peers)]
    if failed:
        sys.exit(f"Beyond {records.TOLERANCE:g}: {', '.join(failed)}")
    print(f"\nAll agree to within {records.TOLERANCE:g}.")


if __name__ == "__main__":
    main()
