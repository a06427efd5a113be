"""The dashboard's routes. Each needs the "view" scope."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from pathlib import PurePosixPath

from aiohttp import web

from erc_services.backends.backend import Backend
from erc_services.conversations.store import ConversationStore, StoreLimits
from erc_services.dashboard.action_log import ActionLog
from erc_services.dashboard.audit_log import AuditLog
from erc_services.dashboard.call_finder import CallFinder
from erc_services.dashboard.call_routes import add_action, erase_call
from erc_services.dashboard.config import DashboardConfig
from erc_services.dashboard.context import CONTEXT, DashboardContext
from erc_services.dashboard.erasure_poller import poll_erasures
from erc_services.dashboard.event_reader import EventLog, EventReader
from erc_services.dashboard.history_client import HistoryClient
from erc_services.dashboard.insights_routes import create_insights_routes
from erc_services.dashboard.metrics import bind_gauges
from erc_services.dashboard.search_routes import SEARCH_ROUTES
from erc_services.dashboard.subscription import DashboardSubscription
from erc_services.dashboard.trials import TrialPool, can_run_trial
from erc_services.dashboard.try_it import run_trial
from erc_services.history.database import History
from erc_services.page.assets import list_assets, read_asset
from erc_services.web.authentication import ACCOUNT
from erc_services.web.config import SERVER_CONFIG
from erc_services.web.messages import open_websocket

STORE = web.AppKey("store", ConversationStore)

_CONTENT_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_ASSET_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
}


def add_dashboard(
    app: web.Application,
    backend: Backend,
    config: DashboardConfig | None = None,
    *,
    are_workers_running: Callable[[float], bool] = lambda idle_seconds: True,
    event_log: EventLog | None = None,
    history: History | None = None,
) -> None:
    """Serve the page at `/`.

    Args:
        app: From `erc_services.web.server.create_app`.
        backend: Provides the live events, and receives the chunks of trials.
        config: By default, `DashboardConfig()`.
        are_workers_running: See `EventReader`.
        event_log: Is replayed at the start, and records erasures.
        history: Provides past calls, and stores actions and the audit log. The caller records events in it.
    """
    config = config or DashboardConfig()
    if config.try_it is None:
        server_config = app[SERVER_CONFIG]
        config = replace(
            config, try_it=not (server_config.requires_credentials or server_config.get_token("send"))
        )
    store = app[STORE] = ConversationStore(
        StoreLimits(ended_retention_seconds=config.ended_retention_seconds), rules=config.rules
    )
    client = HistoryClient(history) if history else None
    reader = EventReader(
        store, backend, event_log, are_workers_running, client if config.has_live_calls else None
    )
    context = app[CONTEXT] = DashboardContext(
        config=config,
        reader=reader,
        event_log=event_log,
        history=client,
        finder=CallFinder(store, client),
        actions=ActionLog(store, client),
        audit_log=AuditLog(client),
    )
    store.listeners.add(context.actions.drop_if_removed)
    trials = TrialPool(backend, config.trial_limits)
    bind_gauges(
        store, lambda: reader.is_ready, lambda: trials.running_count, lambda: len(context.actions.listeners)
    )

    async def handle_trial(request: web.Request) -> web.StreamResponse:
        if not can_run_trial(request[ACCOUNT]):
            raise web.HTTPForbidden(text="this account may not run trials\n")
        async with open_websocket(request) as socket:
            context.audit_log.record_action(request, "trial")
            await run_trial(socket, trials)
        return socket.ws

    app.cleanup_ctx.append(_run_background_tasks)
    app.add_routes(
        [
            web.get("/dashboard/feed", _handle_feed),
            web.post("/dashboard/actions", add_action),
            web.delete("/dashboard/calls", erase_call),
            *SEARCH_ROUTES,
            *create_insights_routes(),
        ]
    )
    app.add_routes([web.get("/dashboard/try", handle_trial)] if config.try_it else [])
    app.add_routes(_make_asset_route(name) for name in list_assets())


async def _run_background_tasks(app: web.Application) -> AsyncIterator[None]:
    context = app[CONTEXT]
    coroutines = (
        context.reader.read_events(),
        context.reader.expire_conversations(),
        context.actions.poll_actions(),
    )
    tasks = list(map(asyncio.create_task, coroutines))
    if context.history:
        tasks.append(asyncio.create_task(poll_erasures(context.reader.store, context.history)))
    yield
    for task in tasks:
        task.cancel()
    await context.audit_log.close()
    if context.history:
        context.history.close()


async def _handle_feed(request: web.Request) -> web.StreamResponse:
    async with open_websocket(request) as socket:
        request.app[CONTEXT].audit_log.record_action(request, "connect")
        await DashboardSubscription(request).run(socket)
    return socket.ws


def _make_asset_route(name: str) -> web.RouteDef:
    text, content_type = read_asset(name), _CONTENT_TYPES[PurePosixPath(name).suffix]

    async def get_asset(request: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type, headers=_ASSET_HEADERS)

    return web.get("/" if name == "index.html" else f"/dashboard/static/{name}", get_asset)
