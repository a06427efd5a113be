"""Converting events to rows, and writing those in bulk."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

import msgspec
from sqlalchemy import Connection, Table, bindparam, delete, insert, select, update

from erc_services.conversations.tags import merge_tag_labels
from erc_services.history.call_summary import summarize_call
from erc_services.history.calls import read_events
from erc_services.history.database import History
from erc_services.history.keys import MAX_TURN_NUMBER, compute_turn_id
from erc_services.history.schema import call_tags, calls, causes, epochs, events, sanitize_text, turns
from erc_stream.pipeline.analyse.roles import has_emotion_events
from erc_stream.pipeline.analyse.valence import get_sentiment
from erc_stream.records.events import AlertEvent, CauseEvent, EmotionEvent, Event, SummaryEvent, TurnEvent
from erc_stream.records.outcome import assess_conversation

_OPEN_CALL_RISK = assess_conversation((), (), (), input_lost=True).risk
_PARAMETER_BATCH_SIZE = 10_000
_UPDATE_CALL = update(calls).where(calls.c.id == bindparam("row_id"))
_UPDATE_EPOCH = update(epochs).where(epochs.c.key == bindparam("row_key"))
_UPDATE_TURN = update(turns).where(turns.c.id == bindparam("row_id"))


@dataclass
class CallRow:
    """A row of `calls`."""

    id: int
    key: str
    conversation: str
    started_at: float
    recorded_at: float
    has_start_time: bool = False
    tags: dict[str, str] = field(default_factory=dict)
    epoch_count: int = 0
    turn_count: int = 0
    duration: float = 0.0
    outcome: str | None = None
    risk: int = _OPEN_CALL_RISK
    alert_count: int = 0
    reason_turn: int | None = None
    main_cause_turn: int | None = None
    recovery_reply_turn: int | None = None


@dataclass
class EpochRow:
    """A row of `epochs`."""

    key: str
    call_id: int
    epoch_index: int
    turn_offset: int
    last_seq: int = 0


class _TurnRow(msgspec.Struct):
    """A row of `turns`, in the order of its columns."""

    id: int
    call_id: int
    turn: int
    speaker: str
    role: str
    text: str
    language: str | None
    emotion: str | None = None
    sentiment: str | None = None


class RowBatch:
    """New events of distinct calls, within the write transaction of `connection`. Call `flush` once."""

    def __init__(self, history: History, connection: Connection) -> None:
        self._dialect, self._connection = history.dialect, connection
        self._calls: dict[int, CallRow] = {}
        self._new_call_events: dict[int, Sequence[Event]] = {}
        self._ended_call_ids: list[int] = []
        self._retagged_calls: list[CallRow] = []
        self._new_epochs: list[EpochRow] = []
        self._changed_epochs: list[EpochRow] = []
        self._events: list[tuple[int, int, int, str]] = []
        self._turns: dict[int, _TurnRow] = {}
        self._causes: dict[tuple[int, int, int], tuple[str, str, float, str]] = {}

    def add_events(
        self, call: CallRow, epoch: EpochRow, new_events: Sequence[Event], *, is_new_call: bool
    ) -> None:
        """Apply `new_events` to `call` and `epoch`, and queue their rows.

        Args:
            call: It must not be in this batch yet.
            epoch: The call's latest epoch. It is inserted if its `last_seq` is 0.
            new_events: Events that are not stored, in the order of `seq`.
            is_new_call: Whether `call` is inserted, and not updated.
        """
        self._calls[call.id] = call
        if is_new_call:
            self._new_call_events[call.id] = new_events
        (self._changed_epochs if epoch.last_seq else self._new_epochs).append(epoch)
        old_labels, last_tags = call.tags, None
        for event in new_events:
            self._events.append((call.id, epoch.epoch_index, event.seq, msgspec.json.encode(event).decode()))
            if event.seq > epoch.last_seq:  # a backfilled event's tags are outdated
                epoch.last_seq = event.seq
                if event.tags is not None and event.tags != last_tags:
                    call.tags, last_tags = merge_tag_labels(call.tags, event.tags), event.tags
            if event.started_at and not call.has_start_time:
                call.started_at, call.has_start_time = event.started_at.timestamp(), True
            self._index_event(call, epoch.turn_offset, event)
        if call.tags != old_labels:
            self._retagged_calls.append(call)
        if call.outcome or any(isinstance(event, SummaryEvent) for event in new_events):
            self._ended_call_ids.append(call.id)

    def flush(self) -> None:
        """Write the rows."""
        connection = self._connection
        new_calls = [self._calls[call_id] for call_id in self._new_call_events]
        if new_calls:
            connection.execute(insert(calls), [vars(call) for call in new_calls])
        self._insert_rows(events, self._events)
        self._write_epochs()
        self._write_tags()
        self._write_turns()
        self._write_causes()
        self._summarize_ended_calls()
        changed_ids = sorted(self._calls.keys() - self._new_call_events.keys() | set(self._ended_call_ids))
        if changed_ids:
            connection.execute(_UPDATE_CALL, [_get_update_fields(self._calls[id]) for id in changed_ids])

    def _index_event(self, call: CallRow, turn_offset: int, event: Event) -> None:
        match event:
            case TurnEvent() | EmotionEvent() if (number := event.turn + turn_offset) <= MAX_TURN_NUMBER:
                call.turn_count, call.duration = max(call.turn_count, number), max(call.duration, event.end)
                turn_id = compute_turn_id(call.id, number)
                if (turn := self._turns.get(turn_id)) is None:
                    speaker, text = sanitize_text(event.speaker), sanitize_text(event.text)
                    language = event.language and sanitize_text(event.language)
                    turn = _TurnRow(turn_id, call.id, number, speaker, event.role, text, language)
                    self._turns[turn_id] = turn
                if isinstance(event, EmotionEvent) and has_emotion_events(event.role):
                    turn.emotion, turn.sentiment = sanitize_text(event.emotion), event.sentiment
            case CauseEvent() if max(event.turn, event.cause_turn) + turn_offset <= MAX_TURN_NUMBER:
                self._causes[call.id, event.turn + turn_offset, event.cause_turn + turn_offset] = (
                    sanitize_text(event.emotion),
                    get_sentiment(event.emotion),
                    event.confidence,
                    sanitize_text(event.cause_quote or event.cause_text),
                )
            case AlertEvent(state="raised"):
                call.alert_count += 1
            case SummaryEvent():
                call.turn_count = max(call.turn_count, min(event.turns + turn_offset, MAX_TURN_NUMBER))
                if event.reason and call.reason_turn is None:
                    call.reason_turn = min(event.reason.turn + turn_offset, MAX_TURN_NUMBER)

    def _insert_rows(self, table: Table, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            self._dialect.insert_rows(self._connection, table, rows)

    def _write_epochs(self) -> None:
        self._insert_rows(epochs, [tuple(vars(epoch).values()) for epoch in self._new_epochs])
        if changes := [{"row_key": epoch.key, "last_seq": epoch.last_seq} for epoch in self._changed_epochs]:
            self._connection.execute(_UPDATE_EPOCH, changes)

    def _write_tags(self) -> None:
        if stored_ids := [call.id for call in self._retagged_calls if call.id not in self._new_call_events]:
            self._connection.execute(delete(call_tags).where(call_tags.c.call_id.in_(stored_ids)))
        labels = {
            (call.id, sanitize_text(name)): sanitize_text(label)
            for call in self._retagged_calls
            for name, label in call.tags.items()
        }
        self._insert_rows(call_tags, [(*key, label) for key, label in labels.items()])

    def _write_turns(self) -> None:
        """A turn is already stored if a batch ended between its `turn` and `emotion` events."""
        candidate_ids = [
            turn.id for turn in self._turns.values() if turn.call_id not in self._new_call_events
        ]
        for id_batch in batched(candidate_ids, _PARAMETER_BATCH_SIZE, strict=False):
            stored_ids = self._connection.scalars(select(turns.c.id).where(turns.c.id.in_(id_batch)))
            changes = [
                {"row_id": turn.id, "emotion": turn.emotion, "sentiment": turn.sentiment}
                for turn in map(self._turns.pop, stored_ids)
                if turn.emotion is not None
            ]
            if changes:
                self._connection.execute(_UPDATE_TURN, changes)
        if self._turns:
            self._insert_rows(turns, list(map(msgspec.structs.astuple, self._turns.values())))
            self._dialect.index_turns(
                self._connection, [(turn.id, turn.text) for turn in self._turns.values()]
            )

    def _write_causes(self) -> None:
        """The engine never repeats a pair of turns, but a repeat must not fail the whole batch."""
        stored_call_ids = {call_id for call_id, _, _ in self._causes} - self._new_call_events.keys()
        if stored_call_ids:
            query = select(*causes.primary_key).where(causes.c.call_id.in_(stored_call_ids))
            for row in self._connection.execute(query):
                self._causes.pop((row.call_id, row.turn, row.cause_turn), None)
        self._insert_rows(causes, [(*key, *fields) for key, fields in self._causes.items()])

    def _summarize_ended_calls(self) -> None:
        stored_ids = [call_id for call_id in self._ended_call_ids if call_id not in self._new_call_events]
        stored_events = read_events(self._connection, stored_ids) if stored_ids else {}
        for call_id in self._ended_call_ids:
            call, call_events = (
                self._calls[call_id],
                self._new_call_events.get(call_id) or stored_events[call_id],
            )
            summary = summarize_call(call_events)
            call.outcome, call.risk, call.duration = summary.outcome, summary.risk, summary.duration
            call.main_cause_turn, call.recovery_reply_turn = (
                summary.main_cause_turn,
                summary.recovery_reply_turn,
            )
            if any(
                isinstance(event, EmotionEvent) and event.speaker in summary.agents for event in call_events
            ):
                self._remove_emotions(call_id, summary.agents)

    def _remove_emotions(self, call_id: int, agents: set[str]) -> None:
        """These emotions were read before their speakers were known to be agents."""
        is_by_agent = (turns.c.call_id == call_id) & turns.c.speaker.in_(agents)
        agent_turns = select(turns.c.turn).where(is_by_agent)
        self._connection.execute(
            delete(causes).where(causes.c.call_id == call_id, causes.c.turn.in_(agent_turns))
        )
        self._connection.execute(update(turns).where(is_by_agent).values(emotion=None, sentiment=None))


def _get_update_fields(call: CallRow) -> dict[str, Any]:
    """Updating a key would make the database check every foreign key."""
    fields = vars(call) | {"row_id": call.id}
    return {name: value for name, value in fields.items() if name not in ("id", "key", "conversation")}
