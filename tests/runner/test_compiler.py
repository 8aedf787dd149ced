import functools
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dopa.runtime.compiler import Compiler
from tests.support.runs import execute

PRODUCTS = """
import faulthandler

import jax
import numpy as np

from dopa.runtime.compiler import Compiler, Threads

compiler = Compiler(jax.devices("cpu")[:1])
for threads in Threads:
    for columns in 28, 31:
        faulthandler.dump_traceback_later(15, exit=True)  # before an endless compile fills memory
        multiply = compiler.jit(lambda a, b: a @ b, threads)
        print(multiply(np.ones((16, 16), "f"), np.ones((16, columns), "f")).tolist()[-1][-1])
"""


def test_small_products_compile_with_every_optimisation_on():
    """The other tests turn XLA's optimisations off. These shapes can hang it with AVX-512."""
    result = execute(
        [sys.executable, "-c", PRODUCTS], JAX_DISABLE_MOST_OPTIMIZATIONS="False", XLA_FLAGS=""
    )
    assert result.returncode == 0, result.stdout
    assert result.stdout.splitlines()[-6:] == ["16.0"] * 6


ENSEMBLES = """
import faulthandler

import flax.linen as nn
import gin
import jax

from dopa.runtime.keys import Stream, key_index
from tests.support.runs import assembled, small


@gin.configurable
class Ensembles(nn.Module):
    num_actions: int

    @nn.compact
    def __call__(self, x):
        ensemble = nn.vmap(nn.Dense, {"params": 0}, {"params": True}, None, axis_size=16)
        for width in 64, 65, 66, 67, self.num_actions:
            x = ensemble(width, kernel_init=nn.initializers.orthogonal())(x).mean(0)
        return x


with assembled(*small(), "DQNAgent.network = @Ensembles") as assembly:
    faulthandler.dump_traceback_later(60, exit=True)
    for seed in range(100):
        jax.block_until_ready(assembly.plan.program.init(key_index(seed, Stream.INIT), None))
"""


@pytest.mark.exhaustive
def test_batched_lapack_calls_of_the_users_own_do_not_deadlock():
    result = execute([sys.executable, "-c", ENSEMBLES], JAX_NUM_CPU_DEVICES="1")
    assert result.returncode == 0, result.stdout


def test_batched_decompositions_become_loops_with_the_same_results():
    def decompose(matrices):
        def step(carry, x):
            square = x @ x.swapaxes(-1, -2) + jnp.eye(3)
            parts = jnp.linalg.qr(x), jnp.linalg.svd(x), jnp.linalg.eigh(square)
            solved = jax.lax.cond(carry > 0, jnp.linalg.inv, jnp.linalg.cholesky, square)
            return carry + 1, (parts, solved, jax.grad(lambda y: jnp.linalg.det(y).sum())(square))

        return {"results": jax.lax.scan(step, 0, matrices)[1]}

    matrices = np.random.default_rng(0).normal(size=(2, 4, 5, 3, 3)).astype(np.float32)
    ours = Compiler(jax.devices()[:1]).jit(decompose)
    shapes = re.findall(r"@lapack_\w+.* : \(tensor<([\dx]+)xf32>", ours.lower(matrices).as_text())
    assert len(shapes) >= 6 and set(shapes) == {"3x3"}
    with jax.disable_jit():  # one call at a time is safe
        expected = decompose(matrices)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-3), ours(matrices), expected)
