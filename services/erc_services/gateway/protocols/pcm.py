"""The text frames around raw audio from FreeSWITCH's mod_audio_stream and jambonz's `listen`."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from erc_services.gateway.metadata import (
    MAX_CHANNELS,
    AudioFormat,
    Encoding,
    Metadata,
    Speaker,
    StreamInfo,
    get_channel_names,
    parse_metadata,
)
from erc_stream.errors import InputError
from erc_stream.records.decoding import translate_decode_errors
from erc_stream.records.fields import MAX_NAME_LENGTH, find_shared_roles

_VENDOR_FIELD_NAMES = {
    "callSid": "conversation",
    "call_id": "conversation",
    "rate": "sample_rate",
    "sampleRate": "sample_rate",
    "mixType": "mix",
}
# Inside jambonz's `dial`, `callSid` is the dialled leg's, and the caller's is `parentCallSid`.
_ALIAS_FIELDS = ("callSid", "parentCallSid", "call_id")


class _PcmMetadata(Metadata, frozen=True, kw_only=True):
    sample_rate: Annotated[int, Meta(ge=8_000, le=192_000)] | None = None
    channels: Annotated[int, Meta(ge=1, le=MAX_CHANNELS)] | None = None
    mix: Literal["mono", "mixed", "stereo"] | None = None
    encoding: Encoding = "pcm16"


class _Command(Struct):
    type: Literal["pause", "resume", "end"]


def parse_start(
    first_message: str | bytes, query: Mapping[str, str]
) -> tuple[StreamInfo, list[Speaker], AudioFormat]:
    """Return a stream's description, speakers and format, from its `first_message` and its URL `query`."""
    fields: dict[str, Any] = {}
    # FreeSWITCH allows any text as the first message.
    if isinstance(first_message, str) and first_message.lstrip().startswith("{"):
        with translate_decode_errors("metadata object"):
            fields = msgspec.json.decode(first_message)
    # The URL overrides the vendor's own field names, so that it can join the legs of a call.
    metadata = parse_metadata(_PcmMetadata, _rename_fields(fields), _rename_fields(query), query, fields)
    channel_count = (
        metadata.channels or (metadata.mix and (2 if metadata.mix == "stereo" else 1)) or len(metadata.roles)
    )
    if not (metadata.sample_rate and channel_count):  # a wrong default would silently garble the audio
        raise InputError(
            'the format is missing: send {"sample_rate":8000,"channels":2} first, or set those in the URL'
        )
    if metadata.mix == "mixed":  # it includes the agent's voice, which must not be classified
        shared_roles = find_shared_roles(metadata.roles) or None
        speakers = [Speaker(name, "unknown", shared_roles) for name in get_channel_names(channel_count)]
    else:
        speakers = metadata.assign_speakers(get_channel_names(channel_count))
    vendor_ids = (source.get(name) for source in (fields, query) for name in _ALIAS_FIELDS)
    aliases = frozenset(
        alias for alias in vendor_ids if isinstance(alias, str) and 0 < len(alias) <= MAX_NAME_LENGTH
    )
    stream = StreamInfo("pcm", metadata.conversation or f"call-{secrets.token_hex(4)}", metadata, aliases)
    return stream, speakers, AudioFormat(metadata.encoding, metadata.sample_rate)


def parse_command(text: str) -> Literal["pause", "resume", "end"] | None:
    """Return the command in a text frame. Any other text, such as DTMF, gives None."""
    with suppress(InputError), translate_decode_errors("command"):
        return msgspec.json.decode(text, type=_Command).type
    return None


def _rename_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: fields[vendor_name]
        for vendor_name, name in _VENDOR_FIELD_NAMES.items()
        if vendor_name in fields
    }
