"""Start the gateway: its HTTP routes, the AudioSocket server and the session timers."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from time import monotonic, time

from aiohttp import web
from yarl import URL

from erc_services.backends.backend import Backend
from erc_services.gateway.config import GATEWAY_CONFIG, GatewayConfig
from erc_services.gateway.registry import SESSIONS, SessionRegistry
from erc_services.gateway.session import Clock
from erc_services.gateway.transports.audiohook import handle_audiohook
from erc_services.gateway.transports.audiohook_signature import SIGNATURE_VERIFIER, SignatureVerifier
from erc_services.gateway.transports.audiosocket import AudioSocketServer
from erc_services.gateway.transports.chunks import handle_chunks, handle_control
from erc_services.gateway.transports.pcm import handle_pcm
from erc_services.gateway.transports.transcripts import MESSAGE_HANDLERS, create_transcript_handler
from erc_services.gateway.transports.twilio import handle_twilio
from erc_services.web.authentication import set_access_policy
from erc_services.web.config import SERVER_CONFIG
from erc_services.web.server import listen
from erc_stream.errors import InputError


@dataclass(frozen=True)
class GatewayAddresses:
    """Where the gateway listens. `audiosocket_port` is None if AudioSocket is disabled."""

    url: URL
    audiosocket_port: int | None

    def describe_listeners(self) -> str:
        """Return the line that a command prints once it listens."""
        suffix = f", and AudioSocket on port {self.audiosocket_port}" if self.audiosocket_port else ""
        return f"Taking calls at {self.url}{suffix}"


@asynccontextmanager
async def open_gateway(
    app: web.Application,
    backend: Backend,
    config: GatewayConfig,
    *,
    restored: Mapping[str, bool] | None = None,
    clock: Clock = monotonic,
    wall_clock: Clock = time,
) -> AsyncIterator[GatewayAddresses]:
    """Add the routes to `app`, and listen. On exit, the backend drains before the server closes.

    Args:
        app: The application, from `make_app`.
        backend: Receives the chunks.
        config: The credentials, limits and timeouts.
        restored: The published ids that were open before a restart, each with whether it is paused.
        clock: The source of arrival times and timeouts.
        wall_clock: Returns Unix time, against which AudioHook signatures expire.
    """
    server_config = app[SERVER_CONFIG]
    config.validate(server_config)
    sessions = SessionRegistry(backend, config, clock)
    sessions.restore_calls(restored or {})
    app[SESSIONS], app[GATEWAY_CONFIG] = sessions, config
    app[SIGNATURE_VERIFIER] = SignatureVerifier(config, server_config.public_url, wall_clock)
    for path, handler in ("/twilio", handle_twilio), ("/audiohook", handle_audiohook), ("/pcm", handle_pcm):
        app.add_routes([web.get(path, handler), web.get(f"{path}/", handler)])
    for vendor in MESSAGE_HANDLERS:
        path, handle_transcript = f"/transcripts/{vendor}", create_transcript_handler(vendor)
        app.add_routes([web.get(path, handle_transcript), web.post(path, handle_transcript)])
    app.router.add_post("/chunks", handle_chunks)
    app.router.add_post("/conversations/{conversation}/{type:pause|resume|end}", handle_control)

    async with AsyncExitStack() as stack:
        port = config.audiosocket_port
        if port is None:
            app.router.add_post("/audiosocket", _reject_audiosocket)
        else:
            audiosocket = AudioSocketServer(sessions, server_config.limits)
            app.router.add_post("/audiosocket", audiosocket.handle_registration)
            port = await stack.enter_async_context(audiosocket.listen(server_config.host, port))
        url = await stack.enter_async_context(listen(app))
        async with asyncio.TaskGroup() as tasks:
            timer_task = tasks.create_task(sessions.run_timers())
            yield GatewayAddresses(url, port)
            timer_task.cancel()
        await sessions.close()
        await backend.drain()


@set_access_policy("send")
async def _reject_audiosocket(request: web.Request) -> web.Response:
    raise InputError("AudioSocket is disabled: start the server with --audiosocket-port")
