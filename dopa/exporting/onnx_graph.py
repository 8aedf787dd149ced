"""An ONNX graph under construction, and the walk over a jaxpr that fills it.

What depends on no input, such as the weights' arithmetic and random draws, is computed now.
"""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from onnx import helper, numpy_helper

import dopa
from dopa.errors import DopaError

OPSET, _IR_VERSION = 19, 9
_CALLS = {  # primitives that only wrap a jaxpr, and the parameter that holds it
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


@dataclasses.dataclass(frozen=True)
class Value:
    """An array that depends on the inputs."""

    name: str
    shape: tuple[int, ...]
    dtype: Any


Operand = Any  # a Value, or an array that is known
Rule = Callable[..., Any]  # from a graph, a primitive's operands and its parameters


class Graph:
    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self._rules = rules
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[int, tuple[Any, onnx.TensorProto]] = {}  # by identity
        self._names = (f"_{number}" for number in itertools.count())

    def node(self, kind: str, *inputs: Operand, **attributes: Any) -> str:
        """Returns the name of its output. Its inputs can be such names too."""
        output = next(self._names)
        self._nodes.append(
            helper.make_node(kind, [*map(self._name, inputs)], [output], **attributes)
        )
        return output

    def cast(self, x: Operand, dtype: Any) -> str:
        return self.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def call(self, function: Callable[..., Any], *operands: Operand) -> list[Operand]:
        """Translates a JAX function, so that a rule can be written in other primitives."""
        shapes = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands)
        return self.inline(jax.make_jaxpr(function)(*shapes), operands)

    def inline(self, closed: Any, operands: Sequence[Operand]) -> list[Operand]:
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", [])
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *operands], strict=True))

        def read(x: Any) -> Operand:
            return known[x] if isinstance(x, core.Var) else np.asarray(x.val, x.aval.dtype)

        for equation in jaxpr.eqns:
            results = self._translate(equation, [*map(read, equation.invars)])
            results = results if isinstance(results, list) else [results]
            for variable, x in zip(equation.outvars, results, strict=True):
                shape, dtype = variable.aval.shape, variable.aval.dtype
                known[variable] = Value(x, shape, dtype) if isinstance(x, str) else x
        return [*map(read, jaxpr.outvars)]

    def to_model(self, inputs: Sequence[Value], outputs: dict[str, Operand]) -> onnx.ModelProto:
        for name, x in outputs.items():
            self._nodes.append(helper.make_node("Identity", [self._name(x)], [name]))
        needed, nodes = set(outputs), []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        graph = helper.make_graph(
            nodes[::-1],
            "policy",
            [_describe(x.name, x) for x in inputs],
            [_describe(name, x) for name, x in outputs.items()],
            [tensor for _, tensor in self._constants.values() if tensor.name in needed],
        )
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=_IR_VERSION,
            producer_name="dopa",
            producer_version=dopa.__version__,
        )

    def _translate(self, equation: Any, operands: list[Operand]) -> Any:
        primitive, parameters = equation.primitive, equation.params
        if primitive.name in _CALLS:
            return self.inline(parameters[_CALLS[primitive.name]], operands)
        if not any(isinstance(x, Value) for x in operands):
            results = primitive.bind(*operands, **parameters)
            return list(results) if primitive.multiple_results else results
        if primitive.name not in self._rules:
            raise untranslatable(f"JAX's {primitive.name}")
        return self._rules[primitive.name](self, *operands, **parameters)

    def _name(self, x: Operand) -> str:
        if isinstance(x, Value | str):
            return x if isinstance(x, str) else x.name
        if id(x) not in self._constants:
            array = np.array(x, np.int64 if isinstance(x, list | tuple) else None)
            self._constants[id(x)] = x, numpy_helper.from_array(array, next(self._names))
        return self._constants[id(x)][1].name


def untranslatable(what: str) -> DopaError:
    return DopaError(
        f"The policy uses {what}, which dopa cannot write as ONNX. Export it as .stablehlo, or "
        "write that part of the network in other operations."
    )


def _describe(name: str, x: Operand) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))
    return helper.make_tensor_value_info(name, kind, x.shape)
