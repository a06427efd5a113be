"""The views of all current conversations, in bounded memory."""

import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count

from erc_services.conversations.card import make_card
from erc_services.conversations.records import Card
from erc_services.conversations.upset import select_upset_rule
from erc_services.conversations.view import ConversationView
from erc_stream.config import DEFAULT_ENDED_RETENTION_SECONDS
from erc_stream.pipeline.analyse.alerts.rule_file import RuleSet
from erc_stream.records.events import SCHEMA_VERSION, Event, StatusEvent
from erc_stream.records.status import Gap

_MAX_CLOSED_EPOCH_COUNT = 20_000
_EVENTS_MISSED = "the dashboard fell behind, and may have missed part of this call"
_EVENT_NOT_APPLIED = Gap("input_incomplete", "an event of this call could not be shown")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoreLimits:
    """Times are counted from a conversation's last event. `max_line_count` is per conversation."""

    ended_retention_seconds: float = DEFAULT_ENDED_RETENTION_SECONDS
    live_retention_seconds: float = 3_600.0
    idle_after_seconds: float = 60.0
    max_conversation_count: int = 5_000
    max_line_count: int = 1_000
    max_size_bytes: int = 128 << 20


@dataclass
class _StoreEntry:
    view: ConversationView
    last_event_time: float = 0.0
    reader_gap: str | None = None  # until the next event, whose `seq` shows whether any was lost
    card: Card | None = None  # cached


