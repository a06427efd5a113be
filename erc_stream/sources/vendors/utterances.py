"""The vendor-neutral output of every parser, and the grouping of words into utterances."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import groupby
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from erc_stream.records.decoding import translate_decode_errors
from erc_stream.records.fields import MAX_TEXT_LENGTH, Role

UTTERANCE_GAP_SECONDS = 1.0
MAX_UTTERANCE_SECONDS = 30.0
_SENTENCE_TERMINATORS = (".", "?", "!", "…")

Offset = Annotated[float, Meta(ge=0, le=1e9)]
"""A time since the start of the audio, in the vendor's unit."""
ResultText = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
ResultId = Annotated[str, Meta(min_length=1, max_length=200)]
SpeakerLabel = Annotated[str, Meta(max_length=100)]


class Utterance(Struct, frozen=True):
    """Consecutive words of one speaker. A single word is an `Utterance` too.

    Attributes:
        start: Seconds since the start of the audio; None if the vendor gives no times.
        end: Likewise.
        channel: Index from 0, if the vendor transcribed this channel separately.
        speaker_label: The vendor's diarization label or participant name.
        role: Set only if the vendor states it.
    """

    text: str
    start: float | None = None
    end: float | None = None
    channel: int | None = None
    speaker_label: str | None = None
    role: Role | None = None

    @property
    def speaker(self) -> str | None:
        """The speaker's name. None means mixed audio with no labels: the text may be anyone's."""
        if self.channel is not None:
            return f"channel-{self.channel + 1}"
        return self.speaker_label and format_speaker_label(self.speaker_label)


class Transcript(Struct, frozen=True):
    """A whole recording or chat. `vendor` is a display name, for messages."""

    vendor: str
    utterances: list[Utterance]
    conversation_id: str | None = None
    started_at: datetime | None = None


class StreamingResult(Struct, frozen=True):
    """One version of a live result, with an utterance per speaker. A later one with its `id` replaces it."""

    id: str
    utterances: list[Utterance]
    is_partial: bool


def convert_document[T](document: object, target_type: type[T], description: str) -> T:
    """Validate decoded JSON as `target_type`, allowing numbers as strings. Errors name `description`."""
    with translate_decode_errors(description):
        return msgspec.convert(document, target_type, strict=False)


def format_speaker_label(label: str) -> str:
    """Return the label unchanged, but a bare number as `speaker-0`."""
    return f"speaker-{label}" if label.isdecimal() else label


def join_words(words: Sequence[Utterance]) -> Utterance:
    """Concatenate a non-empty sequence. The speaker is that of the first word."""
    text = " ".join(word.text.strip() for word in words)
    return msgspec.structs.replace(words[0], text=text, end=words[-1].end)


def split_by_speaker(whole: Utterance, words: Sequence[Utterance]) -> list[Utterance]:
    """Split `whole` where the label of its `words` changes. With one label, its own text is kept."""
    groups = [list(group) for _, group in groupby(words, lambda word: word.speaker_label)]
    if len(groups) > 1:
        return [join_words(group) for group in groups]
    return [msgspec.structs.replace(whole, speaker_label=words[0].speaker_label) if words else whole]


def group_words(words: Iterable[Utterance]) -> list[Utterance]:
    """Group timed words into utterances, within each channel."""
    groups: list[list[Utterance]] = []
    open_groups: dict[int | None, list[Utterance]] = {}
    for word in words:
        group = open_groups.get(word.channel)
        if group is None or _is_boundary(group, word):
            group = open_groups[word.channel] = []
            groups.append(group)
        group.append(word)
    return [join_words(group) for group in groups]


def _is_boundary(group: list[Utterance], word: Utterance) -> bool:
    previous, start = group[-1], word.start or 0.0
    if word.speaker != previous.speaker or start - (previous.end or 0.0) >= UTTERANCE_GAP_SECONDS:
        return True
    duration = start - (group[0].start or 0.0)
    if previous.text.endswith(_SENTENCE_TERMINATORS):
        # In mixed audio with no labels, the speaker may change after any sentence.
        return word.speaker is None or duration >= MAX_UTTERANCE_SECONDS
    return duration >= 2 * MAX_UTTERANCE_SECONDS
