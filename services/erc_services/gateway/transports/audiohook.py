"""The WebSocket for Genesys AudioHook: its handshake, sequence numbers and pings."""

import asyncio
from contextlib import suppress

from aiohttp import web

from erc_services.errors import BusyError
from erc_services.gateway.config import GATEWAY_CONFIG
from erc_services.gateway.protocols.audiohook import (
    AudioHookMessage,
    OpenRequest,
    encode_message,
    parse_gap_end,
    parse_message,
    parse_open,
)
from erc_services.gateway.registry import SESSIONS
from erc_services.gateway.transports.audiohook_signature import SIGNATURE_VERIFIER
from erc_services.web.authentication import require_scope, set_access_policy
from erc_services.web.messages import WebSocketConnection, open_websocket
from erc_stream.errors import InputError

_DISCONNECT_TIMEOUT_SECONDS = 2.0
_MAX_UNAUTHORIZED_MESSAGE_BYTES = 16_384


@set_access_policy("custom")
async def handle_audiohook(request: web.Request) -> web.WebSocketResponse:
    """Authenticate by signature, or by the send token if no API key is set, and receive one session."""
    auth_error = None
    if request.app[GATEWAY_CONFIG].audiohook_key.strip():
        auth_error = request.app[SIGNATURE_VERIFIER].get_auth_error(request)
    else:
        require_scope(request, "send")
    # Genesys shows an administrator the reason in `disconnect`, so an unauthorized client gets a socket too.
    async with open_websocket(
        request, max_message_bytes=_MAX_UNAUTHORIZED_MESSAGE_BYTES if auth_error else None
    ) as socket:
        connection = _AudioHookConnection(request, socket)
        try:
            if auth_error:
                raise InputError(auth_error)
            await connection.run()
        except (InputError, BusyError) as error:
            await connection.disconnect("unauthorized" if auth_error else "error", str(error))
            raise
    return socket.ws


class _AudioHookConnection:
    def __init__(self, request: web.Request, socket: WebSocketConnection) -> None:
        self._request, self._socket = request, socket
        self._session_id = request.headers.get("Audiohook-Session-Id", "")
        self._seq = self._client_seq = 0

    async def run(self) -> None:
        first_message = await self._receive_message()
        if first_message is None:
            return
        open_request = parse_open(first_message)
        organization_id = self._request.headers.get("Audiohook-Organization-Id", open_request.organization_id)
        if organization_id != open_request.organization_id:
            raise InputError("the organizationId in `open` differs from Audiohook-Organization-Id")
        if open_request.is_connection_test or not open_request.media:
            await self._send_message("opened", media=open_request.media)
        if not open_request.is_connection_test:
            await self._receive_stream(open_request)
            return
        while (message := await self._receive_message()) is not None:
            if isinstance(message, AudioHookMessage) and message.type == "close":
                await self._send_message("closed")
                return

    async def disconnect(self, reason: str, info: str) -> None:
        """Send `disconnect`, and wait briefly for the client's `close`."""
        with suppress(TimeoutError, InputError, ConnectionError):
            async with asyncio.timeout(_DISCONNECT_TIMEOUT_SECONDS):
                await self._send_message("disconnect", reason=reason, info=info)
                async for raw in self._socket:
                    if isinstance(raw, str) and (message := parse_message(raw)).type == "close":
                        self._client_seq = message.seq
                        await self._send_message("closed")
                        return

    async def _receive_stream(self, open_request: OpenRequest) -> None:
        """Other message types, such as DTMF, are ignored."""
        speakers, audio_format = open_request.get_audio_layout()
        async with self._request.app[SESSIONS].attach_stream(open_request.stream) as leg:
            await self._send_message("opened", media=open_request.media)
            self._socket.clear_handshake_deadline()
            while (message := await self._receive_message()) is not None:
                if isinstance(message, bytes):
                    await leg.add_samples(speakers, audio_format, message)
                elif message.type == "paused":
                    await leg.pause()
                elif message.type in ("resumed", "discarded"):
                    leg.skip_to(parse_gap_end(message) - open_request.position)
                    if message.type == "resumed":
                        await leg.end_hold()
                elif message.type == "close":
                    if message.parameters.get("reason") not in ("reconnect", "error"):
                        leg.close_reason = "ended"
                    await self._send_message("closed")
                    return

    async def _receive_message(self) -> AudioHookMessage | bytes | None:
        """Check the sequence number, and answer pings. None means that the socket closed."""
        raw = await anext(self._socket, None)
        if not isinstance(raw, str):
            return raw
        message = parse_message(raw)
        self._session_id = self._session_id or message.id
        if message.id != self._session_id:
            raise InputError("the message's `id` differs from the session's")
        if message.seq != self._client_seq + 1:
            raise InputError(f"message {self._client_seq + 1} is missing")
        self._client_seq = message.seq
        if message.type == "ping":
            await self._send_message("pong")
        return message

    async def _send_message(self, message_type: str, **parameters: object) -> None:
        self._seq += 1
        await self._socket.send(
            encode_message(self._session_id, message_type, self._seq, self._client_seq, parameters)
        )
