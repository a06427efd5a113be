"""Webhook delivery: in order within a conversation, and retried until the receiver accepts the alert."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus

import aiohttp
from prometheus_client import Counter, Gauge

from erc_services.runtime.retry import Backoff, TransientError, retry_with_backoff
from erc_services.webhook.endpoint import WebhookEndpoint
from erc_stream.errors import InputError

# These concern one alert. Any other status may mean a wrong secret or URL, which can be corrected.
_PERMANENT_FAILURE_STATUSES = (413, 422)
_BACKOFF_JITTER = 0.5

ALERT_OUTCOMES = Counter("erc_webhook_alerts", "Alerts by final outcome", ["outcome"])
_FAILURES = Counter("erc_webhook_failures", "Failed attempts, which are retried")
_PENDING = Gauge("erc_webhook_waiting", "Alerts not yet delivered")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WebhookLimits:
    """The webhook's queue sizes, timeouts and backoff."""

    max_pending_count: int = 1_000  # undelivered alerts in memory
    max_stored_count: int = 100_000  # undelivered alerts in the state directory
    max_connection_count: int = 8
    request_timeout_seconds: float = 10.0
    initial_backoff_seconds: float = 1.0
    max_backoff_seconds: float = 60.0
    shutdown_timeout_seconds: float = 5.0


DEFAULT_WEBHOOK_LIMITS = WebhookLimits()

Delivery = asyncio.Task[str | None]
"""Its result is None, or the reason for a permanent failure."""


@dataclass
class WebhookDispatcher:
    """`pending` holds the unfinished deliveries, oldest first. The caller keeps it within the limit.

    After a 410, `is_gone` is set and nothing more is posted. The deliveries stay unfinished.
    """

    endpoint: WebhookEndpoint
    limits: WebhookLimits
    session: aiohttp.ClientSession
    connections: asyncio.Semaphore
    pending: dict[Delivery, str] = field(default_factory=dict)
    is_gone: bool = False
    _locks: dict[str, asyncio.Lock] = field(default_factory=dict)

    def send(self, conversation: str, event_id: str, body: bytes) -> Delivery:
        """Start to deliver the JSON `body` of alert `event_id`, after earlier ones of `conversation`."""
        # Tasks start in creation order, and `asyncio.Lock` is FIFO.
        lock = self._locks.setdefault(conversation, asyncio.Lock())
        delivery = asyncio.create_task(self._deliver_alert(lock, conversation, event_id, body))
        self.pending[delivery] = conversation
        _PENDING.inc()
        delivery.add_done_callback(self._remove_delivery)
        return delivery

    def cancel_delivery(self, delivery: Delivery) -> None:
        """Cancel `delivery`, and remove it from `pending` at once."""
        delivery.cancel()
        self._remove_delivery(delivery)

    async def flush(self) -> None:
        """Wait for the pending deliveries, for `limits.shutdown_timeout_seconds` at most."""
        if self.pending and not self.is_gone:
            await asyncio.wait(list(self.pending), timeout=self.limits.shutdown_timeout_seconds)

    def _remove_delivery(self, delivery: Delivery) -> None:
        if (conversation := self.pending.pop(delivery, None)) is not None:
            _PENDING.dec()
            if conversation not in self.pending.values():
                del self._locks[conversation]

    async def _deliver_alert(
        self, lock: asyncio.Lock, conversation: str, event_id: str, body: bytes
    ) -> str | None:
        try:
            body = self.endpoint.build_body(body)
        except InputError as error:
            return _reject_alert(conversation, event_id, str(error))
        limits = self.limits
        backoff = Backoff(limits.initial_backoff_seconds, limits.max_backoff_seconds, _BACKOFF_JITTER)
        async with lock:
            return await retry_with_backoff(
                partial(self._attempt_delivery, conversation, event_id, body),
                lambda error: isinstance(error, TransientError),
                backoff=backoff,
            )

    async def _attempt_delivery(self, conversation: str, event_id: str, body: bytes) -> str | None:
        """Return the result of the `Delivery`, or raise `TransientError`."""
        status, description, retry_after_seconds = await self._post_alert(event_id, body)
        if 200 <= status < 300:
            ALERT_OUTCOMES.labels("delivered").inc()
            return None
        if status in _PERMANENT_FAILURE_STATUSES:
            return _reject_alert(conversation, event_id, description)
        if status == HTTPStatus.GONE:
            if not self.is_gone:
                _log.error("webhook: the receiver answered 410, so nothing is posted until a restart")
            self.is_gone = True
            await asyncio.Future()  # until the delivery is cancelled
        _FAILURES.inc()
        _log.warning("webhook: %s; retrying", description)
        raise TransientError(description, retry_after_seconds)

    async def _post_alert(self, event_id: str, body: bytes) -> tuple[int, str, float]:
        """Return the HTTP status (0 for none), its description and `Retry-After`. The body is not read."""
        try:
            async with self.connections:
                if self.is_gone:
                    return HTTPStatus.GONE, "", 0.0
                request = self.session.post(
                    self.endpoint.url,
                    data=body,
                    headers=self.endpoint.build_headers(event_id, body, time.time()),
                    allow_redirects=False,
                    proxy=self.endpoint.proxy,
                )
                async with request as response:
                    status, retry_after = response.status, response.headers.get("Retry-After", "")
        except TimeoutError:
            return 0, f"the receiver did not answer within {self.limits.request_timeout_seconds:g} s", 0.0
        except (aiohttp.ClientError, OSError, ValueError) as error:  # its message may hold the URL
            return 0, f"the receiver cannot be reached ({type(error).__name__})", 0.0
        hint = " (redirects are not followed: give the final URL)" if 300 <= status < 400 else ""
        retry_after_seconds = float(retry_after) if retry_after.isdecimal() else 0.0
        return status, f"the receiver answered {status}{hint}", retry_after_seconds


def _reject_alert(conversation: str, event_id: str, reason: str) -> str:
    """Count and log a permanent failure, and return `reason`."""
    ALERT_OUTCOMES.labels("refused").inc()
    # Repeated warnings are suppressed, and the log must name each lost alert.
    details = {"conversation": conversation}
    _log.info("webhook: %s, so alert %s is not sent again", reason, event_id, extra=details)
    return reason


@asynccontextmanager
async def open_dispatcher(
    endpoint: WebhookEndpoint, limits: WebhookLimits
) -> AsyncIterator[WebhookDispatcher]:
    """Open a dispatcher for `endpoint`. Deliveries that are pending after the block are cancelled."""
    if endpoint.lacks_link:
        _log.warning("webhook: without --dashboard-url, messages have no link to the call")
    timeout = aiohttp.ClientTimeout(total=limits.request_timeout_seconds)
    async with aiohttp.ClientSession(timeout=timeout, cookie_jar=aiohttp.DummyCookieJar()) as session:
        dispatcher = WebhookDispatcher(
            endpoint, limits, session, asyncio.Semaphore(limits.max_connection_count)
        )
        try:
            yield dispatcher
        finally:
            if unfinished := list(dispatcher.pending):
                _log.warning("webhook: stopped with %d alerts not delivered", len(unfinished))
            for delivery in unfinished:
                dispatcher.cancel_delivery(delivery)
            await asyncio.gather(*unfinished, return_exceptions=True)
