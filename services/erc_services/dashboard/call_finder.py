"""Resolve a link to a call that its user may see: in the conversation store, or else in the history."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from msgspec import Struct

from erc_services.conversations.store import ConversationStore
from erc_services.conversations.view import ConversationView
from erc_services.dashboard.history_client import HistoryClient
from erc_services.history.call_summary import build_view
from erc_services.history.calls import find_latest_call, load_call
from erc_services.history.database import History
from erc_services.history.filters import CallFilter
from erc_services.history.keys import compute_epoch_key
from erc_services.web.accounts import Account

_EPOCH_PATTERN = re.compile(r"-?[0-9]{1,30}")


class CallLink(Struct, frozen=True):
    """The fields come from a URL, so they may be any text. With `name` alone, it means the latest call.

    Attributes:
        name: A conversation id.
        epoch: Any epoch of a call that was live.
        id: The call's key in the history. It takes precedence over `epoch`.
    """

    name: str | None = None
    epoch: str | None = None
    id: str | None = None

    @classmethod
    def from_query(cls, query: Mapping[str, str]) -> CallLink:
        return cls(query.get("conversation"), query.get("epoch"), query.get("id"))

    @property
    def epoch_number(self) -> int | None:
        return int(self.epoch) if self.epoch and _EPOCH_PATTERN.fullmatch(self.epoch) else None

    @property
    def key(self) -> str | None:
        """The key of the epoch or the call that is meant, or None for the latest call."""
        if self.id or self.epoch_number is None:
            return self.id or self.epoch or None  # an invalid epoch matches no key
        return compute_epoch_key(self.name or "", self.epoch_number)


@dataclass(frozen=True)
class FoundCall:
    """`keys` identify the call in the history, and new actions are stored under the first."""

    view: ConversationView
    keys: list[str] = field(repr=False)
    is_stored: bool

    @classmethod
    def from_live_view(cls, view: ConversationView) -> FoundCall:
        epochs = dict.fromkeys([view.first_epoch, *view.epochs])
        return cls(view, [compute_epoch_key(view.name, epoch) for epoch in epochs], is_stored=False)


class CallFinder:
    """Every lookup of one call goes through this, which applies the account's tag limit."""

    def __init__(self, store: ConversationStore, history: HistoryClient | None) -> None:
        self._store, self._history = store, history

    def find_live_call(self, link: CallLink, account: Account) -> FoundCall | None:
        """Return the call of `link` if it is in the store, and `account` may see it."""
        call = self._match_live_call(link)
        return call if call and account.can_view(call.view.tags.values()) else None

    async def find_call(self, link: CallLink, account: Account) -> FoundCall | None:
        """Return the call of `link` if `account` may see it. The store's tags take precedence."""
        if call := self.find_live_call(link, account):
            return call
        if not (self._history and link.name):
            return None
        call = await self._history.run(_load_stored_call, link, CallFilter(allowed_tags=account.allowed_tags))
        is_hidden = call and self._match_live_call(CallLink(link.name, id=call.keys[0]))
        return self.find_live_call(link, account) if is_hidden else call

    def _match_live_call(self, link: CallLink) -> FoundCall | None:
        view = self._store.get_view(link.name) if link.name else None
        if view is None:
            return None
        call = FoundCall.from_live_view(view)
        # After a restart without a history, a link to the lost epoch leads to its continuation.
        is_earlier_epoch = link.epoch_number is not None and link.epoch_number < view.first_epoch
        is_continuation = is_earlier_epoch and view.is_start_missing and not self._history
        return call if link.key is None or link.key in call.keys or is_continuation else None


def _load_stored_call(history: History, link: CallLink, call_filter: CallFilter) -> FoundCall | None:
    key = link.key
    if key is None and (latest_call := find_latest_call(history, link.name or "", call_filter)):
        key = latest_call.key
    recorded = load_call(history, key, call_filter) if key else None
    if recorded is None:
        return None
    view = build_view(recorded.events)
    view.started_at = datetime.fromtimestamp(recorded.call.started_at, UTC)
    return FoundCall(view, [recorded.call.key], is_stored=True)
