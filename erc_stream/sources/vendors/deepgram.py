"""Deepgram: live results, Flux turns and prerecorded responses."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from erc_stream.sources.vendors.utterances import (
    Offset,
    ResultText,
    StreamingResult,
    Transcript,
    Utterance,
    convert_document,
    group_words,
    split_by_speaker,
)

_Index = Annotated[int, Meta(ge=0, le=1_000_000)]


class LiveResult(Struct, frozen=True):
    """A `Results` message. Final results are joined into a turn until one has `ends_turn`.

    Attributes:
        channel: None if Deepgram mixed the channels, or there is only one.
        start: Where the result's audio window starts, in seconds. It identifies the result.
    """

    channel: int | None
    start: float
    utterances: list[Utterance]
    is_final: bool
    ends_turn: bool


class UtteranceEnd(Struct, frozen=True):
    """An `UtteranceEnd` message. `last_word_end` is negative if the turn was already final."""

    channel: int | None
    last_word_end: float


class _Message(Struct):
    type: str


class _Word(Struct):
    start: Offset
    end: Offset
    word: ResultText = ""
    punctuated_word: ResultText | None = None
    speaker: _Index | None = None


class _Alternative(Struct):
    transcript: str = ""
    words: list[_Word] = []


class _LiveAlternative(_Alternative):
    transcript: ResultText = ""


class _LiveChannel(Struct):
    alternatives: list[_LiveAlternative] = []


class _Results(Struct):
    start: Offset
    duration: Offset
    channel: _LiveChannel
    channel_index: list[int] = []
    is_final: bool = False
    speech_final: bool = False
    from_finalize: bool = False


class _UtteranceEnd(Struct):
    channel: list[int] = []
    last_word_end: float = -1


class _FluxWord(Struct):
    start: Offset | None = None
    end: Offset | None = None


class _TurnInfo(Struct):
    event: str
    turn_index: _Index
    audio_window_start: Offset
    audio_window_end: Offset
    request_id: Annotated[str, Meta(max_length=100)] = ""
    transcript: ResultText = ""
    words: list[_FluxWord] = []


class _Channel(Struct):
    alternatives: list[_Alternative] = []


class _SavedUtterance(Struct):
    start: Offset
    end: Offset
    transcript: str = ""
    channel: _Index = 0
    speaker: _Index | None = None


class _SavedResults(Struct):
    channels: list[_Channel] = []
    utterances: list[_SavedUtterance] | None = None


class _Response(Struct):
    results: _SavedResults


def parse_live_message(document: object) -> LiveResult | UtteranceEnd | StreamingResult | None:
    """Parse one decoded WebSocket message. Flux gives a `StreamingResult`; types with no speech give None."""
    description = "Deepgram message"
    match convert_document(document, _Message, description).type:
        case "Results":
            return _parse_results(convert_document(document, _Results, description))
        case "UtteranceEnd":
            message = convert_document(document, _UtteranceEnd, description)
            return UtteranceEnd(_get_channel(message.channel), message.last_word_end)
        case "TurnInfo":
            return _parse_turn_info(convert_document(document, _TurnInfo, description))
    return None


def parse_transcript(document: dict[str, Any]) -> Transcript | None:
    """Parse a prerecorded response, or return None if `document` has another shape."""
    if not (
        isinstance(document.get("results"), dict) and {"channels", "utterances"} & document["results"].keys()
    ):
        return None
    results = convert_document(document, _Response, "Deepgram transcript").results
    saved = results.utterances or []
    is_multichannel = len(results.channels) > 1 or any(item.channel for item in saved)
    utterances = [
        Utterance(
            item.transcript, item.start, item.end, item.channel if is_multichannel else None, _get_label(item)
        )
        for item in saved
    ]
    for index, entry in enumerate(() if saved else results.channels):
        best, channel = next(iter(entry.alternatives), _Alternative()), index if is_multichannel else None
        utterances += group_words(_parse_words(best, channel)) or [
            Utterance(best.transcript, channel=channel)
        ]
    return Transcript("Deepgram", utterances)


def _parse_results(results: _Results) -> LiveResult:
    best, channel = (
        next(iter(results.channel.alternatives), _Alternative()),
        _get_channel(results.channel_index),
    )
    start, end = results.start, results.start + results.duration
    if best.words:  # the audio window includes the silence around the words
        start, end = best.words[0].start, best.words[-1].end
    whole = Utterance(best.transcript.strip(), start, end, channel)
    utterances = split_by_speaker(whole, _parse_words(best, channel)) if whole.text else []
    ends_turn = results.speech_final or results.from_finalize
    return LiveResult(channel, results.start, utterances, results.is_final, ends_turn)


def _parse_turn_info(turn: _TurnInfo) -> StreamingResult:
    """Only `EndOfTurn` is final: after `EagerEndOfTurn` the speaker may continue."""
    start, end = turn.audio_window_start, turn.audio_window_end
    if turn.words:
        start, end = turn.words[0].start or start, turn.words[-1].end or end
    utterances = [Utterance(turn.transcript, start, end)]
    return StreamingResult(f"{turn.request_id}:{turn.turn_index}", utterances, turn.event != "EndOfTurn")


def _parse_words(alternative: _Alternative, channel: int | None) -> list[Utterance]:
    return [
        Utterance(word.punctuated_word or word.word, word.start, word.end, channel, _get_label(word))
        for word in alternative.words
    ]


def _get_label(item: _Word | _SavedUtterance) -> str | None:
    return None if item.speaker is None else str(item.speaker)


def _get_channel(index_and_count: list[int]) -> int | None:
    """Without `multichannel=true` the pair is `[0, 1]`, however many channels the audio has."""
    return None if index_and_count in ([], [0], [0, 1]) else index_and_count[0]
