"""JAX's primitives in ONNX's operators: those that the forward pass of a network has."""

import functools
import math
import string
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dopa.exporting.onnx_graph import Graph, Operand, Rule, Value, untranslatable

_SAME_DTYPE = {
    **{x.lower(): x for x in "Abs Add Ceil Cos Div Erf Exp Floor Log Max Min Mul Neg".split()},  # noqa: SIM905
    **{x.lower(): x for x in "Round Sign Sin Sqrt Sub Tan Tanh Atan Cosh Sinh".split()},  # noqa: SIM905
    "logistic": "Sigmoid",
}
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_REDUCTIONS = {"sum": "Sum", "max": "Max", "min": "Min", "prod": "Prod", "and": "Min", "or": "Max"}
_IN_OTHER_PRIMITIVES = {
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "erfc": lambda x: 1 - jax.lax.erf(x),
    "expm1": lambda x: jnp.exp(x) - 1,
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "log1p": lambda x: jnp.log(1 + x),
    "ne": lambda x, y: ~(x == y),
    "rsqrt": lambda x: 1 / jnp.sqrt(x),
    "square": lambda x: x * x,
}


def _widened(graph: Graph, x: Operand) -> Operand:
    """Runtimes have few kernels for flags and narrow numbers."""
    wide = np.float32 if jnp.issubdtype(x.dtype, jnp.floating) else np.int32
    return x if x.dtype == wide else graph.cast(x, wide)


def _narrowed(graph: Graph, x: str, dtype: Any) -> str:
    return x if dtype in (np.float32, np.int32) else graph.cast(x, dtype)


def _arithmetic(kind: str, graph: Graph, *xs: Operand, **_: Any) -> str:
    result = graph.node(kind, *(_widened(graph, x) for x in xs))
    return result if kind in _COMPARISONS.values() else _narrowed(graph, result, xs[0].dtype)


def _logic(kind: str, graph: Graph, *xs: Operand) -> str:
    return graph.node(kind if xs[0].dtype == bool else f"Bitwise{kind}", *xs)


def _reduce(kind: str, graph: Graph, x: Value, *, axes: Sequence[int], **_: Any) -> str:
    options = {"keepdims": 0, "noop_with_empty_axes": 1}
    return _narrowed(graph, graph.node(kind, _widened(graph, x), list(axes), **options), x.dtype)


def _arg(kind: str, graph: Graph, x: Value, *, axes: Sequence[int], index_dtype: Any) -> str:
    return graph.cast(graph.node(kind, _widened(graph, x), axis=axes[0], keepdims=0), index_dtype)


def _select(graph: Graph, which: Operand, *cases: Operand) -> str:
    result, *others = (_widened(graph, x) for x in cases)
    for index, case in enumerate(others, 1):
        is_chosen = graph.node("Equal", _widened(graph, which), np.int32(index))
        result = graph.node("Where", is_chosen, case, result)
    return _narrowed(graph, result, cases[0].dtype)


