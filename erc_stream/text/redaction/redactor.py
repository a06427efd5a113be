"""Redact one turn: run the detectors, then replace what they found."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from erc_stream.records.fields import Role
from erc_stream.text.redaction.addresses import find_addresses
from erc_stream.text.redaction.birth_dates import find_birth_dates
from erc_stream.text.redaction.codes import find_codes, find_ibans
from erc_stream.text.redaction.config import ALL_KINDS, RedactionConfig
from erc_stream.text.redaction.emails import find_emails
from erc_stream.text.redaction.names import NameHashSet, find_names
from erc_stream.text.redaction.numbers import WINDOW_SECONDS, find_numbers
from erc_stream.text.redaction.passwords import find_passwords
from erc_stream.text.redaction.questions import update_expected_topics
from erc_stream.text.redaction.spelling import find_spelled_words
from erc_stream.text.redaction.state import RedactionState
from erc_stream.text.redaction.turn import Span, Turn

MASK = "[redacted]"
CUSTOM_KIND = "custom"

_WORDS_PER_SECOND = 2.5


@dataclass(frozen=True, slots=True)
class RedactedText:
    """A turn's text with its masks, and the kinds that were masked."""

    text: str
    kinds: tuple[str, ...] = ()
    spans: tuple[tuple[int, int], ...] = ()
    """The start and end index of each masked part, in the NFC form of the input."""


def redact_turn(
    text: str,
    state: RedactionState,
    config: RedactionConfig,
    *,
    conversation: str,
    speaker: str,
    role: Role,
    start: float,
    end: float,
) -> RedactedText:
    """Mask the personal data in one turn. The result depends only on the arguments.

    Args:
        text: What was said or typed.
        state: The conversation's state, which is updated. Pass every speaker's turns through it, in order.
        config: What to mask.
        conversation: The conversation's id, which salts the hashes of remembered names.
        speaker: The speaker's label. One that is a personal name is masked where it is said.
        role: The speaker's role. An agent is not taken to answer an agent's question.
        start: The turn's start, in seconds.
        end: The turn's end, in seconds. If it equals `start`, the duration is estimated from the words.
    """
    composed = unicodedata.normalize("NFC", text)
    start, end = _advance_clock(composed, state, start, end)
    is_agent = role == "agent"
    expected_topics = [topic for topic, _ in state.expected_topics]
    turn = Turn(composed, config, state.language, expected_topics, not (is_agent and state.asked_by_agent))
    known_names = NameHashSet(state.name_hashes, conversation)
    known_names.add_speaker(speaker)

    # A detector skips what an earlier one has claimed, so the more specific ones come first.
    find_emails(turn)
    find_ibans(turn)
    find_passwords(turn, known_names)
    find_birth_dates(turn)
    find_addresses(turn)
    find_codes(turn)
    find_numbers(turn, state, start, end)
    find_spelled_words(turn, known_names)
    find_names(turn, known_names)
    update_expected_topics(turn, state, is_agent, start <= state.card_mentioned_until)
    state.language = turn.language

    spans = [*turn.spans, *(Span(*span, CUSTOM_KIND) for span in config.user_patterns.find_spans(composed))]
    return _apply_masks(composed, spans) if spans else RedactedText(text)


def mark_words_missed(state: RedactionState, start: float) -> None:
    """Record that words before the turn at `start` seconds were lost. They may have begun a card number."""
    state.mask_until = max(state.clock, start) + WINDOW_SECONDS


def _advance_clock(text: str, state: RedactionState, start: float, end: float) -> tuple[float, float]:
    """Return the turn's start and end. If the given times do not advance, estimate them from the words."""
    given_end = end
    if start == end:
        if start == state.last_end_time:
            start = state.clock
        end = start + len(text.split()) / _WORDS_PER_SECOND
    if start - state.clock > WINDOW_SECONDS:
        state.pending_digit_count = 0
    state.last_end_time, state.clock = given_end, end
    return start, end


def _apply_masks(text: str, spans: Sequence[Span]) -> RedactedText:
    """Replace `spans`, with one mask for those that overlap or have only spaces between them."""
    merged: list[tuple[int, int]] = []
    for start, end, _ in sorted(spans):
        if merged and not text[merged[-1][1] : start].strip(" "):
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    kept_starts = [0, *(end for _, end in merged)]
    kept_ends = [*(start for start, _ in merged), len(text)]
    found_kinds = {span.kind for span in spans}
    return RedactedText(
        MASK.join(text[start:end] for start, end in zip(kept_starts, kept_ends, strict=True)),
        tuple(kind for kind in (*ALL_KINDS, CUSTOM_KIND) if kind in found_kinds),
        tuple(merged),
    )
