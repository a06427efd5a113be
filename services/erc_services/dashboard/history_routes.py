"""Routes that read many calls. Each gets its filter, with the user's tag limit, and its audit entry here."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from erc_services.conversations.tags import parse_tag_label
from erc_services.dashboard.context import CONTEXT, HISTORY_OFF_MESSAGE
from erc_services.dashboard.history_client import HistoryClient
from erc_services.history.filters import CallFilter
from erc_services.web.authentication import ACCOUNT
from erc_stream.errors import InputError
from erc_stream.records.events import Outcome
from erc_stream.records.fields import MAX_TAG_COUNT

type HistoryHandler = Callable[[web.Request, HistoryClient, CallFilter], Awaitable[web.StreamResponse]]

_Time = Annotated[datetime, Meta(tz=True)]


class _FilterQuery(Struct, frozen=True, omit_defaults=True):
    since: _Time | None = None
    until: _Time | None = None
    tag: Annotated[tuple[str, ...], Meta(max_length=MAX_TAG_COUNT)] = ()
    emotion: Annotated[str, Meta(max_length=256)] | None = None
    outcome: Outcome | None = None


def create_history_route(name: str, handler: HistoryHandler, *, audit_action: str | None) -> web.RouteDef:
    """Return the route `GET /dashboard/{name}`, which answers 404 if the history is off.

    Args:
        name: The last part of the path.
        handler: Receives the filter of the query's `since`, `until`, `tag`, `emotion` and `outcome`, with the
            user's `allowed_tags`. It must pass that limit to every query that it runs.
        audit_action: The audit log's action, such as "export". None if the response shows no call.
    """

    async def handle_request(request: web.Request) -> web.StreamResponse:
        context = request.app[CONTEXT]
        if context.history is None:
            raise web.HTTPNotFound(text=f"{HISTORY_OFF_MESSAGE}\n")
        query = parse_query(request, _FilterQuery)
        call_filter = CallFilter(
            allowed_tags=request[ACCOUNT].allowed_tags,
            since=query.since.timestamp() if query.since else None,
            until=query.until.timestamp() if query.until else None,
            tags=tuple(map(parse_tag_label, query.tag)),
            emotion=query.emotion,
            outcome=query.outcome,
        )
        if audit_action:
            context.audit_log.record_action(
                request, audit_action, detail=f"{name} {msgspec.json.encode(query).decode()}"
            )
        return await handler(request, context.history, call_filter)

    return web.get(f"/dashboard/{name}", handle_request)


def parse_query[T: Struct](request: web.Request, query_type: type[T]) -> T:
    """Return the query of `request` as `query_type`, or raise `InputError`. Only `tag` may be repeated."""
    fields = {key: value for key, value in request.query.items() if value}
    try:
        return msgspec.convert(fields | {"tag": request.query.getall("tag", [])}, query_type, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"invalid query parameter: {error}") from None


def create_json_response(value: object) -> web.Response:
    """Return `value`, which msgspec can encode, as JSON."""
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")
