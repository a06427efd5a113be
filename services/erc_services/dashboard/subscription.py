"""Synchronises one browser with the conversations that its user may see.

An update holds what has changed, and the next is sent only after the browser acknowledges it. So a slow
browser gets fewer and larger updates, and its pending state is only a set of conversation ids. One that stops
acknowledging is disconnected; after it reconnects, its first update is a snapshot of every card.
"""

import asyncio
from contextlib import suppress
from functools import partial
from itertools import count

import msgspec
from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace

from erc_services.conversations.records import Card
from erc_services.dashboard.call_finder import CallLink
from erc_services.dashboard.call_watch import CallWatch, WatchedCall
from erc_services.dashboard.context import CONTEXT
from erc_services.dashboard.socket_tasks import run_until_first_completed
from erc_services.dashboard.trials import can_run_trial
from erc_services.web.accounts import get_display_name
from erc_services.web.authentication import ACCOUNT, authenticate_viewer
from erc_services.web.messages import WebSocketConnection
from erc_stream.errors import InputError

ACCOUNT_CHANGED_REASON = "the account has changed"
"""The close reason on which feed.js reloads the page, so that it keeps nothing of the old account."""
_MIN_INTERVAL_SECONDS = 0.03  # so that a turn and its emotion are mostly in one update
_HEARTBEAT_SECONDS = 1.0


class Session(Struct, frozen=True, kw_only=True):
    """What the page offers its user. The server enforces the same limits on each request."""

    user: str
    allowed_tags: list[str] | None
    can_act: bool
    can_try_it: bool
    has_history: bool
    has_live_calls: bool


class Update(Struct, kw_only=True):
    """One message to the browser.

    Attributes:
        session: In the first update only.
        is_snapshot: Any conversation that is not in `cards` has been removed.
        watched: The open call, if it has changed.
        time: The server's Unix time, against which an alert's age is measured.
    """

    session: Session | None = None
    is_snapshot: bool = False
    cards: list[Card] = []
    removed: list[str] = []
    watched: WatchedCall | None = None
    time: float
    ready: bool
    over_capacity: bool


class _Acknowledgement(Struct, tag="ack"):
    """The browser has applied the last update."""


class _WatchRequest(CallLink, frozen=True, tag="watch"):
    """`request` is returned in each `WatchedCall` that answers this."""

    request: int = 0


_MESSAGE_DECODER = msgspec.json.Decoder(_Acknowledgement | _WatchRequest)


class DashboardSubscription:
    """Serves the feed's WebSocket `request`. It is closed when the account of `request` changes."""

    def __init__(self, request: web.Request) -> None:
        self._request, self._account, self._context = request, request[ACCOUNT], request.app[CONTEXT]
        self._reader, self._store = self._context.reader, self._context.reader.store
        self._needs_session = self._needs_snapshot = True
        self._changed_names: set[str] = set()
        # Of the cards that the browser has. The store's serials would count other users' calls.
        self._card_serials: dict[str, int] = {}
        self._serials = count(1)
        self._watch: CallWatch | None = None
        self._changed, self._acknowledged = asyncio.Event(), asyncio.Event()

    async def run(self, socket: WebSocketConnection) -> None:
        """Return when the browser disconnects. Raise `InputError` if it stops following the protocol."""
        socket.clear_handshake_deadline()
        self._store.listeners.add(self._mark_changed)
        self._context.actions.listeners.add(self._handle_action)
        try:
            await run_until_first_completed(self._send_updates(socket), self._read_messages(socket))
        finally:
            self._store.listeners.discard(self._mark_changed)
            self._context.actions.listeners.discard(self._handle_action)
            self._set_watch(_WatchRequest())

    def _mark_changed(self, name: str) -> None:
        """A call that the user may not see causes no update, whose timing would reveal it."""
        if not self._needs_snapshot and (name in self._card_serials or self._is_visible(name)):
            self._changed_names.add(name)
            self._changed.set()
            if self._watch and self._watch.link.name == name:
                self._watch.mark_changed()

    def _handle_action(self, name: str) -> None:
        self._mark_changed(name)
        if self._watch and self._watch.link.name == name and self._watch.is_found:
            self._watch.reload_call()

    def _is_visible(self, name: str) -> bool:
        view = self._store.get_view(name)
        return view is not None and self._account.can_view(view.tags.values())

    def _set_watch(self, message: _WatchRequest) -> None:
        if self._watch:
            self._watch.close()
        self._watch = None
        if message.name:
            on_view = partial(self._context.audit_log.record_action, self._request, "view")
            self._watch = CallWatch(
                self._context, self._account, message, message.request, self._changed.set, on_view
            )
            self._changed.set()

    async def _read_messages(self, socket: WebSocketConnection) -> None:
        async for raw in socket:
            try:
                message = _MESSAGE_DECODER.decode(raw)
            except msgspec.DecodeError, UnicodeError, RecursionError:
                raise InputError("expected an `ack` or `watch` message: reload the page") from None
            if isinstance(message, _Acknowledgement):
                self._acknowledged.set()
            else:
                self._set_watch(message)

    async def _send_updates(self, socket: WebSocketConnection) -> None:
        timeout_seconds = self._context.config.acknowledgement_timeout_seconds
        while self._is_account_current():
            self._changed.clear()
            self._acknowledged.clear()
            try:
                async with asyncio.timeout(timeout_seconds):
                    await socket.ws.send_str(msgspec.json.encode(self._make_update()).decode())
                    await asyncio.sleep(_MIN_INTERVAL_SECONDS)
                    await self._acknowledged.wait()
            except TimeoutError:
                message = f"the browser did not acknowledge an update within {timeout_seconds:g} s"
                raise InputError(message) from None
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _HEARTBEAT_SECONDS)
        raise InputError(ACCOUNT_CHANGED_REASON)

    def _is_account_current(self) -> bool:
        try:
            return authenticate_viewer(self._request) == self._account
        except web.HTTPClientError:
            return False

    def _make_update(self) -> Update:
        store = self._store
        update = Update(time=store.clock(), ready=self._reader.is_ready, over_capacity=store.over_capacity)
        if self._needs_session:
            update.session, self._needs_session = self._make_session(), False
        if self._reader.is_replaying:  # the store holds past states, and conversations that were erased later
            return update
        update.is_snapshot, names = self._needs_snapshot, self._changed_names
        self._needs_snapshot, self._changed_names = False, set()
        visible_names = set(filter(self._is_visible, store.names if update.is_snapshot else names))
        update.removed = [name for name in names - visible_names if self._card_serials.pop(name, None)]
        cards = sorted(filter(None, map(store.get_card, visible_names)), key=lambda card: card.rank[-1])
        update.cards = list(map(self._personalize_card, cards))
        update.watched = self._watch.make_update() if self._watch else None
        return update

    def _personalize_card(self, card: Card) -> Card:
        if card.name not in self._card_serials:
            self._card_serials[card.name] = next(self._serials)
        user_name = self._context.actions.alert_users.get(card.open_alert_id or "")
        taken_by = None if user_name is None else get_display_name(user_name)
        return replace(card, rank=(*card.rank[:3], self._card_serials[card.name]), taken_by=taken_by)

    def _make_session(self) -> Session:
        account, config = self._account, self._context.config
        return Session(
            user=get_display_name(account.name),
            allowed_tags=None if account.allowed_tags is None else sorted(account.allowed_tags),
            can_act=not account.is_view_only,
            can_try_it=bool(config.try_it) and can_run_trial(account),
            has_history=self._context.history is not None,
            has_live_calls=config.has_live_calls,
        )
