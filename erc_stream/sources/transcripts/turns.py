"""Recognising speaker labels, and joining spans of speech into turns."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from erc_stream.sources.roles import find_role

_MAX_GAP_SECONDS = 2.0
_MAX_TURN_SECONDS = 30.0
_MAX_TURN_LENGTH = 1_000
_NAME_PARTICLES = {"al", "bin", "da", "de", "del", "der", "di", "la", "le", "van", "von"}


@dataclass
class SpeechSpan:
    """Words of one speaker, with times in seconds."""

    speaker: str | None
    text: str
    start: float
    end: float


def is_speaker_name(label: str, label_counts: Counter[str]) -> bool:
    """Return whether `label` is a speaker ("Speaker 2", "agent") and not a phrase ("The thing is").

    `label_counts` has the number of occurrences of each label in the file.
    """
    words = label.split()
    if len(words) <= 2 and find_role(label):
        return True
    is_capitalized = all(not word[0].islower() or word in _NAME_PARTICLES for word in words[1:])
    if label[0].islower():
        return len(words) <= 3 and label_counts[label] >= (1 if is_capitalized else 2)
    return len(words) <= 6 and is_capitalized


def join_turns(spans: Iterator[SpeechSpan]) -> Iterator[SpeechSpan]:
    """Join neighbouring `spans` of one speaker. Cues are cut to fit a screen, not at the ends of turns."""
    turn = next(spans, None)
    if turn is None:
        return
    for span in spans:
        if _continues_turn(turn, span):
            turn.text, turn.end = f"{turn.text} {span.text}", max(turn.end, span.end)
        else:
            yield turn
            turn = span
    yield turn


def _continues_turn(turn: SpeechSpan, span: SpeechSpan) -> bool:
    return (
        span.speaker == turn.speaker
        # With no labels, the next sentence may be somebody else's.
        and (turn.speaker is not None or not turn.text.endswith((".", "!", "?")))
        and span.start - turn.end <= _MAX_GAP_SECONDS
        and span.end - turn.start <= _MAX_TURN_SECONDS
        and len(turn.text) + len(span.text) < _MAX_TURN_LENGTH
    )
