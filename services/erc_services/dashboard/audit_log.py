"""Record who viewed, exported or changed what: in the history, or else in the process's log."""

import asyncio
import logging
import time
from collections import deque

from aiohttp import web
from msgspec.structs import asdict

from erc_services.dashboard.history_client import HistoryClient
from erc_services.errors import BusyError
from erc_services.history.audit import AuditEntry, add_audit_entry
from erc_services.web.authentication import ACCOUNT

_MAX_PENDING_COUNT = 1_000
_FLUSH_TIMEOUT_SECONDS = 2.0
_log = logging.getLogger(__name__)


class AuditLog:
    """Writes to `history` in the background, so that a database outage never hides a live call.

    An entry that cannot be stored is logged, as is every entry if `history` is None.
    """

    def __init__(self, history: HistoryClient | None) -> None:
        self._history = history
        self._pending: deque[AuditEntry] = deque()
        self._write_task: asyncio.Task[None] | None = None

    def record_action(
        self, request: web.Request, action: str, conversation: str | None = None, detail: str = ""
    ) -> None:
        """Record that the user of `request` did `action`. `detail` must hold no call's text and no query."""
        entry = AuditEntry(
            created_at=time.time(),
            user_name=request[ACCOUNT].name,
            action=action,
            conversation=conversation,
            detail=detail,
            client_address=request.remote,
        )
        if self._history is None or len(self._pending) >= _MAX_PENDING_COUNT:
            _log_entry(entry)
            return
        self._pending.append(entry)
        if self._write_task is None or self._write_task.done():
            self._write_task = asyncio.create_task(self._write_entries(self._history))

    async def flush(self) -> None:
        """Wait for the pending entries to be written, for up to `_FLUSH_TIMEOUT_SECONDS`."""
        if self._write_task:
            await asyncio.wait([self._write_task], timeout=_FLUSH_TIMEOUT_SECONDS)

    async def close(self) -> None:
        """Flush, and log the entries that are still pending."""
        await self.flush()
        if self._write_task:
            self._write_task.cancel()
        while self._pending:
            _log_entry(self._pending.popleft())

    async def _write_entries(self, history: HistoryClient) -> None:
        while self._pending:
            try:
                await history.run(add_audit_entry, self._pending[0])
            except BusyError:
                _log_entry(self._pending[0])
            self._pending.popleft()


def _log_entry(entry: AuditEntry) -> None:
    _log.info("audit", extra=asdict(entry))
