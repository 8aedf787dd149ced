"""metrics.jsonl again, for TensorBoard."""

import contextlib
import time
from pathlib import Path
from typing import Any

_SUFFIX = ".dopa"


class TensorBoardLog:
    """One event file. A resumed run starts it again, so that there is one curve."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for path in folder.glob(f"events.out.tfevents.*{_SUFFIX}"):
            path.unlink()
        self._folder = folder
        self._writer: Any = None
        self._written = 0

    @property
    def is_lost(self) -> bool:
        return not (
            any(self._folder.glob(f"*{_SUFFIX}")) if self._writer else self._folder.is_dir()
        )

    def catch_up(self, records: list[dict[str, Any]]) -> None:
        for record in records[self._written :]:
            self._append(record)
            self._written += 1

    def _append(self, record: dict[str, Any]) -> None:
        # Slow to import. Its plain writer has no thread or queue that could lose events.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event

        if self._writer is None:
            self._writer = EventsWriter(str(self._folder / "events"), _SUFFIX)
        event = Event(step=record["env_steps"], wall_time=time.time())
        for name, value in record.items():
            if value is not None and name not in ("iteration", "env_steps"):
                event.summary.value.add(tag=name, simple_value=value)
        self._writer.write_event(event)
        self._writer.flush()

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a resumed run writes it again
            if self._writer:
                self._writer.close()
        self._writer = None
