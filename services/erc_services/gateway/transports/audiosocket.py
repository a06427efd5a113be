"""The TCP server for Asterisk AudioSocket. A UUID registered over HTTP is valid for one connection."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from erc_services.errors import BusyError
from erc_services.gateway.leg import CallLeg
from erc_services.gateway.metadata import AudioFormat, get_channel_names
from erc_services.gateway.protocols.audiosocket import (
    ERROR_FRAME,
    HEADER,
    SILENCE_FRAME,
    FrameType,
    Registration,
    parse_frame_type,
    parse_registration,
)
from erc_services.gateway.registry import SessionRegistry
from erc_services.web.addresses import translate_bind_errors
from erc_services.web.authentication import set_access_policy
from erc_services.web.limits import ServerLimits, TokenBucket
from erc_services.web.messages import read_body
from erc_stream.errors import InputError

_REGISTRATION_TTL_SECONDS = 60.0
_KEEP_ALIVE_INTERVAL_SECONDS = 0.5
_log = logging.getLogger(__name__)


class AudioSocketServer:
    """Attaches each authenticated connection to a call in `sessions`, within `limits`."""

    def __init__(self, sessions: SessionRegistry, limits: ServerLimits) -> None:
        self._sessions, self._limits = sessions, limits
        self._registrations: dict[bytes, tuple[Registration, float]] = {}  # oldest first, with expiry times
        self._connections: set[asyncio.StreamWriter] = set()

    @set_access_policy("send")
    async def handle_registration(self, request: web.Request) -> web.Response:
        """Store a registration, and respond with its UUID as plain text, for the dialplan."""
        registration = parse_registration(request.query, await read_body(request))
        now, registrations = self._sessions.clock(), self._registrations
        while registrations and registrations[oldest := next(iter(registrations))][1] < now:
            del registrations[oldest]
        registrations.pop(registration.uuid.bytes, None)
        if len(registrations) >= self._limits.max_connections:
            raise BusyError("too many registered UUIDs have not connected yet")
        registrations[registration.uuid.bytes] = registration, now + _REGISTRATION_TTL_SECONDS
        return web.Response(text=str(registration.uuid))

    @asynccontextmanager
    async def listen(self, host: str, port: int) -> AsyncIterator[int]:
        """Accept connections for the duration of the block, and yield the bound port."""
        with translate_bind_errors(host, port):
            server = await asyncio.start_server(self._handle_connection, host, port)
        try:
            yield server.sockets[0].getsockname()[1]
        finally:
            server.close()
            for writer in self._connections:
                writer.close()

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections.add(writer)
        keep_alive_task = None
        try:
            if len(self._connections) > self._limits.max_connections:
                raise BusyError("too many connections: see --max-connections")
            registration = await self._authenticate(reader)
            async with self._sessions.attach_stream(registration.build_stream_info()) as leg:
                if registration.keep_alive:
                    keep_alive_task = asyncio.create_task(_send_keep_alives(writer))
                await self._receive_stream(reader, leg, registration)
        except (InputError, BusyError) as error:
            client = (writer.get_extra_info("peername") or [None])[0]
            _log.warning("refused", extra={"route": "AudioSocket", "client": client, "reason": str(error)})
            writer.write(ERROR_FRAME)
        except OSError, asyncio.IncompleteReadError:
            pass
        finally:
            if keep_alive_task:
                keep_alive_task.cancel()
            self._connections.discard(writer)
            writer.close()

    async def _authenticate(self, reader: asyncio.StreamReader) -> Registration:
        try:
            async with asyncio.timeout(self._limits.request_timeout_seconds):
                if HEADER.unpack(await reader.readexactly(HEADER.size)) != (FrameType.UUID, 16):
                    raise InputError("the first frame must be a UUID")
                uuid = await reader.readexactly(16)
        except TimeoutError:
            raise InputError(f"no UUID arrived within {self._limits.request_timeout_seconds:g} s") from None
        registration, expiry_time = self._registrations.pop(uuid, (None, 0.0))
        if registration is None or expiry_time < self._sessions.clock():
            raise InputError(
                f"unknown UUID: POST /audiosocket at most {_REGISTRATION_TTL_SECONDS:g} s before connecting"
            )
        return registration

    async def _receive_stream(
        self, reader: asyncio.StreamReader, leg: CallLeg, registration: Registration
    ) -> None:
        speakers = registration.assign_speakers(get_channel_names(1))
        bucket = TokenBucket(self._limits.socket_bytes_per_second)
        while frame := await self._read_frame(reader, keep_alive=registration.keep_alive):
            type_byte, payload = frame
            await bucket.throttle_message(len(payload))
            frame_type = parse_frame_type(type_byte, registration.encoding)
            if isinstance(frame_type, AudioFormat):
                await leg.add_untimed_samples(speakers, frame_type, payload)
            elif frame_type in (FrameType.END, FrameType.ERROR):
                leg.close_reason = "ended" if frame_type is FrameType.END else "dropped"
                return
        leg.close_reason = "closed"

    async def _read_frame(
        self, reader: asyncio.StreamReader, *, keep_alive: bool
    ) -> tuple[int, bytes] | None:
        """Return the type byte and the payload, or None at EOF.

        ChanSpy sends nothing while it has no RTP, as on hold, so with `keep_alive` only a frame that has
        begun can time out. A dead peer is then detected by the keep-alive writes, which fail the connection.
        """
        timeout_seconds = 3 * self._limits.heartbeat_seconds
        try:
            type_byte = await reader.read(1) if keep_alive else None
            async with asyncio.timeout(timeout_seconds):
                type_byte = await reader.read(1) if type_byte is None else type_byte
                if not type_byte:
                    return None
                frame_type, size = HEADER.unpack(type_byte + await reader.readexactly(2))
                return frame_type, await reader.readexactly(size)
        except TimeoutError:
            raise InputError(f"no complete frame arrived for {timeout_seconds:g} s") from None


async def _send_keep_alives(writer: asyncio.StreamWriter) -> None:
    """Asterisk closes after 2 s without a frame either way. What is written is played into the channel."""
    with suppress(OSError):
        while True:
            writer.write(SILENCE_FRAME)
            await writer.drain()
            await asyncio.sleep(_KEEP_ALIVE_INTERVAL_SECONDS)
