"""What `serve` and `record` share: writes that outlast an outage, and the periodic retention."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

from prometheus_client import Counter, Gauge

from erc_services.history.database import History, get_retention_seconds
from erc_services.history.erasure import compact_if_due, expire_calls
from erc_services.history.errors import HistoryError, HistoryUnavailableError, InvalidRowError
from erc_services.history.recording.writer import ReceivedEvent, write_events
from erc_services.runtime.retry import Backoff, retry_with_backoff

_MAINTENANCE_INTERVAL_SECONDS = 60.0
_BACKOFF = Backoff(initial_seconds=0.1, max_seconds=2.0)
EVENT_OUTCOMES = Counter("erc_history_events", "Events that were stored, rejected or dropped", ["outcome"])
_AVAILABLE = Gauge("erc_history_available", "1 if the last write to the history succeeded")
_log = logging.getLogger(__name__)


class Recorder:
    """Runs the blocking calls of `history` in threads. Run `maintain_history` as a task.

    Attributes:
        is_available: Whether the last operation succeeded.
    """

    def __init__(self, history: History) -> None:
        self._history, self.is_available = history, True
        self._maintenance_requested = asyncio.Event()
        _AVAILABLE.set_function(lambda: self.is_available)

    async def check_history(self) -> None:
        """Raise `HistoryError` for a wrong path or wrong credentials. An outage is only logged."""
        with suppress(HistoryUnavailableError):
            await self._run_operation(self._history.prepare)

    async def write_events(self, events: Sequence[ReceivedEvent]) -> None:
        """Return once `events` are durable. Every database error is retried, without a limit."""
        await retry_with_backoff(
            lambda: self._run_operation(lambda: self._write_isolated(events)),
            lambda error: isinstance(error, HistoryError),
            backoff=_BACKOFF,
        )

    async def maintain_history(self) -> None:
        """Apply the retention, and finish erasures, until cancelled."""
        while True:
            self._maintenance_requested.clear()
            interval_seconds = _MAINTENANCE_INTERVAL_SECONDS
            try:
                interval_seconds = min(await asyncio.to_thread(self._run_maintenance), interval_seconds)
            except HistoryError as error:
                _log.warning("cannot apply the history's retention yet", extra={"reason": str(error)})
            with suppress(TimeoutError):
                await asyncio.wait_for(self._maintenance_requested.wait(), interval_seconds)

    def _run_maintenance(self) -> float:
        """Return the retention in seconds."""
        expire_calls(self._history)
        compact_if_due(self._history)
        with self._history.read() as connection:
            return get_retention_seconds(connection)

    async def _run_operation(self, operation: Callable[[], bool | None]) -> None:
        """`operation` returns true if it has erased a call."""
        try:
            if await asyncio.to_thread(operation):
                self._maintenance_requested.set()
        except HistoryError as error:
            if self.is_available:
                _log.warning("the history is unavailable", extra={"reason": str(error)})
            self.is_available = False
            raise
        if not self.is_available:
            _log.info("the history is available again")
        self.is_available = True

    def _write_isolated(self, events: Sequence[ReceivedEvent]) -> bool:
        """Bisect a batch that fails, so that only the invalid events are lost. True after an erasure."""
        try:
            result = write_events(self._history, events)
        except Exception as error:
            if isinstance(error, HistoryError) and not isinstance(error, InvalidRowError):
                raise
            if middle := len(events) // 2:
                return self._write_isolated(events[:middle]) | self._write_isolated(events[middle:])
            EVENT_OUTCOMES.labels("rejected").inc()
            # The error's message may quote the event.
            details = {"event": events[0].event.id[:300], "reason": type(error).__name__}
            _log.error("the history rejected an event", extra=details)
            return False
        EVENT_OUTCOMES.labels("stored").inc(result.event_count)
        return result.has_erasure
