"""The signals at which a run saves, and which its helper processes must therefore outlive."""

import signal

# A closed terminal, a scheduler's warnings, and a limit on CPU time. Windows has none of them.
SIGNALS_BEFORE_THE_END = [
    getattr(signal, name)
    for name in ("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")
    if hasattr(signal, name)
]


def exit_at_once(number: int, _: object) -> None:
    """A handler that ends the program as the signal would, but through its `finally` blocks."""
    raise SystemExit(128 + number)
