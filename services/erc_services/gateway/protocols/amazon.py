"""The envelopes of Amazon's live transcripts: Transcribe streaming, Call Analytics and Contact Lens."""

from typing import Any

from msgspec import Struct

from erc_services.gateway.metadata import ShortName
from erc_stream.errors import InputError
from erc_stream.sources.vendors.amazon_transcribe import StreamingTranscript, parse_streaming_results
from erc_stream.sources.vendors.contact_lens import (
    Segment,
    UtteranceEvent,
    parse_segments,
    parse_utterance_event,
)
from erc_stream.sources.vendors.utterances import StreamingResult, convert_document


class AmazonMessage(Struct, frozen=True):
    """A parsed record. If `partials_extend`, a partial result is appended to the earlier ones of its id."""

    results: list[StreamingResult]
    contact_id: str | None = None
    event_type: str | None = None
    partials_extend: bool = False


class _TranscriptEvent(Struct, rename="pascal"):
    transcript: StreamingTranscript


class _Envelope(Struct, rename="pascal"):
    transcript: StreamingTranscript | None = None
    transcript_event: _TranscriptEvent | None = None
    utterance_event: UtteranceEvent | None = None
    category_event: dict[str, Any] | None = None
    matched_categories: list[Any] | None = None  # a `CategoryEvent` without its envelope
    event_type: str | None = None
    contact_id: ShortName | None = None
    segments: list[Segment] | None = None


def parse_message(document: object) -> AmazonMessage:
    """Parse one decoded record. An event may be bare, or inside an object that names its type."""
    if isinstance(document, dict) and "UtteranceId" in document:
        document = {"UtteranceEvent": document}
    envelope = convert_document(document, _Envelope, "Amazon record")
    if envelope == _Envelope():
        raise InputError("not an Amazon record: it has no Transcript, UtteranceId, EventType or Segments")
    transcript = envelope.transcript_event.transcript if envelope.transcript_event else envelope.transcript
    results = parse_streaming_results(transcript) if transcript else []
    if envelope.utterance_event:
        results.append(parse_utterance_event(envelope.utterance_event))
    results += parse_segments(envelope.segments or [])
    return AmazonMessage(results, envelope.contact_id, envelope.event_type, bool(envelope.segments))
