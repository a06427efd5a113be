"""Full-text search. Calls come worst first: by risk, and then the latest."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Row, Select, and_, select

from erc_services.history.calls import Call, build_call_condition, convert_call_row
from erc_services.history.database import History
from erc_services.history.dialects.base import Phrases
from erc_services.history.filters import CallFilter
from erc_services.history.keys import compute_turn_id
from erc_services.history.schema import calls, turns
from erc_stream.records.fields import Role

MAX_QUERY_WORD_COUNT = 64
_MAX_WORD_LENGTH = 256
_CALL_BATCH_SIZE = 100
_MIN_SCAN_BATCH_SIZE = 100
_TERM = re.compile(r'["“„«]([^"“”„«»]*)["”“»]|([^\s"“”„«»]+)')
_WORST_FIRST = calls.c.risk.desc(), calls.c.started_at.desc(), calls.c.id.desc()

type _Row = Row[*tuple[Any, ...]]


class Turn(msgspec.Struct, frozen=True):
    """`turn` is numbered across the call's epochs, as in a `ConversationView`."""

    turn: int
    speaker: str
    role: Role
    text: str
    emotion: str | None


class SearchHit(msgspec.Struct, frozen=True):
    """`turns` are those that match, in order. Without words or an emotion, it is the main cause, if any."""

    call: Call
    turns: list[Turn]


def parse_query(query: str) -> list[str]:
    """Return the phrases of `query`, in which only quotation marks are syntax.

    A phrase is a quoted passage, or a word such as `don't` or `e-mail`, with punctuation replaced by spaces.
    Words after the first `MAX_QUERY_WORD_COUNT` are ignored.
    """
    phrases, remaining_count = [], MAX_QUERY_WORD_COUNT
    for match in _TERM.finditer(unicodedata.normalize("NFC", query)):
        words = re.findall(rf"[^\W_]{{1,{_MAX_WORD_LENGTH}}}", match[0])[:remaining_count]
        remaining_count -= len(words)
        if words:
            phrases.append(" ".join(words))
    return phrases


def search_calls(
    history: History, query: str, call_filter: CallFilter, *, limit: int = 50, offset: int = 0
) -> list[SearchHit]:
    """Return the calls that have a turn with all the words of `query`.

    Args:
        history: The database.
        query: Any text. If it is blank, every call matches; if it is only punctuation, none does.
        call_filter: The user's filter and access limit.
        limit: The most calls to return.
        offset: The number of calls to skip.
    """
    phrases, emotion = parse_query(query), call_filter.emotion
    if query.strip() and not phrases:
        return []
    with history.read() as connection:
        rows = _find_calls(history, connection, phrases, call_filter, slice(offset, offset + limit))
        hits = {row.id: SearchHit(convert_call_row(row), []) for row in rows}
        for batch in batched(rows, _CALL_BATCH_SIZE, strict=False):
            for turn in _find_turns(history, connection, batch, phrases, emotion):
                hits[turn.call_id].turns.append(msgspec.convert(turn, Turn, from_attributes=True))
    return list(hits.values())


def _find_calls(
    history: History, connection: Connection, phrases: Phrases, call_filter: CallFilter, page: slice
) -> Sequence[_Row]:
    """Return the rows of `calls` that match, at the positions `page`.

    The full-text index has no order by risk, so it is slow for words that most calls have. For those, a scan
    from the worst call fills the page sooner.
    """
    emotion = call_filter.emotion
    candidates = _select_call_ids(history, connection, call_filter)
    if not phrases:
        call_ids = connection.scalars(candidates.slice(page.start, page.stop)).all()
    elif (
        scanned_ids := _scan_calls(history, connection, candidates, phrases, emotion, page.stop)
    ) is not None:
        call_ids = scanned_ids[page]
    else:
        query = _select_call_ids(history, connection, replace(call_filter, emotion=None))
        query = query.where(history.dialect.match_calls(phrases, emotion))
        call_ids = connection.scalars(query.slice(page.start, page.stop)).all()
    queries = (
        select(calls).where(calls.c.id.in_(batch)).order_by(*_WORST_FIRST)
        for batch in batched(call_ids, _CALL_BATCH_SIZE, strict=False)
    )
    return [row for query in queries for row in connection.execute(query)]


def _select_call_ids(history: History, connection: Connection, call_filter: CallFilter) -> Select[int]:
    condition = build_call_condition(history, connection, call_filter)
    return select(calls.c.id).where(condition).order_by(*_WORST_FIRST)


def _scan_calls(
    history: History,
    connection: Connection,
    candidates: Select[int],
    phrases: Phrases,
    emotion: str | None,
    hit_count: int,
) -> list[int] | None:
    """Return the first `hit_count` of `candidates` that match, or all if there are fewer.

    Returns None once the rate of hits shows that this would test more calls than the dialect's limit.
    """
    max_count = history.dialect.max_scanned_call_count
    candidate_ids = connection.scalars(candidates.limit(max_count + 1)).all()
    # The OFFSET keeps PostgreSQL from replacing the lookups of a large batch with a scan of all turns.
    has_match = select(turns.c.id).where(_match_turns(history, phrases, emotion)).offset(0).exists()
    hit_ids: list[int] = []
    scanned_count = 0
    while len(hit_ids) < hit_count and scanned_count < len(candidate_ids):
        expected_count = scanned_count * hit_count / max(len(hit_ids), 1)
        if min(expected_count, len(candidate_ids)) > max_count:
            return None
        batch = candidate_ids[scanned_count : scanned_count + max(_MIN_SCAN_BATCH_SIZE, scanned_count // 2)]
        matched_ids = set(connection.scalars(select(calls.c.id).where(calls.c.id.in_(batch), has_match)))
        hit_ids += [call_id for call_id in batch if call_id in matched_ids]
        scanned_count += len(batch)
    return hit_ids


def _find_turns(
    history: History, connection: Connection, rows: Sequence[_Row], phrases: Phrases, emotion: str | None
) -> Sequence[_Row]:
    query = select(turns).order_by(turns.c.id)
    if phrases or emotion is not None:
        in_calls = calls.c.id.in_([row.id for row in rows])
        query = query.join_from(calls, turns, _match_turns(history, phrases, emotion)).where(in_calls)
    else:
        cause_ids = [compute_turn_id(row.id, row.main_cause_turn) for row in rows if row.main_cause_turn]
        query = query.where(turns.c.id.in_(cause_ids))
    return connection.execute(query).all()


def _match_turns(history: History, phrases: Phrases, emotion: str | None) -> ColumnElement[bool]:
    """Return the condition that a row of `turns` is of the row of `calls`, and matches."""
    if not phrases:
        return and_(turns.c.call_id == calls.c.id, turns.c.emotion == emotion)
    condition = history.dialect.match_turns(phrases, calls.c.id)
    # The concatenation hides the index of emotions, with which SQLite would read other calls' turns.
    return condition if emotion is None else and_(condition, turns.c.emotion.concat("") == emotion)
