"""The accept loop, which enforces `max_connections`.

asyncio's own server would begin any number of TLS handshakes, each with a buffer of 256 KiB.
"""

import asyncio
import logging
import socket
import ssl
from contextlib import suppress
from typing import NoReturn

from aiohttp import web

from erc_services.web.limits import ServerLimits

_RETRY_INTERVAL_SECONDS = 0.1
_LINGER_SECONDS = 0.5
_log = logging.getLogger(__name__)


async def accept_connections(
    listener: socket.socket, server: web.Server, tls: ssl.SSLContext | None, limits: ServerLimits
) -> NoReturn:
    """Pass the connections of `listener` to `server`, through `tls` if that is set, until cancelled."""
    loop = asyncio.get_running_loop()
    handshake_tasks: set[asyncio.Task[None]] = set()

    async def start_connection(connection: socket.socket) -> None:
        with suppress(OSError):  # a handshake that failed or timed out
            timeout = limits.request_timeout_seconds if tls else None
            await loop.connect_accepted_socket(server, connection, ssl=tls, ssl_handshake_timeout=timeout)

    listener.setblocking(False)
    try:
        while True:
            await asyncio.sleep(0)  # a flood of connections would otherwise starve the event loop
            try:
                connection, _ = await loop.sock_accept(listener)
            except OSError as error:  # such as EMFILE
                _log.warning("cannot accept a connection: %s", error)
                await asyncio.sleep(_RETRY_INTERVAL_SECONDS)
                continue
            if len(server.connections) + len(handshake_tasks) < limits.max_connections:
                handshake_tasks.add(task := asyncio.create_task(start_connection(connection)))
                task.add_done_callback(handshake_tasks.discard)
                continue
            _log.warning("refused", extra={"reason": "too many connections: see --max-connections"})
            if tls:
                connection.close()
            else:
                await loop.connect_accepted_socket(_OverloadProtocol, connection)
    finally:
        for task in handshake_tasks:
            task.cancel()


class _OverloadProtocol(asyncio.Protocol):
    """Responds with 503 to a connection over the limit."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        transport.write(
            b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nRetry-After: 1\r\n"
            b"Content-Type: text/plain\r\nContent-Length: 21\r\n\r\ntoo many connections\n"
        )
        # Closing with the request unread would reset the connection, and the client would miss the 503.
        asyncio.get_running_loop().call_later(_LINGER_SECONDS, transport.abort)
