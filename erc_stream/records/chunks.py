"""Chunks: what producers send, as JSON."""

from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from erc_stream.errors import InputError
from erc_stream.records.decoding import translate_decode_errors
from erc_stream.records.fields import (
    MAX_NAME_LENGTH,
    MAX_TEXT_LENGTH,
    Language,
    Name,
    Role,
    Seconds,
    SharedRoles,
    StartedAt,
    Tags,
)


def _check_shared_roles(roles: SharedRoles | None) -> None:
    if roles is not None and len(roles) == 1:
        raise ValueError("`roles` is for two people in one channel; give one person's as `role`")


class _Chunk(Struct, kw_only=True, frozen=True, omit_defaults=True, tag_field="type"):
    conversation: Name
    tags: Tags | None = None
    started_at: StartedAt | None = None


class AudioChunk(_Chunk, kw_only=True, frozen=True, tag="audio"):
    """Mono audio of one speaker, or with `roles` of two, from `start`. Any length; 100 ms is recommended."""

    speaker: Name
    role: Role | None = None
    start: Seconds
    encoding: Literal["pcm16", "mulaw", "alaw"]
    rate: Annotated[int, Meta(ge=8_000, le=192_000)]
    data: bytes
    transcribe: bool = True
    language: Language | None = None
    roles: SharedRoles | None = None

    def __post_init__(self) -> None:
        _check_shared_roles(self.roles)
        if self.encoding == "pcm16" and len(self.data) % 2:
            raise ValueError("pcm16 data must have an even number of bytes")

    @property
    def duration(self) -> float:
        return len(self.data) / self.rate / (2 if self.encoding == "pcm16" else 1)


class VideoChunk(_Chunk, kw_only=True, frozen=True, tag="video"):
    """One JPEG or PNG frame of one speaker."""

    speaker: Name
    role: Role | None = None
    start: Seconds
    data: bytes


class TextChunk(_Chunk, kw_only=True, frozen=True, tag="text"):
    """One finished turn. A repeated `id` marks a resend."""

    text: Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
    speaker: Name = "speaker"
    role: Role | None = None
    start: Seconds | None = None
    end: Seconds | None = None
    id: Name | int | None = None
    language: Language | None = None
    roles: SharedRoles | None = None

    def __post_init__(self) -> None:
        _check_shared_roles(self.roles)
        if self.start is not None and self.end is not None and self.end < self.start:
            raise ValueError("`end` is before `start`")


class PauseChunk(_Chunk, kw_only=True, frozen=True, tag="pause"):
    """Drop everything until `resume`, as during a card payment."""


class ResumeChunk(_Chunk, kw_only=True, frozen=True, tag="resume"):
    """Resume processing after `pause`."""


class EndChunk(_Chunk, kw_only=True, frozen=True, tag="end"):
    """End the conversation: close its utterances and publish its summary."""

    incomplete: Annotated[
        str | None, Meta(description="Why part of the conversation was not sent; gives `input_incomplete`")
    ] = None


Chunk = AudioChunk | VideoChunk | TextChunk | PauseChunk | ResumeChunk | EndChunk

_DECODER = msgspec.json.Decoder(Chunk)


def decode_chunk(raw: bytes | str) -> Chunk:
    """Parse the JSON `raw`. An `InputError` names the field but not its value, so it is safe to log."""
    with translate_decode_errors("chunk"):
        try:
            chunk: Chunk = _DECODER.decode(raw)
        except msgspec.ValidationError:
            chunk = _decode_leniently(raw)
    return chunk


def _decode_leniently(raw: bytes | str) -> Chunk:
    """Convert tags of other JSON types to text. A pause is never refused for an optional field."""
    fields = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
    with suppress(KeyError, msgspec.ValidationError):
        tags = msgspec.json.decode(fields["tags"], type=dict[str, msgspec.Raw] | list[msgspec.Raw])
        converted = (
            {key: _decode_tag(value, str | int | float | bool) for key, value in tags.items()}
            if isinstance(tags, dict)
            else [_decode_tag(value, str) for value in tags]
        )
        fields["tags"] = msgspec.Raw(msgspec.json.encode(converted))
    try:
        chunk: Chunk = _DECODER.decode(msgspec.json.encode(fields))
    except msgspec.ValidationError:
        required = {key: fields[key] for key in ("type", "conversation") if key in fields}
        with suppress(msgspec.ValidationError):
            if isinstance(pause := _DECODER.decode(msgspec.json.encode(required)), PauseChunk):
                return pause
        raise
    return chunk


def _decode_tag(raw: msgspec.Raw, expected_type: Any) -> object:
    try:
        return msgspec.json.decode(raw, type=expected_type)
    except msgspec.ValidationError:
        return bytes(raw).decode()[:MAX_NAME_LENGTH]


def validate_chunk(value: object) -> Chunk:
    """Return `value` as a validated chunk. It may be JSON text, a dict of fields, or a chunk object."""
    if isinstance(value, str | bytes):
        return decode_chunk(value)
    try:
        return decode_chunk(msgspec.json.encode(value, enc_hook=_encode_numpy_scalar))
    except (TypeError, ValueError) as error:
        raise InputError(f"not a valid chunk: {error}") from None


def _encode_numpy_scalar(value: Any) -> object:
    if getattr(value, "ndim", None) != 0:
        raise TypeError(f"a field holds a {type(value).__name__}; give bytes, text or a number")
    return value.item()
