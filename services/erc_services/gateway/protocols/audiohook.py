"""Genesys AudioHook, version 2: numbered JSON messages around interleaved audio."""

import re
from typing import Any, Literal

import msgspec
from msgspec import Struct

from erc_services.gateway.metadata import (
    AudioFormat,
    Encoding,
    Metadata,
    ShortName,
    Speaker,
    StreamInfo,
    parse_metadata,
)
from erc_stream.errors import InputError
from erc_stream.records.decoding import translate_decode_errors

_CHANNELS = ("external", "internal")
_ENCODINGS: dict[str, Encoding] = {"PCMU": "mulaw", "L16": "pcm16"}
_CONNECTION_TEST_ID = "00000000-0000-0000-0000-000000000000"
_DURATION_PATTERN = re.compile(r"PT(?:(\d{1,5})H)?(?:(\d{1,7})M)?(?:(\d{1,9}(?:\.\d{1,12})?)S)?", re.ASCII)


class AudioHookMessage(Struct):
    """A client message. `position` is the stream's time, as an ISO 8601 duration."""

    version: Literal["2"]
    id: ShortName
    type: str
    seq: int
    position: str = "PT0S"
    parameters: dict[str, Any] = {}


class _MediaOffer(Struct):
    type: str = ""
    format: str = ""
    channels: list[str] = []
    rate: int = 0

    @property
    def is_supported(self) -> bool:
        has_channels = sorted(self.channels) in (["external"], ["internal"], ["external", "internal"])
        return (
            has_channels
            and self.type == "audio"
            and self.format in _ENCODINGS
            and 8_000 <= self.rate <= 48_000
        )


class _Participant(Struct):
    id: str = ""


class _OpenParameters(Struct, rename="camel"):
    organization_id: str
    conversation_id: ShortName
    participant: _Participant
    media: list[_MediaOffer]
    custom_config: dict[str, Any] | None = None


class OpenRequest(Struct, frozen=True):
    """A parsed `open` message. `media` holds the accepted offer; it is empty if none is supported."""

    stream: StreamInfo
    organization_id: str
    position: float
    is_connection_test: bool
    media: list[_MediaOffer]

    def get_audio_layout(self) -> tuple[list[Speaker], AudioFormat]:
        """Return the speakers in the order of the interleaved channels, and the format."""
        if not self.media:
            raise InputError("no offer is PCMU or L16 audio of the external and internal channels")
        (offer,) = self.media
        speakers = dict(zip(_CHANNELS, self.stream.metadata.assign_speakers(_CHANNELS), strict=True))
        return [speakers[name] for name in offer.channels], AudioFormat(_ENCODINGS[offer.format], offer.rate)


def parse_message(raw: str) -> AudioHookMessage:
    """Parse one text frame."""
    with translate_decode_errors("AudioHook message"):
        return msgspec.json.decode(raw, type=AudioHookMessage)


def parse_open(message: AudioHookMessage | bytes) -> OpenRequest:
    """Parse a session's first message, and choose the offer with the most channels."""
    if isinstance(message, bytes) or message.type != "open":
        raise InputError("a session must begin with `open`")
    with translate_decode_errors("`open` message"):
        parameters = msgspec.convert(message.parameters, _OpenParameters)
    offers = [offer for offer in parameters.media if offer.is_supported]
    offers.sort(key=lambda offer: (-len(offer.channels), "external" not in offer.channels))
    metadata = parse_metadata(Metadata, parameters.custom_config or {})
    if not metadata.roles:
        metadata = msgspec.structs.replace(metadata, roles=("customer", "agent"))
    metadata.assign_speakers(_CHANNELS)  # so that a connection test reports invalid metadata too
    vendor_id, participant_id = parameters.conversation_id, parameters.participant.id
    stream = StreamInfo(
        "audiohook", metadata.conversation or vendor_id, metadata, frozenset([vendor_id]), participant_id
    )
    is_connection_test = _CONNECTION_TEST_ID in (vendor_id, participant_id)
    return OpenRequest(
        stream, parameters.organization_id, parse_duration(message.position), is_connection_test, offers[:1]
    )


def parse_gap_end(message: AudioHookMessage) -> float:
    """Return the stream position, in seconds, at which audio continues after `resumed` or `discarded`."""
    return sum(parse_duration(message.parameters.get(name, "PT0S")) for name in ("start", "discarded"))


def parse_duration(duration: object) -> float:
    """Convert an ISO 8601 duration to seconds."""
    match = _DURATION_PATTERN.fullmatch(duration) if isinstance(duration, str) else None
    if not match:
        raise InputError("a time must be an ISO 8601 duration, such as PT4.8S")
    hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return 3_600 * hours + 60 * minutes + seconds


def encode_message(
    session_id: str, message_type: str, seq: int, client_seq: int, parameters: dict[str, object]
) -> str:
    """Return a server message as JSON. `seq` numbers it, and `client_seq` is the last one received."""
    message = {
        "version": "2",
        "id": session_id.encode(errors="replace").decode(),
        "type": message_type,
        "seq": seq,
        "clientseq": client_seq,
        "parameters": parameters,
    }
    return msgspec.json.encode(message).decode()
