"""What supervisors add to calls: acknowledgements, notes and corrections."""

from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec
from sqlalchemy import ColumnElement, Connection, exists, func, insert, select

from erc_services.conversations.records import TurnLine
from erc_services.history.call_summary import build_view
from erc_services.history.calls import Call, build_call_condition, convert_call_row, read_events
from erc_services.history.database import History
from erc_services.history.filters import CallFilter
from erc_services.history.keys import MAX_TURN_NUMBER
from erc_services.history.schema import actions, calls, epochs, sanitize_text, tombstones
from erc_stream.errors import InputError
from erc_stream.pipeline.analyse.roles import has_emotion_events

MAX_VALUE_LENGTH = 4_000
MAX_CALL_ACTION_COUNT = 5_000

ActionKind = Literal["acknowledgement", "release", "note", "emotion", "cause"]


class Action(msgspec.Struct, frozen=True):
    """One append-only entry. For one turn and kind, the latest correction holds.

    Attributes:
        id: Increases with each action.
        epoch_key: The key that was given to `add_action`.
        value: The alert's id (a `release` undoes its acknowledgement), the note, the emotion,
            or the number of the cause turn (empty for no cause), by `kind`.
        created_at: Unix time.
    """

    id: int
    epoch_key: str
    conversation: str
    kind: ActionKind
    turn: int | None
    value: str
    user_name: str
    created_at: float


class CorrectedCall(msgspec.Struct, frozen=True):
    """A call for training.

    Attributes:
        turns: All of its turns, with the model's emotions and causes.
        emotions: The corrected emotion, by turn number.
        causes: The corrected cause turn, or None for no cause, by turn number.
    """

    call: Call
    turns: list[TurnLine]
    emotions: dict[int, str]
    causes: dict[int, int | None]


def add_action(
    history: History,
    key: str,
    conversation: str,
    *,
    kind: ActionKind,
    value: str,
    user_name: str,
    turn: int | None = None,
) -> Action:
    """Store an action. The call need not be stored yet, so the caller checks the user's access to it.

    Args:
        history: The database.
        key: A `Call.key`, or `compute_epoch_key` of a live call.
        conversation: The call's conversation id.
        kind: See `Action`.
        value: See `Action`.
        user_name: Who acted.
        turn: The turn's number. A correction requires it.

    Raises:
        InputError: The action is invalid, or the call has been erased.
    """
    _validate_action(kind, value, turn)
    key = sanitize_text(key)
    with history.write() as connection:
        if connection.scalar(select(exists().where(tombstones.c.key == key))):
            raise InputError("this call has been erased")
        action_count = connection.scalars(select(func.count()).where(actions.c.epoch_key == key)).one()
        if action_count >= MAX_CALL_ACTION_COUNT:
            raise InputError(f"this call already has {MAX_CALL_ACTION_COUNT:,} notes and corrections")
        fields = {"kind": kind, "turn": turn, "value": value, "user_name": user_name}
        statement = insert(actions).values(
            **fields, epoch_key=key, conversation=conversation, created_at=history.clock()
        )
        return msgspec.convert(
            connection.execute(statement.returning(actions)).one(), Action, from_attributes=True
        )


def list_actions(history: History, keys: Sequence[str]) -> list[Action]:
    """Return the actions on the calls with `keys`, oldest first. The caller has checked access to them."""
    keys = list(map(sanitize_text, keys))
    own, other = epochs.alias(), epochs.alias()
    same_call_keys = select(other.c.key).join_from(own, other, own.c.call_id == other.c.call_id)
    with history.read() as connection:
        keys += connection.scalars(same_call_keys.where(own.c.key.in_(keys)))
        return _read_actions(connection, actions.c.epoch_key.in_(keys))


def list_actions_since(history: History, since: float, *, after_id: int = 0) -> list[Action]:
    """Return every call's actions from the Unix time `since` whose id is over `after_id`, oldest first.

    This serves a dashboard's live calls, which may not be stored yet. The caller applies access limits.
    """
    with history.read() as connection:
        return _read_actions(connection, (actions.c.created_at >= since) & (actions.c.id > after_id))


def read_corrected_calls(history: History, call_filter: CallFilter) -> Iterator[CorrectedCall]:
    """Yield the calls that pass `call_filter` and have corrections, oldest first.

    A correction of a turn that is not stored, or that is an agent's, is omitted.
    """
    is_correction = actions.c.kind.in_(["emotion", "cause"])
    corrected_ids = select(epochs.c.call_id).join(actions, actions.c.epoch_key == epochs.c.key)
    with history.read() as connection:
        condition = build_call_condition(history, connection, call_filter)
        query = select(calls).where(calls.c.id.in_(corrected_ids.where(is_correction)), condition)
        for row in connection.execute(query.order_by(calls.c.started_at, calls.c.key)).all():
            view = build_view(read_events(connection, [row.id])[row.id])
            turns = {line.turn: line for line in view.transcript.lines if isinstance(line, TurnLine)}
            agents = {turn.speaker for turn in turns.values() if not has_emotion_events(turn.role)}
            corrected = CorrectedCall(convert_call_row(row), list(turns.values()), {}, {})
            in_call = actions.c.epoch_key.in_(select(epochs.c.key).where(epochs.c.call_id == row.id))
            for action in _read_actions(connection, is_correction & in_call):
                if action.turn not in turns or turns[action.turn].speaker in agents:
                    continue
                if action.kind == "emotion":
                    corrected.emotions[action.turn] = action.value
                elif not action.value or int(action.value) in turns:
                    corrected.causes[action.turn] = int(action.value) if action.value else None
            if corrected.emotions or corrected.causes:
                yield corrected


def _validate_action(kind: ActionKind, value: str, turn: int | None) -> None:
    if len(value) > MAX_VALUE_LENGTH:
        raise InputError(f"the {kind} has {len(value):,} characters, and the limit is {MAX_VALUE_LENGTH:,}")
    if turn is not None and not 0 <= turn <= MAX_TURN_NUMBER:
        raise InputError(f"turn must be from 0 to {MAX_TURN_NUMBER:,}, not {turn}")
    if kind in ("emotion", "cause") and not turn:
        raise InputError(f"a correction of the {kind} requires a turn number")
    if kind != "cause" and not value.strip():
        raise InputError(f"the {kind} is empty")
    if kind == "cause" and value and not (value.isdecimal() and 1 <= int(value) <= (turn or 0)):
        raise InputError(f"the cause of turn {turn} must be a turn number from 1 to {turn}")


def _read_actions(connection: Connection, condition: ColumnElement[bool]) -> list[Action]:
    rows = connection.execute(select(actions).where(condition).order_by(actions.c.id))
    return [msgspec.convert(row, Action, from_attributes=True) for row in rows]
