"""Writes scalars and text for TensorBoard."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter
from tensorboardX.summary import text

_FLUSH_SECONDS = 10


class ScalarWriter:
    """Hides what an earlier run logged from `first_step` on.

    It writes in the caller's thread. `SummaryWriter` has one of its own, which dies on a full disk
    and leaves the caller waiting for ever.
    """

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        name = f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._records, self._flushed = RecordWriter(str(folder.absolute() / name)), time.monotonic()
        self._write(Event(file_version="brain.Event:2"))
        self._write(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def add(self, prefix: str, values: Mapping[str, float], step: int) -> None:
        scalars = (Summary.Value(tag=f"{prefix}/{k}", simple_value=v) for k, v in values.items())
        self._write(Event(step=step, summary=Summary(value=scalars)))
        if time.monotonic() > self._flushed + _FLUSH_SECONDS:
            self._records.flush()
            self._flushed = time.monotonic()

    def add_text(self, tag: str, content: str, step: int) -> None:
        self._write(Event(step=step, summary=text(tag, content)))

    def close(self) -> None:
        self._records.close()

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        self._records.write(event.SerializeToString())
