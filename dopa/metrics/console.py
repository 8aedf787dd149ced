"""Messages and progress: a bar on a terminal, plain lines anywhere else."""

import datetime
import sys
import time
from collections.abc import Sequence

import rich.console
import rich.live
import rich.progress_bar
import rich.table
import rich.text

_FIRST_GAP, _LONGEST_GAP = 2.0, 60.0  # seconds between plain lines, which thin out in a long run


class Console:
    def __init__(self, quiet: bool = False) -> None:
        self._is_terminal, self._quiet = sys.stdout.isatty() and not quiet, quiet
        self._live: rich.live.Live | None = None
        self._last_line_at, self._gap = time.monotonic(), _FIRST_GAP

    def say(self, text: str) -> None:
        if not self._quiet:
            self._print(text)

    def notice(self, text: str) -> None:
        self._print(f"Note: {text}")

    def _print(self, text: str) -> None:
        """Prints text as it is; nothing in it is read as markup."""
        encoding = sys.stdout.encoding or "utf-8"
        text = text.encode(encoding, errors="replace").decode(encoding)
        if self._live:
            self._live.console.print(rich.text.Text(text), soft_wrap=True)
        else:
            print(text, flush=True)
        self._last_line_at = time.monotonic()

    def show_progress(
        self,
        phase: str,
        steps: int,
        total: int,
        *,
        steps_per_second: float | None,
        recent_return: float | None,
        seconds_left: float | None,
    ) -> None:
        left = "-" if seconds_left is None else datetime.timedelta(seconds=round(seconds_left))
        text = (
            f"{steps:,}/{total:,} | {number(steps_per_second, ',.0f')} steps/s | "
            f"return {number(recent_return)} | {left} left"
        )
        if not self._is_terminal:
            if time.monotonic() - self._last_line_at >= self._gap:
                self.say(f"{phase} {text}")
                self._gap = min(2 * self._gap, _LONGEST_GAP)
            return
        if self._live is None:
            self._live = rich.live.Live(auto_refresh=False, transient=True)
            self._live.start()
        line = rich.table.Table.grid(padding=(0, 1), expand=True)
        line.add_column()
        line.add_column(ratio=1)
        line.add_column(no_wrap=True)
        line.add_row(phase, rich.progress_bar.ProgressBar(total, steps), rich.text.Text(text))
        self._live.update(line, refresh=True)

    def close(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def show_curve(
        self, title: str, values: Sequence[float], height: int = 8, width: int = 60
    ) -> None:
        """A bar chart in text, for those who cannot open curve.png where they are."""
        if not self._is_terminal or len(values) < 2:
            return
        low, high = min(values), max(values)
        columns = [values[column * len(values) // width] for column in range(width)]
        levels = [round((value - low) / (high - low or 1) * (height - 1)) for value in columns]
        block = "█" if (sys.stdout.encoding or "").lower().startswith("utf") else "#"
        self.say(title)
        for row in reversed(range(height)):
            label = {0: number(low), height - 1: number(high)}.get(row, "")
            self.say(f"{label:>9} |" + "".join(block if level >= row else " " for level in levels))


def number(value: float | None, form: str | None = None) -> str:
    if value is None:
        return "-"
    return format(value, form or (".1f" if abs(value) >= 10 else ".3g"))
