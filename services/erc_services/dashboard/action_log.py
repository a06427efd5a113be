"""Supervisors' actions: stored in the history and polled from it, or else kept in memory with their call."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count

from msgspec.structs import replace

from erc_services.conversations.store import ConversationStore
from erc_services.dashboard.call_finder import FoundCall
from erc_services.dashboard.history_client import HistoryClient
from erc_services.errors import BusyError
from erc_services.history.actions import Action, ActionKind, add_action, list_actions, list_actions_since
from erc_services.history.dashboard_queries import get_turn_offset
from erc_stream.errors import InputError

_POLL_INTERVAL_SECONDS = 1.0
_INITIAL_POLL_SECONDS = 86_400.0
_MAX_TAKEN_ALERT_COUNT = 20_000
_MAX_MEMORY_ACTION_COUNT = 200  # of one call


def apply_acknowledgements(actions: Iterable[Action], users: dict[str, str]) -> dict[str, str]:
    """Update and return `users`, who has taken each alert by its id. The first acknowledgement holds."""
    for action in actions:
        if action.kind == "acknowledgement":
            users.setdefault(action.value, action.user_name)
        elif action.kind == "release":
            users.pop(action.value, None)
    return users


class ActionLog:
    """Turn numbers are those of the call's view. Run `poll_actions` as a task.

    Args:
        store: Without `history`, a call's actions are dropped when it leaves this.
        history: Shares the actions with other dashboards.

    Attributes:
        listeners: Each is called with the name of a conversation that has a new action.
        alert_users: Who has taken each recent alert, by its id.
    """

    def __init__(self, store: ConversationStore, history: HistoryClient | None) -> None:
        self._store, self._history = store, history
        self.listeners: set[Callable[[str], None]] = set()
        self.alert_users: OrderedDict[str, str] = OrderedDict()
        self._memory_actions: dict[str, list[Action]] = {}  # by conversation id
        self._memory_ids = count(1)
        self._poll_lock = asyncio.Lock()
        self._last_polled_id = 0

    async def add_action(
        self, call: FoundCall, kind: ActionKind, value: str, user_name: str, turn: int | None = None
    ) -> None:
        """Store an action on `call`, and notify the listeners. `Action` describes the other arguments."""
        name, key = call.view.name, call.keys[0]
        if self._history is None:
            actions = self._memory_actions.setdefault(name, [])
            if len(actions) >= _MAX_MEMORY_ACTION_COUNT:
                raise InputError(
                    f"this call already has {_MAX_MEMORY_ACTION_COUNT} notes and acknowledgements"
                )
            actions.append(
                Action(next(self._memory_ids), key, name, kind, turn, value, user_name, time.time())
            )
            self._apply_actions(actions[-1:])
            return
        if turn is not None:
            if (offset := await self._get_turn_offset(call, self._history)) is None:
                raise BusyError("this call is not in the history yet: try again shortly")
            turn, value = _shift_turns(kind, turn, value, offset)
        await self._history.run(add_action, key, name, kind=kind, value=value, user_name=user_name, turn=turn)
        with suppress(BusyError):  # it is stored, and the next poll applies it
            await self._poll_once(self._history)

    async def list_actions(self, call: FoundCall) -> list[Action]:
        """Return the actions on `call`, oldest first."""
        if self._history is None:
            return list(self._memory_actions.get(call.view.name, []))
        actions = await self._history.run(list_actions, call.keys)
        offset = await self._get_turn_offset(call, self._history) or 0
        for index, action in enumerate(actions):
            if action.turn is not None:
                turn, value = _shift_turns(action.kind, action.turn, action.value, -offset)
                actions[index] = replace(action, turn=turn, value=value)
        return actions

    def notify_listeners(self, name: str) -> None:
        """Announce that the actions of the conversation `name` have changed."""
        for listener in self.listeners:
            listener(name)

    def drop_if_removed(self, name: str) -> None:
        """Drop the actions in memory of the conversation `name`, if it is no longer in the store."""
        if name in self._memory_actions and self._store.get_view(name) is None:
            for action in self._memory_actions.pop(name):
                self.alert_users.pop(action.value, None)

    async def poll_actions(self) -> None:
        """Apply other dashboards' actions every second, until cancelled."""
        while self._history:
            with suppress(BusyError):
                await self._poll_once(self._history)
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    async def _poll_once(self, history: HistoryClient) -> None:
        """Writers exclude each other, so ids become visible in their order."""
        async with self._poll_lock:
            since = time.time() - _INITIAL_POLL_SECONDS
            if actions := await history.run(list_actions_since, since, after_id=self._last_polled_id):
                self._last_polled_id = actions[-1].id
                self._apply_actions(actions)

    def _apply_actions(self, actions: list[Action]) -> None:
        apply_acknowledgements(actions, self.alert_users)
        while len(self.alert_users) > _MAX_TAKEN_ALERT_COUNT:
            self.alert_users.popitem(last=False)
        for name in {action.conversation for action in actions}:
            self.notify_listeners(name)

    async def _get_turn_offset(self, call: FoundCall, history: HistoryClient) -> int | None:
        """Return how many turns the history has before the view's first epoch, or None if that is unknown."""
        if call.is_stored or not call.view.is_start_missing:
            return 0
        return await history.run(get_turn_offset, call.keys[0])


def _shift_turns(kind: ActionKind, turn: int, value: str, offset: int) -> tuple[int, str]:
    return turn + offset, str(int(value) + offset) if kind == "cause" and value else value
