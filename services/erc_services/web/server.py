"""Create the aiohttp application with its middleware, and serve it."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from yarl import URL

from erc_services.backends.backend import Backend
from erc_services.runtime.probes import create_probe_routes
from erc_services.web.addresses import translate_bind_errors
from erc_services.web.authentication import create_auth_middleware, set_access_policy
from erc_services.web.config import SERVER_CONFIG, ServerConfig
from erc_services.web.connections import accept_connections
from erc_services.web.errors import translate_errors
from erc_services.web.messages import OPEN_WEBSOCKETS, close_websockets
from erc_services.web.metrics import create_metrics_route

_SECURITY_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",  # a response depends on its user
}
_LINGER_SECONDS = 2
_SHUTDOWN_TIMEOUT_SECONDS = 1
_LISTEN_BACKLOG = 1_024


def create_app(config: ServerConfig, backend: Backend) -> web.Application:
    """Return an application with probes, metrics and the access control of `config`.

    `/readyz` reports the readiness of `backend`.
    """

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_SECURITY_HEADERS | {"Server": "erc-stream"})

    app = web.Application(
        middlewares=[translate_errors, create_auth_middleware(config)],
        client_max_size=config.limits.max_message_bytes,
    )
    app[SERVER_CONFIG], app[OPEN_WEBSOCKETS] = config, set()
    for route in create_probe_routes(lambda: backend.ready):
        app.router.add_get(route.path, set_access_policy("public")(route.handler))
    app.add_routes([create_metrics_route(config.metrics_token, is_exposed=config.requires_credentials)])
    app.on_response_prepare.append(add_headers)
    app.on_shutdown.append(close_websockets)
    return app


@asynccontextmanager
async def listen(app: web.Application) -> AsyncIterator[URL]:
    """Serve `app` for the duration of the block, and yield its URL."""
    config = app[SERVER_CONFIG]
    limits, tls = config.limits, config.create_tls_context()
    runner = web.AppRunner(
        app,
        access_log=None,
        keepalive_timeout=limits.request_timeout_seconds,
        lingering_time=_LINGER_SECONDS,
        auto_decompress=False,
        shutdown_timeout=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    await runner.setup()
    assert runner.server
    try:
        with translate_bind_errors(config.host, config.port):
            family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
            listener = socket.create_server(
                (config.host, config.port), family=family, backlog=_LISTEN_BACKLOG
            )
        with listener:
            accept_task = asyncio.create_task(accept_connections(listener, runner.server, tls, limits))
            try:
                port = listener.getsockname()[1]
                yield URL.build(scheme="https" if tls else "http", host=config.host or "0.0.0.0", port=port)
            finally:
                accept_task.cancel()
                await asyncio.wait([accept_task])
    finally:
        await runner.cleanup()
