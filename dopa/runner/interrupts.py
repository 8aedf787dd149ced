"""Turning signals, and the loss of the output, into a request to stop at the next safe moment."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from dopa.machine.signals import SIGNALS_BEFORE_THE_END, exit_at_once

_BROKEN_PIPE = 13  # SIGPIPE's number, which Python keeps from ever arriving
_FATAL = signal.SIG_DFL, exit_at_once


class StopRequest:
    """After the first signal, a second Ctrl-C acts at once."""

    def __init__(self) -> None:
        self.signal: int | None = None

    @contextlib.contextmanager
    def on_signals(self) -> Iterator[None]:
        """Beyond Ctrl-C and SIGTERM, it leaves any that is ignored, as by nohup, or handled."""
        with contextlib.ExitStack() as restoring:
            if threading.current_thread() is threading.main_thread():  # no other may set handlers
                fatal = [x for x in SIGNALS_BEFORE_THE_END if signal.getsignal(x) in _FATAL]
                for number in signal.SIGINT, signal.SIGTERM, *fatal:
                    before = signal.signal(number, self._remember)
                    restoring.callback(signal.signal, number, before or signal.SIG_DFL)
            yield

    @contextlib.contextmanager
    def on_lost_output(self) -> Iterator[None]:
        """Printing never fails. A closed pipe stops the run, as it stops other programs."""
        with (
            contextlib.redirect_stdout(_Output(sys.stdout, self)),  # type: ignore[type-var]
            contextlib.redirect_stderr(_Output(sys.stderr, self)),  # type: ignore[type-var]
        ):
            yield

    def note_closed_pipe(self) -> None:
        is_nohup = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        if not is_nohup:
            self.signal = self.signal or _BROKEN_PIPE

    def honour(self) -> None:
        """Ends the program as the signal would have."""
        assert self.signal is not None
        raise KeyboardInterrupt if self.signal == signal.SIGINT else SystemExit(128 + self.signal)

    def _remember(self, number: int, _: FrameType | None) -> None:
        if self.signal is not None and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number


class _Output:
    """A stream that goes nowhere once it has failed."""

    def __init__(self, stream: Any, stop: StopRequest) -> None:
        # Python gives None for one that was closed before it started.
        self._stream, self._stop = stream or open(os.devnull, "w"), stop  # noqa: PTH123, SIM115

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._forgiving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._forgiving():
            self._stream.flush()

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if isinstance(error, BrokenPipeError):
                self._stop.note_closed_pipe()
            if not isinstance(error, BlockingIOError):
                with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:  # noqa: PTH123
                    os.dup2(nowhere.fileno(), self._stream.fileno())
