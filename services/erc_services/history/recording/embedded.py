"""Recording `serve`'s events. They wait in memory, so that a slow database never delays a call."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

from prometheus_client import Gauge

from erc_services.backends.backend import MissedEvents
from erc_services.history.database import History
from erc_services.history.recording.recorder import EVENT_OUTCOMES, Recorder
from erc_services.history.recording.writer import MAX_BATCH_EVENT_COUNT, ReceivedEvent
from erc_stream.records.events import Event, SummaryEvent

_QUEUED_EVENTS = Gauge("erc_history_queued_events", "Events that wait in memory for the history")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class QueueConfig:
    """How events wait for the database.

    Attributes:
        flush_interval_seconds: For how long events are collected for one transaction, unless a call ends.
        max_event_count: Past this, the oldest events are dropped.
        shutdown_timeout_seconds: For how long the queue is written after the last event.
    """

    flush_interval_seconds: float = 2.0
    max_event_count: int = 200_000
    shutdown_timeout_seconds: float = 5.0


class EmbeddedRecorder:
    """Writes a backend's events to `history`, through a queue with the limits of `config`."""

    def __init__(self, history: History, config: QueueConfig | None = None) -> None:
        self._clock, self._config = history.clock, config or QueueConfig()
        self._recorder = Recorder(history)
        self._queue: deque[ReceivedEvent] = deque()
        self._writing_count = 0
        self._flush_requested, self._is_closed = asyncio.Event(), False
        _QUEUED_EVENTS.set_function(lambda: len(self._queue) + self._writing_count)

    async def check_history(self) -> None:
        """See `Recorder.check_history`."""
        await self._recorder.check_history()

    async def record_events(self, events: AsyncIterator[Event | MissedEvents]) -> None:
        """Store `events`, until they end and the queue is written or the shutdown timeout expires."""
        async with asyncio.TaskGroup() as tasks:
            maintenance_task = tasks.create_task(self._recorder.maintain_history())
            writer_task = tasks.create_task(self._write_queue())
            async for event in events:
                self._enqueue_event(event)
            self._is_closed = True
            self._flush_requested.set()
            await asyncio.wait([writer_task], timeout=self._config.shutdown_timeout_seconds)
            if lost_count := len(self._queue) + self._writing_count:
                _log.error("stopped before the history had every event", extra={"event_count": lost_count})
            writer_task.cancel()
            maintenance_task.cancel()

    def _enqueue_event(self, event: Event | MissedEvents) -> None:
        if isinstance(event, MissedEvents):
            _report_dropped_events(event.count)
            return
        self._queue.append(ReceivedEvent(event, self._clock()))
        if len(self._queue) > self._config.max_event_count:
            self._queue.popleft()
            _report_dropped_events(1)
        if isinstance(event, SummaryEvent):
            self._flush_requested.set()

    async def _write_queue(self) -> None:
        while self._queue or not self._is_closed:
            if len(self._queue) < MAX_BATCH_EVENT_COUNT and not self._is_closed:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._flush_requested.wait(), self._config.flush_interval_seconds)
                self._flush_requested.clear()
            if batch := [self._queue.popleft() for _ in range(min(len(self._queue), MAX_BATCH_EVENT_COUNT))]:
                self._writing_count = len(batch)
                await self._recorder.write_events(batch)
                self._writing_count = 0


def _report_dropped_events(count: int) -> None:
    EVENT_OUTCOMES.labels("dropped").inc(count)
    _log.warning("the history's queue is full, so events are dropped")
