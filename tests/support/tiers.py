"""Compiling is most of a test's time, so `make test` leaves some repetitions to `make test-all`."""

import pytest


def tiered(cases, quick):
    """For `parametrize`. A case is a name or a tuple, and is quick if any of its names is."""
    rows = [case if isinstance(case, tuple) else (case,) for case in cases]
    return [
        pytest.param(
            *row, marks=() if any(name in row for name in quick) else pytest.mark.exhaustive
        )
        for row in rows
    ]
