"""The liveness and readiness probes. They disclose nothing, so they need no credentials."""

from collections.abc import Callable

from aiohttp import web


def create_probe_routes(is_ready: Callable[[], bool]) -> list[web.RouteDef]:
    """Return `/healthz`, which always answers 200, and `/readyz`, which answers 503 unless `is_ready()`."""

    async def handle_liveness(request: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def handle_readiness(request: web.Request) -> web.Response:
        return web.Response(text="ready\n") if is_ready() else web.Response(status=503, text="not ready\n")

    return [web.get("/healthz", handle_liveness), web.get("/readyz", handle_readiness)]
