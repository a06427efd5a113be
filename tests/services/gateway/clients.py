"""A gateway on loopback, and a client for each protocol that follows the vendor's documentation."""

import asyncio
import hmac
import secrets
import socket
import struct
import time
from base64 import b64decode, b64encode
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from uuid import UUID

import aiohttp
import numpy as np

from erc_services.gateway.config import GatewayConfig
from erc_services.gateway.server import open_gateway
from erc_services.web.config import ServerConfig
from erc_services.web.server import create_app
from erc_stream import AudioChunk, EndChunk, TextChunk
from tests.support.recording_backend import RecordingBackend
from tests.support.waiting import wait_until

SEND_TOKEN = "send-token-0123456789"
PUBLIC_URL = "https://erc.example.test"
ORGANIZATION_ID, SESSION_ID, CORRELATION_ID = (f"{n * 8}-{n * 4}-4{n * 3}-8{n * 3}-{n * 12}" for n in "123")
AUDIOHOOK_KEY, AUDIOHOOK_SECRET = "ZGVtby1rZXk=", "aW52ZW50ZWQtYXVkaW9ob29rLXNlY3JldC0wMDAwMDE="


class ManualClock:
    """The gateway's clock, which only a test advances."""

    def __init__(self):
        self.time = 1_000.0

    def __call__(self):
        return self.time

    def advance(self, seconds):
        self.time += seconds


@dataclass
class GatewayClient:
    http: aiohttp.ClientSession
    backend: RecordingBackend
    audiosocket_port: int | None = None
    app: object = None
    url: object = None
    writers: list = field(default_factory=list)  # garbage collection would close their sockets

    def get_audio_chunks(self, speaker):
        return [chunk for chunk in self.backend.get_chunks(AudioChunk) if chunk.speaker == speaker]

    def get_audio_bytes(self, speaker):
        return b"".join(chunk.data for chunk in self.get_audio_chunks(speaker))

    def get_audio_spans(self, speaker):
        return [(round(c.start, 3), round(c.start + c.duration, 3)) for c in self.get_audio_chunks(speaker)]

    def get_roles(self):
        return {chunk.speaker: chunk.role for chunk in self.backend.get_chunks(AudioChunk | TextChunk)}

    def get_chunk_types(self):
        return [chunk.__struct_config__.tag for chunk in self.backend.chunks]

    def get_texts(self):
        return [chunk.text for chunk in self.backend.get_chunks(TextChunk)]

    async def wait_for_ended_ids(self, count=1):
        await wait_until(lambda: len(self.backend.get_chunks(EndChunk)) >= count)
        return [chunk.conversation for chunk in self.backend.get_chunks(EndChunk)]

    async def post(self, path, **options):
        async with self.http.post(path, **options) as response:
            json = response.content_type == "application/json"
            return response.status, await (response.json() if json else response.text())

    async def send_control(self, conversation, action):
        """Return the response's warning, which is empty if the call is open."""
        status, warning = await self.post(f"/conversations/{conversation}/{action}")
        assert status == 202, warning
        return warning


@asynccontextmanager
async def run_gateway(
    backend=None, server_config=None, clock=time.monotonic, wall_clock=time.time, restored=None, **settings
):
    backend, settings = backend or RecordingBackend(), GatewayConfig(**{"reconnect_within": 0} | settings)
    app = create_app(server_config or ServerConfig(), backend)
    async with (
        open_gateway(
            app, backend, settings, clock=clock, wall_clock=wall_clock, restored=restored
        ) as addresses,
        aiohttp.ClientSession(addresses.url) as http,
    ):
        yield GatewayClient(http, backend, addresses.audiosocket_port, app, addresses.url)


def make_random_bytes(size, seed=0):
    """Return seeded random bytes, so that a loss, duplication or reordering is detected."""
    return np.random.default_rng(seed).bytes(size)


def interleave_channels(first, second, width):
    return np.stack([np.frombuffer(data, f"<u{width}") for data in (first, second)], 1).tobytes()


def split_bytes(data, size):
    return [data[first : first + size] for first in range(0, len(data), size)]


async def receive_close_frame(ws):
    """Return the code and the reason of the server's close frame."""
    message = await ws.receive(timeout=60)
    assert message.type is aiohttp.WSMsgType.CLOSE, message
    return message.data, message.extra


async def wait_for_pong(ws):
    """Return once the server has processed every message sent. `ws` must have `autoping=False`."""
    await ws.ping()
    assert (await ws.receive(timeout=60)).type is aiohttp.WSMsgType.PONG


def abort_connection(ws):
    """Break the connection, with no closing handshake."""
    ws.get_extra_info("socket").shutdown(socket.SHUT_WR)


class TwilioClient:
    def __init__(self, ws):
        self.ws, self._sequence_number = ws, 0

    @classmethod
    async def start(cls, http, call="CA03", headers=None, path="/twilio", **parameters):
        self = cls(await http.ws_connect(path, headers=headers, autoping=False))
        await self.ws.send_json({"event": "connected", "protocol": "Call", "version": "1.0.0"})
        start = {
            "streamSid": "MZ01",
            "accountSid": "AC02",
            "callSid": call,
            "tracks": ["inbound", "outbound"],
            "customParameters": parameters,
            "mediaFormat": {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1},
        }
        await self.send_message("start", start)
        return self

    async def send_message(self, event, body):
        self._sequence_number += 1
        await self.ws.send_json(
            {"event": event, "sequenceNumber": str(self._sequence_number), "streamSid": "MZ01", event: body}
        )

    async def send_audio(self, start_ms=0, **tracks):
        """Send the mu-law audio of each track, from `start_ms` on, in packets of 20 ms."""
        for number, packets in enumerate(
            zip(*(split_bytes(data, 160) for data in tracks.values()), strict=True)
        ):
            for track, packet in zip(tracks, packets, strict=True):
                media = {"track": track, "chunk": str(number + 1), "timestamp": str(start_ms + 20 * number)}
                await self.send_message("media", media | {"payload": b64encode(packet).decode()})

    async def stop(self):
        await self.send_message("stop", {"accountSid": "AC02", "callSid": "CA03"})
        assert await receive_close_frame(self.ws) == (1000, "")


