"""Keeping batched LAPACK calls out of the CPU's programs.

Such a call shares its matrices among XLA's threads, and waits for them from within one. As many
calls at once as there are threads wait for good. `vmap` makes them: of every orthogonal
initialiser, with several seeds or in an ensemble.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from dopa.runtime import traces

_LAPACK = {"cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu"}
_LAPACK |= {"ormqr", "qr", "schur", "svd", "triangular_solve", "tridiagonal"}


def call_unbatched(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, with each such call turned into a loop over its matrices."""
    # A new function, since JAX would reuse a trace that was made under other bindings.
    compiled = jax.jit(lambda *arguments: function(*arguments))
    traced = compiled.trace(*arguments)
    if not any(map(_is_batched, traces.equations(traced.jaxpr.jaxpr))):
        return compiled(*arguments)
    results = core.jaxpr_as_fun(_rewritten(traced.jaxpr))(*jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(traced.out_info), results)


def _is_batched(equation: Any) -> bool:
    return equation.primitive.name in _LAPACK and equation.invars[0].aval.ndim > 2


def _rewritten(part: Any) -> Any:
    """A program, or any parameter of an equation, which may hold programs."""
    if isinstance(part, core.Jaxpr):
        return part.replace(eqns=[_rewritten_equation(each) for each in part.eqns])
    if isinstance(part, core.ClosedJaxpr):
        return part.replace(jaxpr=_rewritten(part.jaxpr))
    if isinstance(part, tuple) and any(isinstance(x, core.ClosedJaxpr) for x in part):
        return getattr(part, "_make", tuple)(map(_rewritten, part))
    return part


def _rewritten_equation(equation: Any) -> Any:
    if not _is_batched(equation):
        return equation.replace(params={name: _rewritten(x) for name, x in equation.params.items()})

    def in_turn(*operands: Any) -> Any:
        if operands[0].ndim == 2:
            return equation.primitive.bind(*operands, **equation.params)
        return jax.lax.map(lambda parts: in_turn(*parts), operands)

    shapes = [jax.ShapeDtypeStruct(each.aval.shape, each.aval.dtype) for each in equation.invars]
    (call,) = jax.make_jaxpr(jax.jit(in_turn))(*shapes).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
