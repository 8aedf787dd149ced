"""The signals at which a run saves, and which its helper processes must therefore outlive."""

import signal

# A closed terminal, a scheduler's warnings, and a limit on CPU time. Windows has none of them.
SIGNALS_BEFORE_THE_END = [
    getattr(signal, name)
    for name in ("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")
    if hasattr(signal, name)
]
