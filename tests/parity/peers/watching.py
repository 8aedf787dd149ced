"""Reads what a peer written in JAX draws and returns, without changing either."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np


@contextlib.contextmanager
def returned_by(owner: Any, name: str) -> Iterator[list[Any]]:
    function, results = getattr(owner, name), []

    def watched(*args: Any, **kwargs: Any) -> Any:
        results.append(function(*args, **kwargs))
        return results[-1]

    with mock.patch.object(owner, name, watched):
        yield results


@contextlib.contextmanager
def random_numbers(kind: str) -> Iterator[Callable[[], list[np.ndarray]]]:
    """Watches `jax.random.<kind>` in the functions that are compiled meanwhile.

    Yields a function that takes the numbers drawn since its last call: one array for each place
    that drew, in order, with an axis in front for the members of a `vmap`.
    """
    draw, places = getattr(jax.random, kind), itertools.count()
    drawn: dict[int, list[np.ndarray]] = {}

    def watched(*args: Any, **kwargs: Any) -> Any:
        place, numbers = next(places), draw(*args, **kwargs)
        jax.debug.callback(
            lambda x: drawn.setdefault(place, []).append(np.array(x)), numbers, ordered=True
        )
        return numbers

    def take() -> list[np.ndarray]:
        jax.effects_barrier()
        return [np.stack(drawn.pop(place)) for place in sorted(drawn)]

    jax.clear_caches()  # an earlier case's programs would report to its watcher
    with mock.patch.object(jax.random, kind, watched):
        yield take
