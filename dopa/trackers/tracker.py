"""What all trackers share. A thread does the sending, so a slow or broken one holds nothing up."""

import abc
import collections
import contextlib
import itertools
import threading
from typing import Any, Literal, NamedTuple, Protocol

from dopa import files
from dopa.metrics.run_log import LogName
from dopa.runner.callback import Logger, Run

FORMAT = "dopa-tracker", 1
_RETRY_SECONDS, _CLOSING_SECONDS = 60.0, 60.0
_MOST_LINES = 100  # in one request
_LOGS: dict[LogName, tuple[str, str]] = {  # the prefix of a line's names, and what orders the lines
    "fine_metrics": ("fine/", "env_steps"),
    "metrics": ("", "iteration"),
}

Outcome = Literal["finished", "stopped", "failed"]


class Point(NamedTuple):
    number: int  # among all that the run has sent
    env_steps: int
    metrics: dict[str, Any]


class Connection(Protocol):
    """To one run in a tracker."""

    id: str

    def send(self, points: list[Point]) -> None: ...

    def close(self, outcome: Outcome) -> None: ...


class Tracker(Logger, abc.ABC):
    """`name`.json in the run's folder says which of the tracker's runs it is, and what that has.

    That file does not go back with a checkpoint, so lines that a kill repeats are not sent again.
    """

    name: str

    def __init__(self) -> None:
        self._senders: dict[Run, _Sender] = {}

    @abc.abstractmethod
    def connect(self, run: Run, earlier_id: str | None) -> Connection: ...

    def on_start(self, run: Run) -> None:
        self._senders[run] = _Sender(self, run)

    def on_log(self, run: Run, metrics: dict[str, Any]) -> None:
        self._senders[run].add("fine_metrics", metrics)

    def on_iteration(self, run: Run, metrics: dict[str, Any]) -> None:
        self._senders[run].add("metrics", metrics)

    def on_end(self, run: Run) -> None:
        self._senders.pop(run).close("finished" if run.is_finished else "stopped")

    def on_error(self, run: Run) -> None:
        if sender := self._senders.pop(run, None):
            sender.close("failed")


class _Sender:
    def __init__(self, tracker: Tracker, run: Run) -> None:
        self._tracker, self._run = tracker, run
        self._record: dict[str, Any] = {"id": None, "points": 0, "sent": dict.fromkeys(_LOGS, -1)}
        if (path := run.folder / f"{tracker.name}.json").exists():
            try:
                self._record = files.read_versioned(path, *FORMAT)
            except files.DamagedFileError as error:
                run.notice(f"{error.message}, so {tracker.name} gets a new run.")
        self._connection: Connection | None = None
        self._outcome: Outcome | None = None
        self._is_failing = False
        self._has_news, self._is_closing = threading.Event(), threading.Event()
        self._waiting: collections.deque[tuple[LogName, dict[str, Any]]] = collections.deque()
        earlier = [(log, line) for log in _LOGS for line in run.history(log)]
        for log, line in sorted(earlier, key=lambda each: each[1]["env_steps"]):
            self.add(log, line)
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def add(self, log: LogName, line: dict[str, Any]) -> None:
        if line[_LOGS[log][1]] > self._record["sent"][log]:
            self._waiting.append((log, line))
            self._has_news.set()

    def close(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._is_closing.set()
        self._has_news.set()
        self._thread.join(_CLOSING_SECONDS)
        if self._waiting or self._thread.is_alive():
            self._run.notice(
                f"{self._tracker.name} may lack the run's last lines. They are in the run's "
                "folder, and are sent if it resumes."
            )

    def _work(self) -> None:
        is_last = False
        while not is_last:
            self._has_news.clear()
            is_last = self._is_closing.is_set()
            try:
                self._send_all()
                if is_last and self._connection and self._outcome:
                    self._connection.close(self._outcome)
            except Exception as error:  # each client has kinds of its own
                if not self._is_failing:
                    self._run.notice(
                        f"{self._tracker.name} failed, and training goes on. dopa keeps the lines, "
                        f"and tries again every minute. The error: {error!s:.300}"
                    )
                self._is_failing = True
                self._is_closing.wait(_RETRY_SECONDS)
            else:
                self._is_failing = False
                if not is_last:
                    self._has_news.wait()

    def _send_all(self) -> None:
        record = self._record
        if not self._connection:
            self._connection = self._tracker.connect(self._run, record["id"])
            record["id"] = self._connection.id
            self._save_record()
        while count := min(len(self._waiting), _MOST_LINES):
            lines = [self._waiting[index] for index in range(count)]
            numbers = itertools.count(record["points"])
            self._connection.send([_point(next(numbers), *each) for each in lines])
            record["points"] += count
            for log, line in lines:
                record["sent"][log] = line[_LOGS[log][1]]
                self._waiting.popleft()
            self._save_record()

    def _save_record(self) -> None:
        record = dict(zip(("format", "version"), FORMAT, strict=True)) | self._record
        with contextlib.suppress(OSError):  # the run's own logs meet the same trouble
            path = self._run.folder / f"{self._tracker.name}.json"
            files.write_atomically(path, files.to_json(record))


def _point(number: int, log: LogName, line: dict[str, Any]) -> Point:
    named = {_LOGS[log][0] + name: x for name, x in line.items() if name != "env_steps"}
    return Point(number, line["env_steps"], {name: x for name, x in named.items() if x is not None})
