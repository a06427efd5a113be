"""Amazon Transcribe: streaming results and batch output."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from erc_stream.sources.vendors.utterances import (
    Offset,
    ResultId,
    ResultText,
    SpeakerLabel,
    StreamingResult,
    Transcript,
    Utterance,
    convert_document,
    group_words,
    split_by_speaker,
)

_ChannelId = Annotated[str, Meta(pattern=r"^ch_[0-9]{1,2}$")]


class _StreamingItem(Struct, rename="pascal"):
    content: ResultText = ""
    type: str = "pronunciation"
    start_time: Offset | None = None
    end_time: Offset | None = None
    speaker: SpeakerLabel | None = None


class _StreamingAlternative(Struct, rename="pascal"):
    transcript: ResultText = ""
    items: list[_StreamingItem] | None = None


class _Result(Struct, rename="pascal"):
    result_id: ResultId
    start_time: Offset
    end_time: Offset
    is_partial: bool = False
    channel_id: _ChannelId | None = None
    alternatives: list[_StreamingAlternative] = []


class StreamingTranscript(Struct, rename="pascal"):
    """The `Transcript` object of a streaming event."""

    results: list[_Result] = []


class _ItemAlternative(Struct):
    content: str = ""


class _Span(Struct, kw_only=True):
    start_time: Offset | None = None
    end_time: Offset | None = None
    speaker_label: SpeakerLabel | None = None
    channel_label: _ChannelId | None = None


class _BatchItem(_Span):
    alternatives: list[_ItemAlternative] = []
    type: str = "pronunciation"


class _TextSegment(_Span):
    transcript: str = ""


class _SpeakerSegment(_Span):
    items: list[_Span] = []


class _SpeakerLabels(Struct):
    segments: list[_SpeakerSegment] = []


class _Channel(Struct):
    channel_label: _ChannelId
    items: list[_BatchItem] = []


class _ChannelLabels(Struct):
    channels: list[_Channel] = []


class _BatchResults(Struct):
    transcripts: list[_TextSegment]
    items: list[_BatchItem] = []
    audio_segments: list[_TextSegment] = []
    speaker_labels: _SpeakerLabels | None = None
    channel_labels: _ChannelLabels | None = None


class _BatchOutput(Struct):
    results: _BatchResults


def parse_streaming_results(transcript: StreamingTranscript) -> list[StreamingResult]:
    """Return the results of one event, each split where its items' `Speaker` changes."""
    results = []
    for result in transcript.results:
        best = next(iter(result.alternatives), _StreamingAlternative())
        channel = _parse_channel_id(result.channel_id)
        words: list[Utterance] = []
        for item in best.items or ():
            label = item.speaker or (words[-1].speaker_label if words else None)
            start = result.start_time if item.start_time is None else item.start_time
            _append_word(words, Utterance(item.content, start, item.end_time, channel, label), item.type)
        whole = Utterance(best.transcript, result.start_time, result.end_time, channel)
        results.append(StreamingResult(result.result_id, split_by_speaker(whole, words), result.is_partial))
    return results


def parse_transcript(document: dict[str, Any]) -> Transcript | None:
    """Parse a batch job's output, or return None if `document` has another shape."""
    if not (isinstance(document.get("results"), dict) and "transcripts" in document["results"]):
        return None
    results = convert_document(document, _BatchOutput, "Amazon Transcribe transcript").results
    segments = [_build_utterance(segment.transcript, segment) for segment in results.audio_segments]
    if not any(segment.speaker for segment in segments):
        segments = group_words(_parse_batch_words(results)) or segments
    utterances = segments or [Utterance(whole.transcript) for whole in results.transcripts]
    if len({utterance.channel for utterance in utterances}) == 1 and not results.channel_labels:
        utterances = [msgspec.structs.replace(utterance, channel=None) for utterance in utterances]
    return Transcript("Amazon Transcribe", utterances)


def _parse_batch_words(results: _BatchResults) -> list[Utterance]:
    # Older output has the labels only under `speaker_labels`, matched to `items` by start time.
    labels_by_time = {
        item.start_time: item.speaker_label or segment.speaker_label
        for segment in (results.speaker_labels.segments if results.speaker_labels else ())
        for item in segment.items
    }
    channels: Sequence[_Channel] = results.channel_labels.channels if results.channel_labels else ()
    items: list[tuple[_BatchItem, str | None]]
    items = [(item, channel.channel_label) for channel in channels for item in channel.items]
    words: list[Utterance] = []
    for item, channel_label in items or [(item, item.channel_label) for item in results.items]:
        if item.alternatives:
            item.channel_label = channel_label
            item.speaker_label = item.speaker_label or labels_by_time.get(item.start_time)
            _append_word(words, _build_utterance(item.alternatives[0].content, item), item.type)
    return words


def _build_utterance(text: str, span: _Span) -> Utterance:
    channel = _parse_channel_id(span.channel_label)
    return Utterance(text, span.start_time, span.end_time, channel, span.speaker_label)


def _append_word(words: list[Utterance], word: Utterance, item_type: str) -> None:
    """Attach punctuation to the previous word, and skip other item types, such as `speaker-change`."""
    if item_type == "pronunciation":
        words.append(word)
    elif item_type == "punctuation" and words:
        words[-1] = msgspec.structs.replace(words[-1], text=words[-1].text + word.text)


def _parse_channel_id(channel_id: str | None) -> int | None:
    return None if channel_id is None else int(channel_id.removeprefix("ch_"))
