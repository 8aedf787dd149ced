"""Writes a trained policy as ONNX or StableHLO, which run without dopa. It acts greedily."""

from pathlib import Path

import dopa
from dopa import files
from dopa.command import add_policy_flags, create_parser, run_command
from dopa.errors import DopaError


def main() -> None:
    parser = create_parser("export", __doc__)
    add_policy_flags(parser)
    parser.add_argument("--output", required=True, metavar="FILE", help="a .onnx or .stablehlo")
    parser.add_argument(
        "--batch_size", type=int, default=1, metavar="N", help="observations in a call (default 1)"
    )
    flags = parser.parse_args()
    path = Path(flags.output).expanduser()
    if path.suffix.lower() not in (".onnx", ".stablehlo"):
        parser.error("--output must end in .onnx or .stablehlo.")
    if flags.batch_size < 1:
        parser.error("--batch_size must be 1 or more.")
    import jax  # too slow to import for --help

    from dopa.exporting.formats import WRITERS
    from dopa.exporting.signature import PolicyFunction

    policy = dopa.load_policy(flags.checkpoint, allow_imports=flags.allow_imports, greedy=True)
    function = PolicyFunction(policy, flags.batch_size)
    content = WRITERS[path.suffix.lower()](function)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write_atomically(path, content)
    except OSError as error:
        raise DopaError(f"Cannot write {path}: {error.strerror}.") from None
    print(f"Wrote {path}.")
    outputs = jax.eval_shape(function, function.inputs)
    for title, arrays in ("Inputs", function.inputs), ("Outputs", outputs):
        print(
            f"{title}:",
            *(f"{name}: {x.dtype}{list(x.shape)}" for name, x in arrays.items()),
            sep="\n    ",
        )
    if function.draws_at_random():
        print(
            "Note: This agent draws random numbers even when greedy. The file has one fixed draw."
        )


if __name__ == "__main__":
    run_command(main)
