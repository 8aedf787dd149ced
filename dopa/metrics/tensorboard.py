"""Lines of metrics as TensorBoard's events."""

import contextlib
import time
from pathlib import Path
from typing import Any

import numpy as np

_SUFFIX = ".dopa"


class EventFile:
    """It replaces dopa's earlier ones in that folder, so that a resumed run has one curve."""

    def __init__(self, folder: Path) -> None:
        # Slow to import. Its plain writer has no thread or queue that could lose events.
        from tensorboardX.event_file_writer import EventsWriter

        folder.mkdir(exist_ok=True)
        for path in folder.glob(f"events.out.tfevents.*{_SUFFIX}"):
            path.unlink()
        self._writer = EventsWriter(str(folder / "events"), _SUFFIX)
        self._name = next(folder.glob(f"*{_SUFFIX}")).name

    def is_in(self, folder: Path) -> bool:
        return (folder / self._name).exists()

    def append(self, record: dict[str, Any], prefix: str) -> None:
        from tensorboardX.proto.event_pb2 import Event

        event = Event(step=record["env_steps"], wall_time=time.time())
        for name, value in record.items():
            if isinstance(value, dict):
                event.summary.value.add(tag=prefix + name, histo=_histogram(**value))
            elif value is not None and name not in ("iteration", "env_steps"):
                event.summary.value.add(tag=prefix + name, simple_value=value)
        self._writer.write_event(event)
        self._writer.flush()

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a resumed run writes it again
            self._writer.close()


def _histogram(low: float, high: float, counts: list[int]) -> dict[str, Any]:
    limits = np.linspace(low, high, len(counts) + 1)[1:]
    return {"min": low, "max": high, "num": sum(counts), "bucket_limit": limits, "bucket": counts}
