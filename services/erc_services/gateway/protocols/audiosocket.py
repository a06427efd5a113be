"""Asterisk AudioSocket: typed frames with no credentials or roles, and the registration that adds them."""

import struct
from collections.abc import Mapping
from enum import IntEnum
from typing import Any
from urllib.parse import parse_qsl
from uuid import UUID, uuid4

import msgspec

from erc_services.gateway.metadata import (
    AudioFormat,
    Encoding,
    Metadata,
    StreamInfo,
    get_channel_names,
    parse_metadata,
)
from erc_stream.errors import InputError
from erc_stream.records.decoding import translate_decode_errors


class FrameType(IntEnum):
    END = 0x00
    UUID = 0x01
    DTMF = 0x03
    AUDIO = 0x10
    ERROR = 0xFF


HEADER = struct.Struct(">BH")
"""A frame's type and payload size."""
SILENCE_FRAME = HEADER.pack(FrameType.AUDIO, 320) + bytes(320)
ERROR_FRAME = HEADER.pack(FrameType.ERROR, 0)
_SAMPLE_RATES = dict(
    enumerate((8_000, 12_000, 16_000, 24_000, 32_000, 44_100, 48_000, 96_000, 192_000), FrameType.AUDIO)
)


class Registration(Metadata, frozen=True, kw_only=True):
    """The metadata of the connection that will send `uuid`. With `keep_alive`, silence is written to it."""

    uuid: UUID = msgspec.field(default_factory=uuid4)
    encoding: Encoding = "pcm16"  # the channel driver sends G.711 as if it were 8 kHz linear audio
    keep_alive: bool = False

    def build_stream_info(self) -> StreamInfo:
        uuid = str(self.uuid)
        return StreamInfo("audiosocket", self.conversation or uuid, self, frozenset([uuid]))


def parse_registration(query: Mapping[str, str], body: bytes) -> Registration:
    """Parse a registration request. `body` is a form or JSON, and overrides `query`."""
    body = body.strip()
    with translate_decode_errors("registration"):
        fields: dict[str, Any] = (
            msgspec.json.decode(body) if body.startswith(b"{") else dict(parse_qsl(body.decode()))
        )
    registration = parse_metadata(Registration, query, fields)
    registration.assign_speakers(get_channel_names(1))
    return registration


def parse_frame_type(type_byte: int, encoding: Encoding) -> AudioFormat | FrameType:
    """Return an audio frame's format, or a control frame's type. `encoding` is the registered one."""
    if type_byte in _SAMPLE_RATES:
        return AudioFormat(encoding if type_byte == FrameType.AUDIO else "pcm16", _SAMPLE_RATES[type_byte])
    if type_byte not in FrameType:
        raise InputError(f"unknown frame type {type_byte:#04x}")
    return FrameType(type_byte)
