"""What a traced program computes, before it is compiled."""

from collections.abc import Iterator
from typing import Any

from jax.extend.core import jaxprs_in_params


def equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def arrays(jaxpr: Any) -> set[Any]:
    """The shapes and dtypes of all its intermediate results."""
    results = {result.aval for equation in equations(jaxpr) for result in equation.outvars}
    return {each for each in results if hasattr(each, "shape")}
