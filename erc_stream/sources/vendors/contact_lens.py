"""Contact Lens and Transcribe Call Analytics, which share their fields: live events and saved analyses."""

from collections import Counter
from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from erc_stream.errors import InputError
from erc_stream.records.fields import Role
from erc_stream.sources.vendors.utterances import (
    Offset,
    ResultId,
    ResultText,
    SpeakerLabel,
    StreamingResult,
    Transcript,
    Utterance,
    convert_document,
)

# Supervisors, bots and prompts represent the business, so they are treated as agents.
_ROLES: dict[str, Role] = {
    "CUSTOMER": "customer",
    "AGENT": "agent",
    "SUPERVISOR": "agent",
    "SYSTEM": "agent",
    "CUSTOM_BOT": "agent",
}
_ITEM_KEYS = {"BeginOffsetMillis", "AbsoluteTime"}


class _LiveSpan(Struct, kw_only=True, rename="pascal"):
    begin_offset_millis: Offset
    end_offset_millis: Offset
    participant_role: SpeakerLabel = "UNKNOWN"
    input_type: str = "VOICE"

    def build_result(self, result_id: str, text: str, *, is_partial: bool) -> StreamingResult:
        start, end = self.begin_offset_millis / 1_000, self.end_offset_millis / 1_000
        role = _ROLES.get(self.participant_role.upper(), "unknown")
        utterance = Utterance(
            text, start, end, speaker_label=self.participant_role.lower() or "unknown", role=role
        )
        return StreamingResult(result_id, [utterance], is_partial)


class UtteranceEvent(_LiveSpan, kw_only=True, rename="pascal"):
    """A real-time Call Analytics result."""

    utterance_id: ResultId
    is_partial: bool = False
    transcript: ResultText = ""


class _PartialSegment(_LiveSpan, kw_only=True, rename="pascal"):
    transcript_id: ResultId
    partial_content: ResultText = ""


class _FinalSegment(_LiveSpan, kw_only=True, rename="pascal"):
    id: ResultId
    content: ResultText = ""


class Segment(Struct, rename="pascal"):
    """One element of a real-time Contact Lens event's `Segments`."""

    utterance: _PartialSegment | None = None
    transcript: _FinalSegment | None = None


class _Participant(Struct, rename="pascal"):
    participant_id: SpeakerLabel | None = None
    participant_role: SpeakerLabel | None = None


class _SavedItem(_Participant, rename="pascal"):
    content: str = ""
    type: str = "MESSAGE"
    input_type: str = "VOICE"
    content_type: str = "text/plain"
    begin_offset_millis: Offset | None = None
    end_offset_millis: Offset | None = None
    absolute_time: Annotated[datetime, Meta(tz=True)] | None = None


class _CustomerMetadata(Struct, rename="pascal"):
    contact_id: ResultId | None = None


class _SavedAnalysis(Struct, rename="pascal"):
    transcript: list[_SavedItem]
    participants: list[_Participant] = []
    customer_metadata: _CustomerMetadata | None = None
    contact_id: ResultId | None = None


def parse_utterance_event(event: UtteranceEvent) -> StreamingResult:
    """Return the event as a result, with the role that Amazon states."""
    return event.build_result(event.utterance_id, event.transcript, is_partial=event.is_partial)


def parse_segments(segments: list[Segment]) -> list[StreamingResult]:
    """Return the speech in `segments`, without DTMF. A partial result extends the earlier ones of its id."""
    results = []
    for segment in segments:
        if (partial := segment.utterance) and partial.input_type != "DTMF":
            results.append(
                partial.build_result(partial.transcript_id, partial.partial_content, is_partial=True)
            )
        if (final := segment.transcript) and final.input_type != "DTMF":
            results.append(final.build_result(final.id, final.content, is_partial=False))
    return results


def parse_transcript(document: dict[str, Any]) -> Transcript | None:
    """Parse a saved call or chat analysis, or return None if `document` has another shape."""
    items = document.get("Transcript")
    if document.get("JobStatus") == "FAILED" and not items:
        raise InputError("the Amazon analysis has JobStatus FAILED and no Transcript: run the job again")
    if not isinstance(items, list):
        return None
    if "JobStatus" not in document and not any(
        isinstance(item, dict) and _ITEM_KEYS & item.keys() for item in items
    ):
        return None
    vendor = "Amazon Call Analytics" if "JobName" in document else "Amazon Contact Lens"
    analysis = convert_document(document, _SavedAnalysis, f"{vendor} transcript")
    started_at = min((item.absolute_time for item in analysis.transcript if item.absolute_time), default=None)
    contact_id = analysis.customer_metadata.contact_id if analysis.customer_metadata else None
    utterances = _parse_saved_items(analysis, started_at)
    return Transcript(vendor, utterances, contact_id or analysis.contact_id, started_at)


def _parse_saved_items(analysis: _SavedAnalysis, started_at: datetime | None) -> list[Utterance]:
    """Speakers are named after their roles (`agent`, `agent-2`), since `DisplayName` is personal data."""
    roles_by_id = {
        entry.participant_id: entry.participant_role
        for entry in analysis.participants
        if entry.participant_id
    }
    labels: dict[tuple[str, str | None], str] = {}
    role_counts: Counter[str] = Counter()
    utterances = []
    for item in analysis.transcript:
        if item.type != "MESSAGE" or item.input_type == "DTMF" or not item.content_type.startswith("text/"):
            continue
        role_name = item.participant_role or roles_by_id.get(item.participant_id or "") or item.participant_id
        role_name = (role_name or "unknown").lower()
        if (key := (role_name, item.participant_id)) not in labels:
            role_counts[role_name] += 1
            labels[key] = (
                role_name if role_counts[role_name] == 1 else f"{role_name}-{role_counts[role_name]}"
            )
        start, end = (
            None if milliseconds is None else milliseconds / 1_000
            for milliseconds in (item.begin_offset_millis, item.end_offset_millis)
        )
        if start is None and item.absolute_time and started_at:
            start = (item.absolute_time - started_at).total_seconds()
        role = _ROLES.get(role_name.upper(), "unknown")
        utterances.append(Utterance(item.content, start, end, speaker_label=labels[key], role=role))
    return utterances
