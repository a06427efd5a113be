"""The wire format of the records on each topic."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import msgspec
from aiokafka.partitioner import murmur2
from msgspec import Struct

from erc_services.errors import NewerFormatError
from erc_stream.errors import InputError
from erc_stream.records.events import SCHEMA_VERSION, Event
from erc_stream.records.segments import Segment, StatusSegment

SEGMENT_FORMAT_VERSION = 2  # version 1 has no `rate`
REJECT_SCHEMA_VERSION = 1
MAX_RECORD_BYTES = 1 << 20
MAX_VALUE_BYTES = MAX_RECORD_BYTES - 2_048  # the key and Kafka's framing take the rest


class InputRecord(Struct, frozen=True):
    """A consumed record. `timestamp` is in seconds, on the broker's clock."""

    topic: str
    partition: int
    offset: int
    timestamp: float
    key: bytes | None
    value: bytes
    headers: Sequence[tuple[str, bytes | None]] = ()

    @property
    def ingest_timestamp(self) -> float:
        """The broker timestamp of the chunk that caused this record, from the `origin` header."""
        if not self.headers:
            return self.timestamp
        try:
            ingest_timestamp = float(dict(self.headers).get("origin") or "nan")
        except ValueError:
            ingest_timestamp = math.nan
        return ingest_timestamp if math.isfinite(ingest_timestamp) else self.timestamp


class OutputMessage(Struct, frozen=True, omit_defaults=True):
    """A record to produce, as an outbox stores it. Without a `partition`, the key's hash selects one."""

    topic: str
    key: str | None
    value: bytes
    headers: dict[str, bytes] = {}
    partition: int | None = None


class DeadLetter(Struct, frozen=True, omit_defaults=True):
    """A record of the rejects (dead-letter) topic: a position and a reason, never the content."""

    schema: int
    topic: str
    partition: int
    offset: int
    reason: str
    conversation: str | None = None


class EventEnvelope(Struct, frozen=True):
    """The fields that events of every schema version share."""

    schema: int
    id: str
    conversation: str
    type: str = ""


_SEGMENT_DECODER = msgspec.msgpack.Decoder(Segment)
_ENVELOPE_DECODER = msgspec.json.Decoder(EventEnvelope)
_EVENT_DECODER = msgspec.json.Decoder(Event)


def build_dead_letter_message(
    topic: str, record: InputRecord, reason: str, conversation: str | None = None
) -> OutputMessage:
    """Return the message for `topic` that reports why `record` was rejected. `reason` is published."""
    dead_letter = DeadLetter(
        REJECT_SCHEMA_VERSION, record.topic, record.partition, record.offset, reason, conversation
    )
    return OutputMessage(topic, conversation, msgspec.json.encode(dead_letter))


def build_segment_message(topic: str, segment: Segment, ingest_timestamp: float) -> OutputMessage:
    """Encode `segment` for `topic`, with its format version and `ingest_timestamp` as headers."""
    headers = {"format": b"%d" % SEGMENT_FORMAT_VERSION, "origin": b"%.3f" % ingest_timestamp}
    return OutputMessage(topic, segment.conversation, msgspec.msgpack.encode(segment), headers)


def build_delay_probe(topic: str, conversation: str, ingest_timestamp: float) -> OutputMessage:
    """A record that carries only an ingest timestamp. Its number is 0, so the analyse stage ignores it."""
    segment = StatusSegment(conversation=conversation, epoch=0, number=0, code="delayed", message="")
    message = build_segment_message(topic, segment, ingest_timestamp)
    return msgspec.structs.replace(message, headers=message.headers | {"probe": b"delay"})


def is_delay_probe(record: InputRecord) -> bool:
    return ("probe", b"delay") in record.headers


@lru_cache(16_384)  # murmur2 is written in Python
def get_default_partition(key: str, partition_count: int) -> int:
    """The partition that Java's and aiokafka's default partitioners choose for `key`."""
    return (int(murmur2(key.encode())) & 0x7FFFFFFF) % partition_count


def decode_segment(record: InputRecord) -> Segment:
    """Decode the value of `record`. Raises `InputError`, or `NewerFormatError` for a newer version."""
    format_header = dict(record.headers).get("format") or b""
    if format_header.isdigit() and int(format_header[:9]) > SEGMENT_FORMAT_VERSION:
        location = f"{record.topic}, partition {record.partition}, offset {record.offset}"
        raise NewerFormatError(location, int(format_header[:9]), SEGMENT_FORMAT_VERSION)
    segment: Segment = _decode_value(_SEGMENT_DECODER.decode, record.value, "not a valid segment")
    return segment


def decode_envelope(value: bytes) -> EventEnvelope:
    """Decode the envelope of an event of any schema version. Raises `InputError`."""
    return _decode_value(_ENVELOPE_DECODER.decode, value, "skipped a record that is not an event")


def decode_event(value: bytes) -> Event:
    """Decode an event. Raises `InputError`, or `NewerFormatError` for a newer schema version."""
    envelope = decode_envelope(value)
    if envelope.schema > SCHEMA_VERSION:
        raise NewerFormatError(f"event {envelope.id}", envelope.schema, SCHEMA_VERSION)
    event: Event = _decode_value(
        _EVENT_DECODER.decode, value, f"skipped event {envelope.id}, of a kind unknown to this release"
    )
    return event


def _decode_value[T](decode: Callable[[bytes], T], value: bytes, error_message: str) -> T:
    try:
        return decode(value)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        # The library's message may quote the record.
        raise InputError(error_message) from None