def _broadcast(graph: Graph, x: Value, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> str:
    sides = dict(zip(broadcast_dimensions, x.shape, strict=True))
    aligned = graph.node("Reshape", x, [sides.get(axis, 1) for axis in range(len(shape))])
    return graph.node("Expand", aligned, list(shape))


def _reshape(graph: Graph, x: Operand, *, new_sizes: Any, dimensions: Any, **_: Any) -> str:
    x = graph.node("Transpose", x, perm=dimensions) if dimensions else x
    return graph.node("Reshape", x, list(new_sizes), allowzero=1)


def _slice(graph: Graph, x: Value, *, start_indices: Any, limit_indices: Any, strides: Any) -> str:
    axes, steps = list(range(len(x.shape))), strides or [1] * len(x.shape)
    return graph.node("Slice", x, list(start_indices), list(limit_indices), axes, list(steps))


def _split(graph: Graph, x: Value, *, sizes: Sequence[int], axis: int) -> list[str]:
    ends = np.cumsum(sizes).tolist()
    return [
        graph.node("Slice", x, [end - n], [end], [axis]) for n, end in zip(sizes, ends, strict=True)
    ]


def _pad(graph: Graph, x: Operand, value: Operand, *, padding_config: Any) -> str:
    before, after, between = zip(*padding_config, strict=True)
    if any(between):
        raise untranslatable("padding between an array's entries")
    return graph.node("Pad", x, [*before, *after], value)


def _dot(graph: Graph, x: Operand, y: Operand, *, dimension_numbers: Any, **_: Any) -> str:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    if len(y.shape) == 2 and not x_batch and (*x_summed, *y_summed) == (len(x.shape) - 1, 0):
        return graph.node("MatMul", x, y)
    left = list(string.ascii_lowercase[: len(x.shape)])
    right = list(string.ascii_lowercase[len(left) :][: len(y.shape)])
    for ours, theirs in zip([*x_summed, *x_batch], [*y_summed, *y_batch], strict=True):
        right[theirs] = left[ours]
    kept = [left[axis] for axis in x_batch] + [
        a for a in left + right if (a in left) != (a in right)
    ]
    return graph.node(
        "Einsum", x, y, equation="{},{}->{}".format(*map("".join, (left, right, kept)))
    )


def _convolve(graph: Graph, x: Operand, kernel: Operand, **given: Any) -> str:
    if set(given["lhs_dilation"]) != {1} or given["batch_group_count"] != 1:
        raise untranslatable("a transposed convolution")
    images, weights, outputs = given["dimension_numbers"]
    result = graph.node(
        "Conv",
        graph.node("Transpose", x, perm=images),
        *graph.call(lambda kernel: kernel.transpose(weights), kernel),
        strides=given["window_strides"],
        pads=np.array(given["padding"]).T.ravel().tolist(),
        dilations=given["rhs_dilation"],
        group=given["feature_group_count"],
    )
    return graph.node("Transpose", result, perm=np.argsort(outputs).tolist())


def _pool(kind: str, graph: Graph, x: Value, **given: Any) -> str:
    """Over the axes between the first and the last, as Flax pools."""
    window, strides, pads = given["window_dimensions"], given["window_strides"], given["padding"]
    ends = {each[end] for each in (window, strides) for end in (0, -1)}
    if {*ends, *given["base_dilation"], *given["window_dilation"]} != {1}:
        raise untranslatable("pooling that is dilated, or across channels")
    order = [0, len(window) - 1, *range(1, len(window) - 1)]
    result = graph.node(
        kind,
        graph.node("Transpose", x, perm=order),
        kernel_shape=window[1:-1],
        strides=strides[1:-1],
        pads=np.array(pads[1:-1]).T.ravel().tolist(),
        **({"count_include_pad": 1} if kind == "AveragePool" else {}),
    )
    if kind == "AveragePool":
        result = graph.node("Mul", result, np.array(math.prod(window), x.dtype))
    return graph.node("Transpose", result, perm=np.argsort(order).tolist())


def _take_flat(graph: Graph, x: Operand, places: Any, *operands: Operand) -> str:
    """`places` gets the array of x's flat indices, with `operands`, and returns those to take."""
    (indices,) = graph.call(
        functools.partial(places, np.arange(math.prod(x.shape), dtype="i4").reshape(x.shape)),
        *operands,
    )
    return graph.node("Gather", graph.node("Reshape", x, [-1]), indices)


def _strides(shape: Sequence[int]) -> np.ndarray:
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int32)


def _gather(graph: Graph, x: Operand, starts: Operand, **given: Any) -> str:
    """A slice's flat indices are those of the slice at 0, moved by its start."""
    numbers, sizes = given["dimension_numbers"], given["slice_sizes"]
    axes = list(numbers.start_index_map)

    def places(flat: Any, starts: Any) -> Any:
        at_zero = jax.lax.gather(
            flat, np.zeros(starts.shape, np.int32), numbers, sizes, mode="clip"
        )
        starts = starts.astype(np.int32).clip(0, np.subtract(x.shape, sizes)[axes])
        moved = (starts * _strides(x.shape)[axes]).sum(-1)
        return at_zero + jnp.expand_dims(moved, numbers.offset_dims)

    return _take_flat(graph, x, places, starts)


def _dynamic_slice(graph: Graph, x: Operand, *starts: Operand, slice_sizes: Any) -> str:
    def places(flat: Any, *starts: Any) -> Any:
        inside = map(jnp.clip, starts, [0] * len(starts), np.subtract(x.shape, slice_sizes))
        moved = sum(map(jnp.multiply, inside, _strides(x.shape)))
        return flat[tuple(map(slice, slice_sizes))] + moved

    return _take_flat(graph, x, places, *starts)


