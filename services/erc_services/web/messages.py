"""Read a request's body or a WebSocket's messages, within the server's limits."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext

from aiohttp import WSCloseCode, WSMsgType, web

from erc_services.errors import BusyError
from erc_services.web.config import SERVER_CONFIG
from erc_services.web.errors import log_rejection
from erc_services.web.limits import ServerLimits, TokenBucket
from erc_stream.errors import InputError

OPEN_WEBSOCKETS = web.AppKey("sockets", set[web.WebSocketResponse])
_CLEAN_CLOSE_CODES = (WSCloseCode.OK, 0)  # 0 is a close frame without a code
_MAX_CLOSE_REASON_BYTES = 123
_CLOSE_TIMEOUT_SECONDS = 2


async def read_body(request: web.Request) -> bytes:
    """Return the body of `request`. One that is compressed, too large or too slow raises an HTTP error."""
    limits = request.config_dict[SERVER_CONFIG].limits
    if request.headers.get("Content-Encoding", "identity") != "identity":
        raise web.HTTPUnsupportedMediaType(text="send the body uncompressed\n")
    if (request.content_length or 0) > limits.max_message_bytes:
        raise web.HTTPRequestEntityTooLarge(limits.max_message_bytes, request.content_length or 0)
    try:
        async with asyncio.timeout(limits.request_timeout_seconds):
            return await request.read()
    except TimeoutError:
        raise web.HTTPRequestTimeout(
            text=f"the body did not arrive within {limits.request_timeout_seconds:g} s\n"
        ) from None
    except ConnectionError, web.RequestPayloadError:
        raise InputError("the connection closed before the request body was complete") from None


class WebSocketConnection(AsyncIterator[str | bytes]):
    """Iterates over a WebSocket's text and binary messages.

    Attributes:
        ws: The response, which the handler must return.
        is_closed_cleanly: Whether the iteration ended with a normal close frame from the client.
    """

    def __init__(self, ws: web.WebSocketResponse, limits: ServerLimits) -> None:
        self.ws, self._limits = ws, limits
        self.is_closed_cleanly = False
        self._bucket = TokenBucket(limits.socket_bytes_per_second)
        self._deadline: float | None = asyncio.get_running_loop().time() + limits.request_timeout_seconds

    def clear_handshake_deadline(self) -> None:
        """Call this after the protocol's opening message, which must arrive within the request timeout."""
        self._deadline = None

    async def send(self, text: str) -> None:
        """Send `text`. Raise `ConnectionResetError` if the client does not read it within the timeout."""
        try:
            async with asyncio.timeout(self._limits.request_timeout_seconds):
                await self.ws.send_str(text)
        except TimeoutError:
            raise ConnectionResetError from None

    async def __anext__(self) -> str | bytes:
        try:
            # A timeout without a deadline would cost as much as receiving the message.
            async with nullcontext() if self._deadline is None else asyncio.timeout_at(self._deadline):
                message = await self.ws.receive()
        except TimeoutError:
            raise InputError(
                f"the stream did not start within {self._limits.request_timeout_seconds:g} s"
            ) from None
        if message.type is WSMsgType.ERROR:  # aiohttp has closed it, with the matching close code
            if getattr(message.data, "code", None) == WSCloseCode.MESSAGE_TOO_BIG:
                raise InputError("a WebSocket message is over the size limit")
            raise InputError("the WebSocket is malformed, or did not answer a ping")
        self.is_closed_cleanly = message.type is WSMsgType.CLOSE and message.data in _CLEAN_CLOSE_CODES
        if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
            raise StopAsyncIteration
        data: str | bytes = message.data
        await self._bucket.throttle_message(len(data))
        return data


@asynccontextmanager
async def open_websocket(
    request: web.Request, protocols: Sequence[str] = (), max_message_bytes: int | None = None
) -> AsyncIterator[WebSocketConnection]:
    """Upgrade `request` to a WebSocket. An `InputError` or `BusyError` in the block is its close reason.

    Args:
        request: The upgrade request. Its handler must return the connection's `ws` after the block.
        protocols: The subprotocols to accept.
        max_message_bytes: Overrides the server's limit.
    """
    limits, sockets = request.config_dict[SERVER_CONFIG].limits, request.config_dict[OPEN_WEBSOCKETS]
    ws = web.WebSocketResponse(
        protocols=protocols,
        max_msg_size=max_message_bytes or limits.max_message_bytes,
        heartbeat=limits.heartbeat_seconds,
        compress=False,
        timeout=_CLOSE_TIMEOUT_SECONDS,
    )
    await ws.prepare(request)
    sockets.add(ws)
    code, reason = WSCloseCode.INTERNAL_ERROR, ""
    try:
        yield WebSocketConnection(ws, limits)
        code = WSCloseCode.OK
    except (InputError, BusyError) as error:
        code = WSCloseCode.TRY_AGAIN_LATER if isinstance(error, BusyError) else WSCloseCode.POLICY_VIOLATION
        reason = str(error)
        log_rejection(request, reason)
    except ConnectionError:
        pass
    finally:
        sockets.discard(ws)
        # The reason must be valid UTF-8, so it is truncated at a character boundary.
        await ws.close(
            code=code,
            message=reason.encode(errors="replace")[:_MAX_CLOSE_REASON_BYTES]
            .decode(errors="ignore")
            .encode(),
            drain=False,
        )


async def close_websockets(app: web.Application) -> None:
    """Close every WebSocket of `app` with the code 1001 (going away)."""
    message = b"the server is stopping"
    await asyncio.gather(
        *(
            ws.close(code=WSCloseCode.GOING_AWAY, message=message, drain=False)
            for ws in list(app[OPEN_WEBSOCKETS])
        )
    )
