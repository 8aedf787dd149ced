"""Runs that differ only in some numbers, which become arguments of the one compiled program."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from dopa.config.bindings import SEED, Bindings
from dopa.config.operative import used_keys
from dopa.errors import DopaError
from dopa.types import Array


class Variants:
    """Whatever reads those numbers is created again inside the trace, where gin hands it tracers.

    Attributes:
        values: [run, setting]
    """

    def __init__(self, members: Sequence[Bindings]) -> None:
        self.members, first = members, members[0]
        numbers = [key for key in first if key != SEED and type(first.get(key)) in (int, float)]
        self._keys = [key for key in numbers if len({each.get(key) for each in members}) > 1]
        self.values = np.array([[*map(each.get, self._keys)] for each in members], np.float32)
        self._traced = first.with_values({})

    @contextlib.contextmanager
    def bound_to(self, values: Array) -> Iterator[None]:
        bindings = self.members[0].with_values(dict(zip(self._keys, values, strict=True)))
        bindings.consumed = self._traced.consumed
        with bindings.active():
            yield

    def check_read_in_traces_only(self, outside: Bindings) -> None:
        """Anywhere else, all runs would get the first one's number.

        Args:
            outside: Those with which everything was created that is not created again.
        """
        varied = {outside.inherited_from.get(key, key) for key in self._keys}
        if elsewhere := varied - (used_keys(self._traced) - used_keys(outside)):
            key = min(elsewhere)
            name = f"{key.selector.removeprefix('dopa.')}.{key.parameter}"
            raise DopaError(f"{key.scope or name} is no setting of the agent's alone.")
