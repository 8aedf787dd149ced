import sys

from tests.support.runs import execute

PRODUCTS = """
import faulthandler

import jax
import numpy as np

from dopa.runner.compiler import Compiler, Threads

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