class ConversationStore:
    """Call `expire_conversations` every second.

    Args:
        limits: The bounds on time and memory.
        clock: Returns Unix time.
        rules: The alert rules, which decide who is upset. By default, the shipped ones.

    Attributes:
        listeners: Each is called with the name of a conversation that has changed or been removed.
        size_bytes: An estimate of the memory that the transcripts take.
    """

    def __init__(
        self,
        limits: StoreLimits | None = None,
        clock: Callable[[], float] = time.time,
        rules: RuleSet | None = None,
    ) -> None:
        self._upset_rule = select_upset_rule(rules) if rules else None
        self.limits, self.clock = limits or StoreLimits(), clock
        self.listeners: set[Callable[[str], None]] = set()
        self.size_bytes = 0
        self._live: dict[str, _StoreEntry] = {}  # both are in the order of their last events
        self._ended: dict[str, _StoreEntry] = {}
        self._closed_epochs: OrderedDict[tuple[str, int], None] = OrderedDict()  # their events are ignored
        self._serials = count(1)
        self._over_capacity_until = 0.0

    @property
    def names(self) -> list[str]:
        return [*self._live, *self._ended]

    @property
    def over_capacity(self) -> bool:
        """Whether a live conversation was evicted in the last `idle_after_seconds`."""
        return self.clock() < self._over_capacity_until

    def get_view(self, name: str) -> ConversationView | None:
        """Return the view of the conversation with the id `name`, if it is stored."""
        entry = self._get_entry(name)
        return entry.view if entry else None

    def get_card(self, name: str) -> Card | None:
        """Return the card of the conversation with the id `name`, if it is stored."""
        entry = self._get_entry(name)
        if entry is None:
            return None
        entry.card = entry.card or make_card(entry.view, entry.reader_gap)
        return entry.card

    def add_event(self, event: Event, published_at: float | None = None) -> None:
        """Apply `event`, unless it is a duplicate. If that fails, only its conversation becomes incomplete.

        Args:
            event: An `erased` status removes its conversation.
            published_at: Unix time, for an event that is replayed. By default, now.
        """
        name = event.conversation
        entry = self._get_entry(name)
        if isinstance(event, StatusEvent) and event.code == "erased":
            self._erase_epoch(entry, event)
            return
        if (name, event.epoch) in self._closed_epochs:
            return
        if entry and event.epoch not in entry.view.epochs and not entry.view.is_continued_by(event):
            self._close_epochs(name, entry.view.epochs)
            self._remove_conversation(name)
            entry = None
        entry = entry or _StoreEntry(
            ConversationView(name, event.epoch, next(self._serials), self._upset_rule)
        )
        received_at = self.clock() if published_at is None else min(published_at, self.clock())
        transcript = entry.view.transcript
        previous_size = transcript.size_bytes
        try:
            if not entry.view.add_event(event, received_at):
                return
        except Exception as error:  # its message may quote the event
            _log.error("event not applied", extra={"conversation": name, "reason": type(error).__name__})
            entry.view.add_gap(_EVENT_NOT_APPLIED)
        while len(transcript.lines) > self.limits.max_line_count:
            transcript.drop_oldest_line()
        self.size_bytes += transcript.size_bytes - previous_size
        entry.last_event_time, entry.reader_gap = received_at, None
        self._live.pop(name, None)
        self._ended.pop(name, None)
        (self._ended if entry.view.summary else self._live)[name] = entry
        self._notify_listeners(entry)
        self._enforce_capacity()

    def mark_events_missed(self, reason: str = _EVENTS_MISSED) -> None:
        """Mark every live conversation as not monitored, for `reason`, until its next event."""
        for entry in self._live.values():
            entry.reader_gap = reason
            self._notify_listeners(entry)

    def expire_conversations(self) -> None:
        """Remove the conversations that are past their retention, and mark the idle ones."""
        now, limits = self.clock(), self.limits
        for entries, retention in (
            (self._ended, limits.ended_retention_seconds),
            (self._live, limits.live_retention_seconds),
        ):
            for name in [name for name, entry in entries.items() if now - entry.last_event_time >= retention]:
                self._remove_conversation(name)
        for entry in self._live.values():
            if not entry.reader_gap and now - entry.last_event_time >= limits.idle_after_seconds:
                entry.reader_gap = f"no event has arrived for over {limits.idle_after_seconds:g} s"
                self._notify_listeners(entry)

    def _get_entry(self, name: str) -> _StoreEntry | None:
        return self._live.get(name) or self._ended.get(name)

    def _erase_epoch(self, entry: _StoreEntry | None, event: StatusEvent) -> None:
        """A later epoch that has begun meanwhile is not closed, and returns with its next event."""
        epochs = [event.epoch]
        if entry and event.epoch in entry.view.epochs:
            epochs = list(entry.view.epochs)[: entry.view.epochs.index(event.epoch) + 1]
            self._remove_conversation(event.conversation)
        self._close_epochs(event.conversation, epochs)

    def _close_epochs(self, name: str, epochs: Iterable[int]) -> None:
        self._closed_epochs.update(((name, epoch), None) for epoch in epochs)
        while len(self._closed_epochs) > _MAX_CLOSED_EPOCH_COUNT:
            self._closed_epochs.popitem(last=False)

    def _remove_conversation(self, name: str) -> None:
        if entry := self._live.pop(name, None) or self._ended.pop(name, None):
            self.size_bytes -= entry.view.transcript.size_bytes
            self._notify_listeners(entry)

    def _notify_listeners(self, entry: _StoreEntry) -> None:
        entry.card = None
        for listener in self.listeners:
            listener(entry.view.name)

    def _enforce_capacity(self) -> None:
        """Ended conversations are evicted first. Then the longest transcripts lose their oldest lines."""
        limits = self.limits
        while self._ended and (
            len(self._live) + len(self._ended) > limits.max_conversation_count
            or self.size_bytes > limits.max_size_bytes
        ):
            self._remove_conversation(next(iter(self._ended)))
        if len(self._live) > limits.max_conversation_count:
            unalerted = (
                name for name, entry in self._live.items() if not entry.view.alert_history.open_events
            )
            self._remove_conversation(next(unalerted, next(iter(self._live))))
            self._over_capacity_until = self.clock() + limits.idle_after_seconds
        while self.size_bytes > limits.max_size_bytes:
            entry = max(self._live.values(), key=lambda entry: entry.view.transcript.size_bytes)
            transcript = entry.view.transcript
            previous_size = transcript.size_bytes
            while transcript.size_bytes > previous_size // 2:
                transcript.drop_oldest_line()
            self.size_bytes += transcript.size_bytes - previous_size
            self._notify_listeners(entry)


def make_erasure_event(view: ConversationView) -> StatusEvent:
    """Return the `erased` status that follows the summary of `view`. Every reader makes the same one."""
    epoch, seq = view.epochs[-1], view.last_seq + 1
    return StatusEvent(
        schema=SCHEMA_VERSION,
        id=f"{view.name}:{epoch}:{seq}",
        conversation=view.name,
        epoch=epoch,
        seq=seq,
        code="erased",
        message="the conversation was erased from the dashboard",
    )
