"""The HTTP server of a process that serves only probes and metrics: `worker` and `webhook`."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web

from erc_services.runtime.probes import create_probe_routes
from erc_services.web.addresses import is_loopback, translate_bind_errors
from erc_services.web.metrics import create_metrics_route


@dataclass(frozen=True)
class ProbeConfig:
    """`--metrics-host`, `--metrics-port` and `--metrics-token`. If `port` is None, nothing is served."""

    host: str
    port: int | None
    token: str = field(default="", repr=False)


@asynccontextmanager
async def serve_probes(config: ProbeConfig, is_ready: Callable[[], bool]) -> AsyncIterator[None]:
    """Serve `/healthz`, `/readyz` and `/metrics` for the duration of the block.

    Args:
        config: The address. `/metrics` requires `config.token` if that is set or the host is not loopback.
        is_ready: The result of the readiness probe.
    """
    if config.port is None:
        yield
        return
    metrics_route = create_metrics_route(config.token, is_exposed=not is_loopback(config.host))
    app = web.Application()
    app.add_routes([*create_probe_routes(is_ready), metrics_route])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        with translate_bind_errors(config.host, config.port):
            await web.TCPSite(runner, config.host, config.port).start()
        yield
    finally:
        await runner.cleanup()
