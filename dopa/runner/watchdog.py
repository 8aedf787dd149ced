"""Saying where a run is when it has made no progress for minutes."""

import contextlib
import faulthandler
import sys
import threading
import traceback
from collections.abc import Callable, Iterator

_PATIENCE_SECONDS, _LOOKS = 120.0, 24
_FRAMES, _STDERR = 12, 2


@contextlib.contextmanager
def watching(progress: Callable[[], object], notice: Callable[[str], None]) -> Iterator[None]:
    """Another thread calls `progress`. Each notice doubles the stall that the next one takes."""
    watched, is_over = threading.get_ident(), threading.Event()

    def watch() -> None:
        last, idle, due = progress(), 0, _LOOKS
        # It counts its looks, so that time spent suspended is no stall.
        while not is_over.wait(_PATIENCE_SECONDS / _LOOKS):
            # Native code that holds Python's lock stops this thread too, but not faulthandler's.
            faulthandler.dump_traceback_later(2 * _PATIENCE_SECONDS, file=_STDERR)
            idle += 1
            if (now := progress()) != last:
                last, idle = now, 0
            elif idle == due:
                due *= 2
                stack = traceback.format_stack(sys._current_frames()[watched], _FRAMES)
                minutes = idle / _LOOKS * _PATIENCE_SECONDS / 60
                notice(
                    f"The run has made no progress for {minutes:.0f} minutes. It goes on waiting, "
                    f"here:\n{''.join(stack).rstrip()}"
                )

    faulthandler.dump_traceback_later(2 * _PATIENCE_SECONDS, file=_STDERR)
    (thread := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
        faulthandler.cancel_dump_traceback_later()
