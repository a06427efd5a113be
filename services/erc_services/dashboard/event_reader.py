"""Feed the conversation store: first from the event log or the history, and then from the backend."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from time import monotonic
from typing import Protocol

from erc_services.backends.backend import Backend, MissedEvents
from erc_services.conversations.store import ConversationStore
from erc_services.dashboard.history_client import HistoryClient
from erc_services.dashboard.metrics import EVENTS, MISSED_EVENTS
from erc_services.errors import BusyError, ServerError
from erc_services.history.dashboard_queries import read_recent_events
from erc_stream.records.events import Event

_INTERVAL_SECONDS = 1.0
_RESTORE_TIMEOUT_SECONDS = 5.0
_MAX_RESTORED_CALL_COUNT = 1_000
_RESTORE_BATCH_EVENT_COUNT = 500
_log = logging.getLogger(__name__)


class EventLog(Protocol):
    """A durable log of events, which other dashboards read too. Failures are `ServerError`."""

    def replay_events(self) -> AsyncIterator[tuple[Event, float]]:
        """Yield the recent events, up to now, each with the Unix time at which it was published."""

    async def publish_event(self, event: Event) -> None:
        """Return once `event` is stored."""


class EventReader:
    """Run `read_events` and `expire_conversations` as tasks.

    Args:
        store: Receives the events.
        backend: Provides the live events.
        event_log: Is replayed first. The backend's events must then begin no later than the replay ends.
        are_workers_running: Returns whether the chunks of a ready backend are being analysed. Its argument
            is the seconds since the last event.
        history: Without `event_log`, its recent calls are restored first.
    """

    def __init__(
        self,
        store: ConversationStore,
        backend: Backend,
        event_log: EventLog | None,
        are_workers_running: Callable[[float], bool],
        history: HistoryClient | None = None,
    ) -> None:
        self.store, self._backend, self._event_log = store, backend, event_log
        self._are_workers_running, self._history = are_workers_running, history
        self._events = (
            None if event_log else backend.subscribe_events()
        )  # subscribes before any chunk is accepted
        self.is_replaying, self._is_reading = bool(event_log or history), False
        self._last_event_time = monotonic()

    @property
    def is_ready(self) -> bool:
        """Whether a live conversation's events would reach the store now."""
        idle_seconds = monotonic() - self._last_event_time
        return self._is_reading and self._backend.ready and self._are_workers_running(idle_seconds)

    async def read_events(self) -> None:
        """Add events to the store, until the backend's stream ends."""
        try:
            if self._event_log:
                await self._replay_events(self._event_log)
            elif self._history:
                await self._restore_calls(self._history)
            self.is_replaying, self._is_reading = False, True
            async for event in self._events or self._backend.subscribe_events():
                if isinstance(event, MissedEvents):
                    MISSED_EVENTS.inc(event.count)
                    self.store.mark_events_missed()
                else:
                    self._add_event(event)
        except Exception:
            _log.exception("the dashboard has stopped reading events")
        finally:
            self._is_reading = False

    async def expire_conversations(self) -> None:
        """Apply the store's retention limits every second, until cancelled."""
        while True:
            await asyncio.sleep(_INTERVAL_SECONDS)
            if not self.is_replaying:  # a conversation's later events may not have been replayed yet
                self.store.expire_conversations()

    async def _replay_events(self, event_log: EventLog) -> None:
        while True:
            try:
                async for event, published_at in event_log.replay_events():
                    self._add_event(event, published_at)
            except ServerError as error:
                _log.warning("cannot replay recent events; retrying", extra={"reason": str(error)})
                await asyncio.sleep(_INTERVAL_SECONDS)
            else:
                self.store.expire_conversations()
                return

    async def _restore_calls(self, history: HistoryClient) -> None:
        """A history that is slow or down is skipped, since live events wait for this."""
        since = self.store.clock() - self.store.limits.ended_retention_seconds
        try:
            async with asyncio.timeout(_RESTORE_TIMEOUT_SECONDS):
                events = await history.run(read_recent_events, since, _MAX_RESTORED_CALL_COUNT)
        except BusyError, TimeoutError:
            _log.warning("cannot restore the recent calls from the history")
            return
        for index, (event, published_at) in enumerate(events):
            self.store.add_event(event, published_at)
            if index % _RESTORE_BATCH_EVENT_COUNT == 0:
                await asyncio.sleep(0)
        self.store.mark_events_missed("no event has arrived since the server restarted")

    def _add_event(self, event: Event, published_at: float | None = None) -> None:
        EVENTS.inc()
        self._last_event_time = monotonic()
        self.store.add_event(event, published_at)
