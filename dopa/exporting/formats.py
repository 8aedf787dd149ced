"""Writing a policy as ONNX, or as StableHLO."""

from collections.abc import Callable

import jax

from dopa.errors import require_extra
from dopa.exporting.signature import PolicyFunction

_PLATFORMS = "cpu", "cuda", "rocm", "tpu"


def to_onnx(function: PolicyFunction) -> bytes:
    require_extra("onnx", "Writing ONNX", "export", "onnx")
    from dopa.exporting.onnx_graph import Graph, Value
    from dopa.exporting.onnx_rules import RULES

    inputs = {name: Value(name, x.shape, x.dtype) for name, x in function.inputs.items()}
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(function.inputs)
    graph = Graph(RULES)
    outputs = dict(zip(sorted(shapes), graph.inline(traced, jax.tree.leaves(inputs)), strict=True))
    return graph.to_model([*inputs.values()], outputs).SerializeToString()


def to_stablehlo(function: PolicyFunction) -> bytes:
    require_extra("flatbuffers", "Writing StableHLO", "export", "flatbuffers")
    exported = jax.export.export(jax.jit(lambda x: function(x)), platforms=_PLATFORMS)
    return bytes(exported(function.inputs).serialize())


WRITERS: dict[str, Callable[[PolicyFunction], bytes]] = {
    ".onnx": to_onnx,
    ".stablehlo": to_stablehlo,
}
