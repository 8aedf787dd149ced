"""`--profile`: where a run's time goes, and a trace of some of it."""

import collections
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

_TRACE_SECONDS = 2.0


class Profiler:
    """Does nothing, and costs nothing, without a folder for the trace."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._calls: dict[str, int] = collections.defaultdict(int)
        self._started_at = time.perf_counter()
        self._trace_ends_at: float | None = None
        self._has_traced = False

    def timed(self, part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, waiting for the device so that its time is its own."""
        if self.folder is None:
            return function

        def call(*arguments: Any) -> Any:
            started = time.perf_counter()
            with jax.profiler.TraceAnnotation(part):
                result = jax.block_until_ready(function(*arguments))
            self._seconds[part] += time.perf_counter() - started
            self._calls[part] += 1
            return result

        return call

    def begin(self) -> None:
        """Forgets the time so far."""
        self._seconds.clear()
        self._calls.clear()
        self._started_at = time.perf_counter()

    def watch(self, count_updates: Callable[[], int]) -> None:
        """Traces from the first update on. The table starts after that, since tracing is slow."""
        if not self._has_traced and count_updates():
            self._has_traced = True
            options = jax.profiler.ProfileOptions()
            options.python_tracer_level = 0
            jax.profiler.start_trace(str(self.folder), profiler_options=options)
            self.begin()
            self._trace_ends_at = self._started_at + _TRACE_SECONDS
        elif self._trace_ends_at and time.perf_counter() >= self._trace_ends_at:
            self.end_trace()
            self.begin()

    def end_trace(self) -> None:
        if self._trace_ends_at:
            self._trace_ends_at, started = None, time.perf_counter()
            jax.profiler.stop_trace()
            self._started_at += time.perf_counter() - started  # writing it is not the run's time

    def report(self) -> str:
        self.end_trace()
        total = time.perf_counter() - self._started_at
        lines = [f"Where the last {total:.1f} s went:"]
        for part, seconds in sorted(self._seconds.items(), key=lambda item: -item[1]):
            each = f"{self._calls[part]:,} x {1000 * seconds / self._calls[part]:.3f} ms"
            lines.append(f"    {part:<20}{seconds:8.2f} s {seconds / total:6.1%}   {each}")
        rest = max(total - sum(self._seconds.values()), 0)
        lines.append(f"    {'logs and the rest':<20}{rest:8.2f} s {rest / total:6.1%}")
        if self._has_traced:
            return "\n".join([*lines, f"The JAX trace is in {self.folder}"])
        return "\n".join([*lines, "There is no JAX trace, since no compiled update ran."])
