"""The routes of the History page: search, and the values that its filters offer."""

from datetime import UTC, datetime
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from erc_services.conversations.records import CardState, Quote
from erc_services.conversations.text import format_speaker
from erc_services.dashboard.history_client import HistoryClient
from erc_services.dashboard.history_routes import create_history_route, create_json_response, parse_query
from erc_services.history.calls import list_tags
from erc_services.history.dashboard_queries import list_emotions
from erc_services.history.filters import CallFilter
from erc_services.history.search import SearchHit, search_calls

PAGE_CALL_COUNT = 50


class _SearchQuery(Struct, frozen=True):
    q: str = ""
    offset: Annotated[int, Meta(ge=0, le=10_000_000)] = 0


class SearchResult(Struct, frozen=True, kw_only=True):
    """One call, in the terms of a `Card`. `id` is its key, and `quote` its first match or main cause."""

    id: str
    name: str
    state: CardState
    ended: bool
    risk: int
    started_at: datetime
    duration: float
    turn_count: int
    tags: list[str]
    quote: Quote | None
    quotes_cause: bool


async def _search_calls(
    request: web.Request, history: HistoryClient, call_filter: CallFilter
) -> web.Response:
    query = parse_query(request, _SearchQuery)
    hits = await history.run(
        search_calls, query.q, call_filter, limit=PAGE_CALL_COUNT + 1, offset=query.offset
    )
    quotes_cause = not query.q.strip() and call_filter.emotion is None
    results = [_make_result(hit, quotes_cause) for hit in hits[:PAGE_CALL_COUNT]]
    return create_json_response({"calls": results, "has_more": len(hits) > PAGE_CALL_COUNT})


async def _list_filter_options(
    request: web.Request, history: HistoryClient, call_filter: CallFilter
) -> web.Response:
    tags, emotions = await history.run(list_tags, call_filter), await history.run(list_emotions, call_filter)
    return create_json_response({"tags": tags, "emotions": emotions})


def _make_result(hit: SearchHit, quotes_cause: bool) -> SearchResult:
    call = hit.call
    quotes = (Quote(turn.turn, format_speaker(turn.speaker, turn.role), turn.text) for turn in hit.turns)
    return SearchResult(
        id=call.key,
        name=call.conversation,
        state=call.outcome or "waiting",
        ended=call.outcome is not None,
        risk=call.risk,
        started_at=datetime.fromtimestamp(call.started_at, UTC),
        duration=call.duration,
        turn_count=call.turn_count,
        tags=call.tags,
        quote=next(quotes, None),
        quotes_cause=quotes_cause,
    )


SEARCH_ROUTES = [
    create_history_route("search", _search_calls, audit_action="search"),
    create_history_route("filter-options", _list_filter_options, audit_action=None),
]
