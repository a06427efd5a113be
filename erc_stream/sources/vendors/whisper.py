"""Whisper's JSON: openai-whisper, the API's `verbose_json` and `diarized_json`, WhisperX and whisper.cpp."""

from typing import Any

from msgspec import Struct, field

from erc_stream.sources.vendors.utterances import (
    Offset,
    SpeakerLabel,
    Transcript,
    Utterance,
    convert_document,
    group_words,
)


class _Segment(Struct):
    text: str
    start: Offset
    end: Offset
    speaker: SpeakerLabel | int | None = None


class _Word(Struct):
    word: str
    start: Offset
    end: Offset


class _MillisecondOffsets(Struct):
    start: Offset = field(name="from")
    end: Offset = field(name="to")


class _CppSegment(Struct):
    text: str
    offsets: _MillisecondOffsets


class _SegmentOutput(Struct):
    segments: list[_Segment]


class _WordOutput(Struct):
    text: str
    words: list[_Word]


class _CppOutput(Struct):
    transcription: list[_CppSegment]


def parse_transcript(document: dict[str, Any]) -> Transcript | None:
    """Parse Whisper's output, or return None if `document` has another shape."""
    description = "Whisper transcript"
    if _has_items(document, "segments", {"text", "start"}) or (
        document.get("segments") == [] and document.get("text") == ""
    ):
        utterances = [
            Utterance(
                item.text, item.start, item.end, None, None if item.speaker is None else str(item.speaker)
            )
            for item in convert_document(document, _SegmentOutput, description).segments
        ]
    elif _has_items(document, "words", {"word", "start"}):
        utterances = _group_timed_words(convert_document(document, _WordOutput, description))
    elif _has_items(document, "transcription", {"offsets"}):
        utterances = [
            Utterance(item.text, item.offsets.start / 1_000, item.offsets.end / 1_000)
            for item in convert_document(document, _CppOutput, description).transcription
        ]
    else:
        return None
    return Transcript("Whisper", utterances)


def _has_items(document: dict[str, Any], list_key: str, item_keys: set[str]) -> bool:
    items = document.get(list_key)
    return isinstance(items, list) and any(
        isinstance(item, dict) and item_keys <= item.keys() for item in items
    )


def _group_timed_words(output: _WordOutput) -> list[Utterance]:
    """With only word timestamps the API omits `segments`, and only `text` has the punctuation."""
    tokens = output.text.split()
    if len(tokens) != len(output.words):
        tokens = [word.word for word in output.words]
    return group_words(
        Utterance(token, word.start, word.end) for token, word in zip(tokens, output.words, strict=True)
    )
