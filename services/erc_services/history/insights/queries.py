"""Reading a time range's calls, with the sentences that may be their causes and replies."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, func, select

from erc_services.history.insights.words import MAX_TEXT_LENGTH
from erc_services.history.keys import TURN_NUMBER_BITS
from erc_services.history.schema import actions, calls, causes, epochs, turns
from erc_stream.errors import InputError
from erc_stream.pipeline.analyse.valence import get_sentiment
from erc_stream.records.events import Outcome

MAX_CALL_COUNT = 500_000
_CORRECTED_CONFIDENCE = 3.0  # outweighs the model's causes of several turns


class Sentence(NamedTuple):
    turn: int
    role: str
    text: str


@dataclass(slots=True)
class CallRecord:
    """A row of `calls`, with its sentences.

    Attributes:
        tags: The label of each tag key.
        causes: The summed confidence of each sentence as a cause of a negative emotion.
        reason: The turn that says why the customer called.
        reply: The agent's turn before the recovery.
    """

    key: str
    conversation: str
    started_at: float
    outcome: Outcome | None
    risk: int
    tags: dict[str, str]
    duration: float
    turn_count: int
    alert_count: int
    causes: dict[Sentence, float] = field(default_factory=dict)
    reason: Sentence | None = None
    reply: Sentence | None = None


@dataclass
class _Corrections:
    """A call's latest corrections by turn. `causes` has None where a turn has no cause."""

    is_negative: dict[int, bool] = field(default_factory=dict)
    causes: dict[int, Sentence | None] = field(default_factory=dict)


def read_call_records(connection: Connection, condition: ColumnElement[bool]) -> list[CallRecord]:
    """Return the calls that meet `condition`, from `build_call_condition`, oldest first.

    Raises:
        InputError: There are over `MAX_CALL_COUNT`.
    """
    call_count = connection.scalar(select(func.count()).select_from(calls).where(condition)) or 0
    if call_count > MAX_CALL_COUNT:
        raise InputError(
            f"the period and the one before it have {call_count:,} calls, and the limit is "
            f"{MAX_CALL_COUNT:,}: choose a shorter period, or a tag"
        )
    columns = calls.c["key", "conversation", "started_at", "outcome", "risk", "tags", "duration"]
    query = select(calls.c.id, *columns, *calls.c["turn_count", "alert_count"]).where(condition)
    rows = connection.execute(query.order_by(calls.c.started_at, calls.c.key)).all()
    records = {call_id: CallRecord(*values) for call_id, *values in rows}
    for call_id, sentence in _read_turns(connection, condition, calls.c.reason_turn):
        records[call_id].reason = sentence
    for call_id, sentence in _read_turns(connection, condition, calls.c.recovery_reply_turn):
        records[call_id].reply = sentence
    _add_causes(connection, condition, records)
    return list(records.values())


def _is_turn(call_id: ColumnElement[int], turn: ColumnElement[int]) -> ColumnElement[bool]:
    """Return the join condition for `turns`, by its primary key: see `compute_turn_id`."""
    return turns.c.id == call_id * (1 << TURN_NUMBER_BITS) + turn


def _truncate_column(column: ColumnElement[Any]) -> ColumnElement[str]:
    return func.substr(column, 1, MAX_TEXT_LENGTH)


def _read_turns(
    connection: Connection, condition: ColumnElement[bool], turn: ColumnElement[int]
) -> list[tuple[int, Sentence]]:
    query = select(calls.c.id, turn, turns.c.role, _truncate_column(turns.c.text))
    query = query.join_from(calls, turns, _is_turn(calls.c.id, turn)).where(condition)
    rows = connection.execute(query).all()
    return [(call_id, Sentence(number, role, text)) for call_id, number, role, text in rows]


def _add_causes(
    connection: Connection, condition: ColumnElement[bool], records: dict[int, CallRecord]
) -> None:
    corrections = _read_corrections(connection, condition)
    is_needed = causes.c.sentiment == "negative"
    if corrections:  # a correction can make any emotion negative
        is_needed |= calls.c.id.in_(
            select(epochs.c.call_id).join(actions, actions.c.epoch_key == epochs.c.key)
        )
    query = select(
        *causes.c["call_id", "turn", "sentiment", "confidence", "cause_turn"],
        turns.c.role,
        _truncate_column(causes.c.quote),
    )
    query = query.join_from(calls, causes).join(turns, _is_turn(calls.c.id, causes.c.cause_turn))
    for call_id, turn, sentiment, confidence, *values in connection.execute(
        query.where(condition, is_needed)
    ):
        is_negative = sentiment == "negative"
        if corrected := corrections.get(call_id):
            is_negative = corrected.is_negative.setdefault(turn, is_negative) and turn not in corrected.causes
        if is_negative:
            weights, sentence = records[call_id].causes, Sentence(*values)
            weights[sentence] = weights.get(sentence, 0.0) + confidence
    for call_id, corrected in corrections.items():
        for turn, cause in corrected.causes.items():
            if cause and corrected.is_negative[turn]:
                records[call_id].causes[cause] = _CORRECTED_CONFIDENCE


def _read_corrections(connection: Connection, condition: ColumnElement[bool]) -> dict[int, _Corrections]:
    query = select(calls.c.id, actions.c.kind, actions.c.turn, actions.c.value, turns.c.sentiment)
    query = query.join_from(actions, epochs, actions.c.epoch_key == epochs.c.key).join(calls)
    query = query.join(turns, and_(_is_turn(calls.c.id, actions.c.turn), turns.c.role != "agent"))
    query = query.where(actions.c.kind.in_(["emotion", "cause"]), condition).order_by(actions.c.id)
    corrections = defaultdict[int, _Corrections](_Corrections)
    for call_id, kind, turn, value, sentiment in connection.execute(query).all():
        corrected = corrections[call_id]
        if kind == "emotion":
            corrected.is_negative[turn] = get_sentiment(value) == "negative"
            continue
        corrected.is_negative.setdefault(turn, sentiment == "negative")
        cause_query = select(turns.c.turn, turns.c.role, _truncate_column(turns.c.text))
        cause_query = cause_query.where(turns.c.call_id == call_id, turns.c.turn == int(value or 0))
        row = connection.execute(cause_query).first()
        corrected.causes[turn] = Sentence(*row) if row else None
    return dict(corrections)