def make_audiohook_headers(
    secret=AUDIOHOOK_SECRET,
    key=AUDIOHOOK_KEY,
    age=0,
    nonce=None,
    authority="erc.example.test",
    omitted_component=None,
):
    headers = {
        "audiohook-organization-id": ORGANIZATION_ID,
        "audiohook-session-id": SESSION_ID,
        "audiohook-correlation-id": CORRELATION_ID,
        "x-api-key": key,
    }
    covered = {"@request-target": "/audiohook", "@authority": authority} | headers
    covered.pop(omitted_component, None)
    names, created = " ".join(f'"{name}"' for name in covered), int(time.time()) - age
    parameters = (
        f'({names});keyid="{key}";nonce="{nonce or secrets.token_urlsafe(18)}";alg="hmac-sha256"'
        f";created={created};expires={created + 30}"
    )
    base = "\n".join(
        f'"{name}": {value}' for name, value in (covered | {"@signature-params": parameters}).items()
    )
    signature = b64encode(hmac.digest(b64decode(secret), base.encode(), "sha256")).decode()
    return headers | {"Signature-Input": f"sig1={parameters}", "Signature": f"sig1=:{signature}:"}


def make_media_offer(*channels, format="PCMU"):
    return {"type": "audio", "format": format, "channels": list(channels), "rate": 8000}


class AudioHookClient:
    """Asserts the sequence numbers of every server message."""

    def __init__(self, ws):
        self.ws, self.seq, self._server_seq = ws, 0, 0

    @classmethod
    async def connect(cls, http, headers=None):
        headers = headers or {
            "Audiohook-Session-Id": SESSION_ID,
            "Audiohook-Organization-Id": ORGANIZATION_ID,
        }
        return cls(await http.ws_connect("/audiohook", headers=headers))

    async def send_message(self, message_type, position="PT0S", **parameters):
        self.seq += 1
        message = {
            "version": "2",
            "id": SESSION_ID,
            "type": message_type,
            "seq": self.seq,
            "serverseq": self._server_seq,
        }
        await self.ws.send_json(message | {"position": position, "parameters": parameters})

    async def receive_message(self, message_type):
        message = await self.ws.receive_json(timeout=60)
        self._server_seq += 1
        assert (message["type"], message["version"], message["id"]) == (message_type, "2", SESSION_ID), (
            message
        )
        assert message["seq"] == self._server_seq
        assert message_type == "disconnect" or message["clientseq"] == self.seq
        return message["parameters"]

    async def send_open(self, conversation="c-481", media=None, **overrides):
        participant = {"id": "p-1", "ani": "+15550100123", "aniName": "", "dnis": "+15550100900"}
        defaults = {
            "organizationId": ORGANIZATION_ID,
            "conversationId": conversation,
            "participant": participant,
        }
        await self.send_message(
            "open",
            **defaults | overrides,
            media=media or [make_media_offer("external"), make_media_offer("external", "internal")],
        )

    async def open(self, *arguments, **overrides):
        await self.send_open(*arguments, **overrides)
        return (await self.receive_message("opened"))["media"]

    async def close(self, reason="end"):
        await self.send_message("close", reason=reason)
        await self.receive_message("closed")
        await receive_close_frame(self.ws)

    async def receive_disconnect(self):
        parameters = await self.receive_message("disconnect")
        await self.close("disconnect")
        return parameters["reason"], parameters["info"]


def make_frame(message_type, payload=b""):
    return struct.pack(">BH", message_type, len(payload)) + payload


async def connect_audiosocket(gateway, uuid=None, **registration):
    """Connect, send `uuid`, and return the reader and the writer. Without `uuid`, register one first."""
    if uuid is None:
        status, uuid = await gateway.post("/audiosocket", data=registration)
        assert status == 200, uuid
    reader, writer = await asyncio.open_connection("127.0.0.1", gateway.audiosocket_port)
    gateway.writers.append(writer)
    writer.write(make_frame(0x01, UUID(uuid).bytes))
    return reader, writer


def make_transcribe_event(text, partial=False, result="r-9", channel=0, start=12.4, end=14.1):
    alternatives = [{"Transcript": text, "Items": [{"Type": "pronunciation", "Content": "You"}]}]
    fields = {"ResultId": result, "ChannelId": f"ch_{channel}", "StartTime": start, "EndTime": end}
    return {"Transcript": {"Results": [fields | {"IsPartial": partial, "Alternatives": alternatives}]}}


def make_flux_turn(text, event="EndOfTurn", turn_index=0, start=12.4, end=14.1):
    return {
        "type": "TurnInfo",
        "request_id": "q-1",
        "event": event,
        "turn_index": turn_index,
        "audio_window_start": start,
        "audio_window_end": end,
        "transcript": text,
        "words": [{"word": word, "confidence": 0.9} for word in text.split()],
    }


def make_deepgram_result(text, start=12.4, duration=0.9, final=True, stopped=False, channel=0, words=()):
    return {
        "type": "Results",
        "channel_index": [channel, 2],
        "start": start,
        "duration": duration,
        "is_final": final,
        "speech_final": stopped,
        "channel": {"alternatives": [{"transcript": text, "confidence": 0.97, "words": list(words)}]},
    }
