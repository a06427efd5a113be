"""The webhook of the embedded engine, whose undelivered alerts wait in the state directory."""

import logging
from collections.abc import AsyncIterable
from functools import partial

import msgspec
from prometheus_client import Gauge

from erc_services.backends.backend import MissedEvents
from erc_services.runtime.state_directory import StateStore, StateWriteError
from erc_services.webhook.dispatcher import (
    ALERT_OUTCOMES,
    DEFAULT_WEBHOOK_LIMITS,
    Delivery,
    WebhookDispatcher,
    WebhookLimits,
    open_dispatcher,
)
from erc_services.webhook.endpoint import WebhookEndpoint
from erc_stream.records.events import AlertEvent, Event

_STORED = Gauge("erc_webhook_stored", "Undelivered alerts in the state directory")
_log = logging.getLogger(__name__)


async def forward_alerts(
    events: AsyncIterable[Event | MissedEvents],
    endpoint: WebhookEndpoint,
    store: StateStore,
    limits: WebhookLimits = DEFAULT_WEBHOOK_LIMITS,
) -> None:
    """Post the alerts in `store`, and then each one among `events`, until `events` ends.

    Args:
        events: Read at once, however slow the receiver is.
        endpoint: The URL and the signing keys.
        store: Holds each alert from before its first attempt until it is delivered or refused.
        limits: The timeouts and queue sizes.
    """
    try:
        async with open_dispatcher(endpoint, limits) as dispatcher:
            outbox = _Outbox(store, dispatcher)
            try:
                async for event in events:
                    if isinstance(event, MissedEvents):
                        _log.warning("webhook: %d events were dropped, including any alerts", event.count)
                    elif isinstance(event, AlertEvent):
                        outbox.add_alert(event)
                await dispatcher.flush()
            finally:
                outbox.is_closed = True
    finally:
        log_undelivered_alerts(store)


def log_undelivered_alerts(store: StateStore) -> None:
    """Name each conversation that has alerts in `store`."""
    for conversation, alert_count in store.count_alerts().items():
        details = {"conversation": conversation, "alert_count": alert_count}
        _log.info("webhook: alerts are stored until `serve` next starts with a webhook", extra=details)


class _Outbox:
    """Passes stored alerts to `dispatcher` in order, as many at a time as its limit allows."""

    def __init__(self, store: StateStore, dispatcher: WebhookDispatcher) -> None:
        self._store, self._dispatcher = store, dispatcher
        self.is_closed = False
        self._stored_count = sum(store.count_alerts().values())
        self._last_position = 0
        _STORED.set_function(lambda: self._stored_count)
        self._start_deliveries()

    def add_alert(self, alert: AlertEvent) -> None:
        body, dispatcher = msgspec.json.encode(alert), self._dispatcher
        try:
            if self._stored_count >= dispatcher.limits.max_stored_count:
                raise StateWriteError(f"{self._stored_count:,} alerts are stored already")
            self._store.add_alert(alert.conversation, alert.id, body)
        except StateWriteError as error:
            details = {"conversation": alert.conversation}
            if len(dispatcher.pending) < dispatcher.limits.max_pending_count:
                _log.info("webhook: %s, so alert %s waits in memory only", error, alert.id, extra=details)
                dispatcher.send(alert.conversation, alert.id, body).add_done_callback(
                    lambda delivery: self._start_deliveries()
                )
            else:
                ALERT_OUTCOMES.labels("dropped").inc()
                _log.info("webhook: %s, so alert %s is dropped", error, alert.id, extra=details)
        else:
            self._stored_count += 1
            self._start_deliveries()

    def _start_deliveries(self) -> None:
        if self.is_closed:
            return
        free_count = max(self._dispatcher.limits.max_pending_count - len(self._dispatcher.pending), 0)
        for alert in self._store.load_alerts(self._last_position, free_count):
            self._last_position = alert.position
            delivery = self._dispatcher.send(alert.conversation, alert.event_id, alert.body)
            delivery.add_done_callback(partial(self._finish_delivery, alert.position))

    def _finish_delivery(self, position: int, delivery: Delivery) -> None:
        if delivery.cancelled() or delivery.exception():
            return
        try:
            self._store.delete_alert(position)
            self._stored_count -= 1
        except StateWriteError as error:
            _log.warning("webhook: %s, so an alert may be sent again after a restart", error)
        self._start_deliveries()
