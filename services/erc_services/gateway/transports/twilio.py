"""The WebSocket for Twilio Media Streams, and its signature."""

import hmac
import re
from base64 import b64encode

from aiohttp import web
from yarl import URL

from erc_services.gateway.config import GATEWAY_CONFIG
from erc_services.gateway.protocols.twilio import AUDIO_FORMAT, StartMessage, parse_message, parse_start
from erc_services.gateway.registry import SESSIONS
from erc_services.web.authentication import compare_secrets, require_scope, set_access_policy
from erc_services.web.config import SERVER_CONFIG
from erc_services.web.messages import WebSocketConnection, open_websocket


@set_access_policy("custom")
async def handle_twilio(request: web.Request) -> web.WebSocketResponse:
    """Authenticate by signature, or by the send token if no Twilio token is set, and receive one stream."""
    _authenticate(request)
    async with open_websocket(request) as socket:
        async for raw in socket:
            if start := parse_message(raw, has_started=False).start:
                await _receive_stream(request, socket, start)
                break
    return socket.ws


async def _receive_stream(request: web.Request, socket: WebSocketConnection, start: StartMessage) -> None:
    stream, speakers = parse_start(start)
    async with request.app[SESSIONS].attach_stream(stream) as leg:
        socket.clear_handshake_deadline()
        async for raw in socket:
            message = parse_message(raw, has_started=True)
            if media := message.media:
                await leg.add_packet(
                    speakers[media.track], AUDIO_FORMAT, media.payload, media.timestamp_ms / 1_000
                )
            elif message.event == "stop":
                leg.close_reason = "ended"
                break


def _authenticate(request: web.Request) -> None:
    keys = request.app[GATEWAY_CONFIG].twilio_keys
    if not keys:
        require_scope(request, "send")
        return
    signature_settings = request.headers.get("X-Twilio-Webhooks-Signature-Settings", "")
    digest = "sha256" if re.search(r"algorithm=\s*HMAC_SHA256", signature_settings, re.IGNORECASE) else "sha1"
    received = request.headers.get("X-Twilio-Signature", "")
    urls = _get_signed_urls(request.app[SERVER_CONFIG].public_url)
    signatures = (b64encode(hmac.digest(key, url.encode(), digest)).decode() for key in keys for url in urls)
    if not any(compare_secrets(received, signature) for signature in signatures):
        raise web.HTTPForbidden(
            text=f"X-Twilio-Signature is missing, or is not --twilio-token's signature of {urls[0]}\n"
        )


def _get_signed_urls(public_url: str) -> list[str]:
    """Return the URLs that Twilio may have signed: it varies the port and the trailing slash."""
    url = URL(public_url)
    host, path = url.host_subcomponent, url.raw_path.rstrip("/").removesuffix("/twilio")
    ports = [f":{url.explicit_port}", ""] if url.explicit_port else ["", ":443"]
    return [f"wss://{host}{port}{path}/twilio{slash}" for port in ports for slash in ("", "/")]
