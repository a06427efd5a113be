"""The WebSocket for raw audio."""

from aiohttp import web

from erc_services.gateway.protocols.pcm import parse_command, parse_start
from erc_services.gateway.registry import SESSIONS
from erc_services.web.authentication import set_access_policy
from erc_services.web.messages import WebSocketConnection, open_websocket


@set_access_policy("send")
async def handle_pcm(request: web.Request) -> web.WebSocketResponse:
    """Receive one stream, whose format is in the URL or in its first message."""
    async with open_websocket(request, ["audio.jambonz.org"]) as socket:
        first_message = await anext(socket, None)
        if first_message is not None:
            await _receive_stream(request, socket, first_message)
    return socket.ws


async def _receive_stream(
    request: web.Request, socket: WebSocketConnection, first_message: str | bytes
) -> None:
    stream, speakers, audio_format = parse_start(first_message, request.query)
    async with request.app[SESSIONS].attach_stream(stream) as leg:
        socket.clear_handshake_deadline()
        message: str | bytes | None = first_message  # with the metadata in the URL, it may be a command
        while message is not None:
            if isinstance(message, bytes):
                await leg.add_untimed_samples(speakers, audio_format, message)
            elif (command := parse_command(message)) == "end":
                leg.close_reason = "ended"
                return
            elif command:
                await (leg.pause() if command == "pause" else leg.resume())
            message = await anext(socket, None)
        if socket.is_closed_cleanly:
            leg.close_reason = "closed"
