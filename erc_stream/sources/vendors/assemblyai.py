"""AssemblyAI's transcript of a recording. Its times are in milliseconds, and its channels count from 1."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from erc_stream.errors import InputError
from erc_stream.sources.vendors.utterances import (
    Offset,
    SpeakerLabel,
    Transcript,
    Utterance,
    convert_document,
    group_words,
)

_IDENTIFYING_KEYS = {"audio_url", "audio_duration", "acoustic_model", "speech_model", "language_model"}


class _Span(Struct):
    text: str
    start: Offset
    end: Offset
    speaker: SpeakerLabel | None = None
    channel: Annotated[int, Meta(ge=0, le=1_000)] | None = None

    def build_utterance(self) -> Utterance:
        channel = self.channel - 1 if self.channel else None
        return Utterance(self.text, self.start / 1_000, self.end / 1_000, channel, self.speaker)


class _Response(Struct):
    status: str = "completed"
    text: str | None = None
    utterances: list[_Span] | None = None
    words: list[_Span] | None = None


def parse_transcript(document: dict[str, Any]) -> Transcript | None:
    """Parse a transcript response, or return None if `document` has another shape."""
    has_content = bool({"utterances", "words"} & document.keys())
    if not (has_content and (_IDENTIFYING_KEYS & document.keys() or {"status", "text"} <= document.keys())):
        return None
    response = convert_document(document, _Response, "AssemblyAI transcript")
    if response.status != "completed":
        raise InputError('the AssemblyAI transcript\'s status is not "completed": fetch it again once it is')
    utterances = [span.build_utterance() for span in response.utterances or ()] or group_words(
        span.build_utterance() for span in response.words or ()
    )
    return Transcript("AssemblyAI", utterances or [Utterance(response.text or "")])
