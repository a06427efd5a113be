"""The call that one browser has open: a live one is sent incrementally, and a stored one once."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from erc_services.conversations.card import make_card
from erc_services.conversations.records import Card, ConversationDetail
from erc_services.dashboard.action_log import apply_acknowledgements
from erc_services.dashboard.call_finder import CallLink, FoundCall
from erc_services.dashboard.context import DashboardContext
from erc_services.errors import BusyError
from erc_services.history.actions import Action, ActionKind
from erc_services.web.accounts import Account, get_display_name

_RETRY_INTERVAL_SECONDS = 2.0
_STORED_COPY_GAP = "this is the history's copy of a call whose end it does not have"


class ShownAction(Struct, frozen=True):
    """A note or a correction. `user` is empty for a shared credential, and `value` is as in `Action`."""

    kind: ActionKind
    turn: int | None
    value: str
    cause_turn: int | None
    user: str
    time: datetime


class WatchedCall(Struct, frozen=True):
    """The answer to the watch request number `request`. Without `card`, there is no such call, or `error`."""

    request: int
    card: Card | None = None
    detail: ConversationDetail | None = None
    actions: list[ShownAction] = []
    error: str | None = None


class CallWatch:
    """One watch request. Call `close` when it is replaced.

    Args:
        context: Provides the calls and their actions.
        account: The viewer.
        link: The call.
        request: The browser's number for this request.
        on_change: Is called when `make_update` has something new.
        on_view: Is called with a conversation id when that call is first sent.
    """

    def __init__(
        self,
        context: DashboardContext,
        account: Account,
        link: CallLink,
        request: int,
        on_change: Callable[[], None],
        on_view: Callable[[str], None],
    ) -> None:
        self._context, self._account, self.link, self.request = context, account, link, request
        self._on_change, self._on_view = on_change, on_view
        self._load_task: asyncio.Task[None] | None = None
        self._live_serial: int | None = None
        self._stored_call: FoundCall | None = None
        self._actions: list[Action] = []
        self._error: str | None = None
        self._is_loaded, self._is_changed = False, True
        self._viewed_key: str | None = None
        self._sent_version: tuple[int, int] | None = None  # the live view's serial and revision
        self._sent_line_number = 0

    @property
    def is_found(self) -> bool:
        """Whether the link has led to a call that the account may see."""
        return self._live_serial is not None or self._stored_call is not None

    def mark_changed(self) -> None:
        """The live call has a new event."""
        self._is_changed = True

    def reload_call(self) -> None:
        """Read the call's actions again, and the call itself if it is not live."""
        self.close()
        self._load_task = asyncio.create_task(self._load_call())

    def close(self) -> None:
        if self._load_task:
            self._load_task.cancel()

    def make_update(self) -> WatchedCall | None:
        """Return what has changed, if anything. A live call never waits for the history."""
        if not self._is_changed:
            return None
        self._is_changed = False
        live_call = self._context.finder.find_live_call(self.link, self._account)
        serial = live_call.view.serial if live_call else None
        if serial != self._live_serial or self._load_task is None:
            self._live_serial, self._stored_call, self._actions, self._is_loaded = serial, None, [], False
            self.reload_call()
        if call := live_call or self._stored_call:
            return self._describe_call(call)
        self._sent_version = None
        return WatchedCall(self.request, error=self._error) if self._is_loaded else None

    async def _load_call(self) -> None:
        while True:
            try:
                call = await self._context.finder.find_call(self.link, self._account)
                self._actions = await self._context.actions.list_actions(call) if call else []
                self._stored_call, self._error = call if call and call.is_stored else None, None
            except BusyError as error:
                self._error = f"This call cannot be loaded now: {error}."
            self._is_loaded = self._is_changed = True
            self._on_change()
            if self._error is None:
                return
            await asyncio.sleep(_RETRY_INTERVAL_SECONDS)

    def _describe_call(self, call: FoundCall) -> WatchedCall:
        view = call.view
        if call.keys[0] != self._viewed_key:
            self._viewed_key = call.keys[0]
            self._on_view(view.name)
        version = None if call.is_stored else (view.serial, view.revision)
        detail = view.get_detail(self._sent_line_number if version and version == self._sent_version else 0)
        self._sent_version, self._sent_line_number = version, view.transcript.last_line_number
        if call.is_stored:
            card = make_card(view, None if view.summary else _STORED_COPY_GAP)
            users = apply_acknowledgements(self._actions, {})
        else:
            card = self._context.reader.store.get_card(view.name) or make_card(view)
            users = self._context.actions.alert_users
        alerts = [
            replace(alert, taken_by=get_display_name(users[alert.id])) if alert.id in users else alert
            for alert in detail.alerts
        ]
        actions = [
            _show_action(action) for action in self._actions if action.kind in ("note", "emotion", "cause")
        ]
        card = replace(card, rank=(0, 0, 0, 0))  # its serial counts other users' calls
        return WatchedCall(self.request, card, replace(detail, alerts=alerts), actions)


def _show_action(action: Action) -> ShownAction:
    cause_turn = int(action.value) if action.kind == "cause" and action.value else None
    user, time = get_display_name(action.user_name), datetime.fromtimestamp(action.created_at, UTC)
    return ShownAction(action.kind, action.turn, action.value, cause_turn, user, time)