def _scan(graph: Graph, *xs: Operand, jaxpr: Any, length: int, reverse: bool, **given: Any) -> Any:
    """Unrolled: a recurrent layer takes one turn when it acts."""
    first, last = given["num_consts"], given["num_consts"] + given["num_carry"]
    carry, turns = list(xs[first:last]), list[Any]()
    for turn in range(length)[:: -1 if reverse else 1]:
        parts = graph.call(lambda *each, at=turn: [x[at] for x in each], *xs[last:])
        results = graph.inline(jaxpr, [*xs[:first], *carry, *parts])
        carry = results[: len(carry)]
        turns.insert(0 if reverse else len(turns), results[len(carry) :])
    stack = [graph.call(lambda *x: jnp.stack(x), *each)[0] for each in zip(*turns, strict=True)]
    return carry + stack


def _cond(graph: Graph, index: Operand, *xs: Operand, branches: Any, **_: Any) -> list[Operand]:
    if not isinstance(index, Value):
        return graph.inline(branches[int(index)], xs)
    results = [graph.inline(branch, xs) for branch in branches]
    return [_select(graph, index, *cases) for cases in zip(*results, strict=True)]


def _shift_right(graph: Graph, x: Operand, count: Operand) -> list[Operand]:
    """ONNX shifts only unsigned numbers. A negative one is shifted with its bits inverted."""
    (sign,) = graph.call(lambda x: jnp.where(x < 0, -1, 0).astype(x.dtype), x)
    unsigned = (graph.cast(y, np.uint32) for y in (*graph.call(jnp.bitwise_xor, x, sign), count))
    shifted = graph.cast(graph.node("BitShift", *unsigned, direction="RIGHT"), x.dtype)
    return [graph.node("BitwiseXor", shifted, sign)]


def _in_other_primitives(function: Any, graph: Graph, *xs: Operand, **_: Any) -> list[Operand]:
    return graph.call(function, *xs)


def _unchanged(graph: Graph, *xs: Operand, **_: Any) -> list[Operand]:
    return list(xs)


def _each(rule: Rule, kinds: dict[str, Any]) -> dict[str, Rule]:
    return {name: functools.partial(rule, kind) for name, kind in kinds.items()}


RULES: dict[str, Rule] = {
    **_each(_arithmetic, _SAME_DTYPE | _COMPARISONS | {"pow": "Pow", "add_any": "Add"}),
    **_each(_logic, {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}),
    **_each(_reduce, {f"reduce_{name}": f"Reduce{x}" for name, x in _REDUCTIONS.items()}),
    **_each(_arg, {"argmax": "ArgMax", "argmin": "ArgMin"}),
    **_each(_pool, {"reduce_window_max": "MaxPool", "reduce_window_sum": "AveragePool"}),
    **_each(_in_other_primitives, _IN_OTHER_PRIMITIVES),
    **dict.fromkeys(["copy", "name", "optimization_barrier", "stop_gradient"], _unchanged),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda graph, *xs, dimension: graph.node("Concat", *xs, axis=dimension),
    "cond": _cond,
    "conv_general_dilated": _convolve,
    "convert_element_type": lambda graph, x, new_dtype, **_: graph.cast(x, new_dtype),
    "cumsum": lambda graph, x, axis, reverse: graph.node(
        "CumSum", x, np.int64(axis), reverse=int(reverse)
    ),
    "dot_general": _dot,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "integer_pow": lambda graph, x, y: graph.node("Pow", x, np.array(y, x.dtype)),
    "pad": _pad,
    "rem": lambda graph, x, y: graph.node("Mod", x, y, fmod=1),
    "reshape": _reshape,
    "rev": lambda graph, x, dimensions: _take_flat(graph, x, lambda i: np.flip(i, dimensions)),
    "scan": _scan,
    "select_n": _select,
    "shift_right_arithmetic": _shift_right,
    "slice": _slice,
    "split": _split,
    "squeeze": lambda graph, x, dimensions: graph.node("Squeeze", x, list(dimensions)),
    "stack": lambda graph, *xs, axis: graph.node(
        "Concat", *(graph.node("Unsqueeze", x, [axis]) for x in xs), axis=axis
    ),
    "tile": lambda graph, x, reps: graph.node("Tile", x, list(reps)),
    "transpose": lambda graph, x, permutation: graph.node("Transpose", x, perm=permutation),
    "unstack": lambda graph, x, axis: [
        graph.node("Gather", x, np.int64(index), axis=axis) for index in range(x.shape[axis])
    ],
}
