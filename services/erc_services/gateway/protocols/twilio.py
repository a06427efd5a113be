"""Twilio Media Streams: JSON messages, with a timestamp on every packet."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from erc_services.gateway.metadata import (
    AudioFormat,
    Metadata,
    ShortName,
    Speaker,
    StreamInfo,
    parse_metadata,
)
from erc_stream.errors import InputError
from erc_stream.records.decoding import translate_decode_errors
from erc_stream.records.fields import Seconds

AUDIO_FORMAT = AudioFormat("mulaw", 8_000)
_TRACKS = ("inbound", "outbound")


class _MediaFormat(Struct, rename="camel"):
    encoding: Literal["audio/x-mulaw"] = "audio/x-mulaw"
    sample_rate: Literal[8_000] = 8_000
    channels: Literal[1] = 1


class StartMessage(Struct, rename="camel"):
    call_sid: ShortName
    custom_parameters: dict[str, Any] | None = None
    media_format: _MediaFormat | None = None


class _Media(Struct, kw_only=True):
    timestamp_ms: Seconds = msgspec.field(name="timestamp")
    payload: bytes
    track: Literal["inbound", "outbound"] = "inbound"


class TwilioMessage(Struct):
    """Key presses (`dtmf`) and marks have no field here, so they are never read."""

    event: str
    start: StartMessage | None = None
    media: _Media | None = None


_DECODER = msgspec.json.Decoder(TwilioMessage, strict=False)  # numbers arrive as strings


def parse_message(raw: str | bytes, *, has_started: bool) -> TwilioMessage:
    """Parse one message, and check its order. `has_started` is true after the `start` message."""
    with translate_decode_errors("Twilio message"):
        message = _DECODER.decode(raw)
    if message.event in ("start", "media"):
        if has_started and not message.media:
            raise InputError("a second `start`, or a `media` message without a `media` object")
        if not (has_started or message.start):
            raise InputError("a stream must begin with a `start` message that has a `start` object")
    return message


def parse_start(start: StartMessage) -> tuple[StreamInfo, dict[str, Speaker]]:
    """Return the stream's description, and the speaker of each track."""
    parameters = start.custom_parameters or {}
    roles = [parameters.get(f"{track}_role") for track in _TRACKS]
    track_roles = {"roles": [role or "unknown" for role in roles]} if any(roles) else {}
    metadata = parse_metadata(Metadata, parameters, track_roles)
    conversation_id = metadata.conversation or start.call_sid
    stream = StreamInfo("twilio", conversation_id, metadata, frozenset([start.call_sid]), start.call_sid)
    return stream, dict(zip(_TRACKS, metadata.assign_speakers(_TRACKS), strict=True))
