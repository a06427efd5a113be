"""Numeric identifiers: cards, bank accounts, government ids, PINs, phone numbers and references.

A turn is published before the next one arrives, so checksums are unusable and ambiguous digits are masked.
"""

import re
from collections.abc import Sequence

from erc_stream.text.redaction.digit_spans import DigitSpan, find_digit_spans
from erc_stream.text.redaction.quantities import has_unit_word, is_single_number
from erc_stream.text.redaction.state import RedactionState
from erc_stream.text.redaction.topics import Cue
from erc_stream.text.redaction.turn import Turn

WINDOW_SECONDS = 30.0

# The kinds that a number may be, by its topic. The first enabled one is reported.
TOPIC_KINDS = {
    "card_detail": ("card",),
    "expiry": ("card",),
    "bank": ("bank",),
    "government_id": ("government_id",),
    "pin": ("secret", "card"),
    "password": ("secret",),
    "phone": ("phone",),
    "postal_code": ("address",),
    "address": ("address",),
    "birth_date": ("birth_date",),
    "reference": ("reference",),
    "username": ("reference",),
    "unknown": ("reference", "card"),
}
_CARD_TOPICS = ("card_detail", "expiry")
_SHAPES = {
    "government_id": re.compile(r"\d{3}-\d\d-\d{4}|\d{3}\.\d{3}\.\d{3}-\d\d"),
    "phone": re.compile(
        r"\+.{7,40}|(?:1[ .-]?)?\(?\d{3}(?:\) ?|[ .-])\d{3}[ .-]\d{4}|0\d(?:[ .]\d\d){4}|\(\d\d\).{9,11}"
    ),
    "postal_code": re.compile(r"\d{5}-\d{3,4}"),
}
# Capitals that are part of an identifier, as in "QQ 12 34 56 C".
_LETTER_PREFIX = re.compile(r"(?<![\w'])(?!(?:I|ID|IS|OK|NO|MY|TO|SO|A|E|O|Y) )[A-Z]{1,2}[ -]?\Z")
_LETTER_SUFFIX = re.compile(r"(?:[ -]?[A-Z](?![\w'])(?! [a-z]))+")


# Within a sentence and without a cue, these are quantities: "1,500", "2000000", "10-15".
_ROUND_NUMBER_OR_RANGE = re.compile(r"[1-9][\d,.]{0,4}00|[1-9][\d,.]{0,7}000|1\d-[1-3]\d|[1-5]0-[2-9]0")

_MIN_CARD_DIGITS = 13
_MAX_CARD_DIGITS = 19
_MIN_IDENTIFIER_DIGITS = 4
_MIN_CUED_DIGITS = 3
_MIN_SCATTERED_DIGITS = 8
_MAX_AMOUNT_DIGITS = 7
# "Okay, go on" or "and then" between two groups of digits does not end a dictation.
_MAX_ASIDE_WORDS = 3
_MAX_CUE_DISTANCE_WORDS = 8
_MIN_SENTENCE_WORDS = 6


def find_numbers(turn: Turn, state: RedactionState, start_time: float, end_time: float) -> None:
    """Add the numeric identifiers of `turn` as findings, and update the card windows in `state`.

    `start_time` and `end_time` are the turn's, in seconds.
    """
    if turn.topics & {"card", "card_detail"}:
        state.card_mentioned_until = max(state.card_mentioned_until, end_time + WINDOW_SECONDS)
    is_dictation = start_time <= state.mask_until
    # During a dictation, a finding of a disabled kind must not hide a card's digits.
    is_taken = turn.is_masked if is_dictation else turn.is_claimed
    figures = [token for token in turn.tokens if token.is_number and not is_taken(token.start, token.end)]
    spans = [span for span in find_digit_spans(turn, figures) if not turn.is_allowed(span.start, span.end)]
    classifier = _Classifier(turn, spans, start_time <= state.card_mentioned_until, state.pending_digit_count)
    topics = classifier.classify_spans()

    has_card_digits = any(topic in _CARD_TOPICS for topic in topics)
    if has_card_digits or (is_dictation and any(span.unexplained_digit_count for span in spans)):
        state.mask_until = max(state.mask_until, end_time + WINDOW_SECONDS)
    # In a dictation, a recogniser may write card digits as a price. A sentence or a unit shows a real one.
    is_sentence = classifier.word_count >= _MIN_SENTENCE_WORDS
    for span, topic in zip(spans, topics, strict=True):
        if topic:
            _add_finding(turn, span, topic, classifier.is_bare or is_dictation)
        elif (is_dictation or has_card_digits) and not (
            span.is_measure and (is_sentence or has_unit_word(turn.text, span.end))
        ):
            turn.add_finding(span.start, span.end, "card_detail", "card")
    state.pending_digit_count = 0 if is_dictation or any(topics) else classifier.count_pending_digits()


def get_topic(turn: Turn, cue: Cue, card_mentioned: bool) -> str:
    """Return the topic of `cue`, with the meaning that `digits` and `expires` have in this turn."""
    if cue.topic == "expires" and card_mentioned:
        return "expiry"
    if cue.topic == "digits":
        return next((topic for topic in (*TOPIC_KINDS, "record") if topic in turn.topics), "card_detail")
    return cue.topic


def _add_finding(turn: Turn, span: DigitSpan, topic: str, may_be_card_group: bool) -> None:
    kinds = TOPIC_KINDS.get(topic, ("reference",))
    is_group = may_be_card_group and span.digit_count in (4, 8, 12)
    if is_group or span.digit_count >= _MIN_CARD_DIGITS:
        kinds = (*kinds, "card")
    start, end = _include_phone_prefix(turn, span), span.end
    if topic not in _CARD_TOPICS:
        before = turn.get_original(max(start - 4, 0), start) if start else ""
        after = turn.get_original(end, min(end + 8, len(turn.text))) if end < len(turn.text) else ""
        start -= len(prefix[0]) if (prefix := _LETTER_PREFIX.search(before)) else 0
        end += len(suffix[0]) if (suffix := _LETTER_SUFFIX.match(after)) else 0
    turn.add_finding(max(start, 0), min(end, len(turn.text)), topic, *kinds)


def _include_phone_prefix(turn: Turn, span: DigitSpan) -> int:
    """Return the span's start, moved back over a `+` or a `(` that closes within it."""
    previous = turn.text[span.start - 1 : span.start] if span.start else ""
    return span.start - (previous == "+" or (previous == "(" and ")" in turn.text[span.start : span.end]))


class _Classifier:
    """Decides the topic of each digit span: `None` if it stays readable, `unknown` if nothing names it."""

    def __init__(
        self, turn: Turn, spans: Sequence[DigitSpan], card_mentioned: bool, pending_digit_count: int
    ) -> None:
        self._turn, self._spans = turn, spans
        self._card_mentioned, self._pending_digit_count = card_mentioned, pending_digit_count
        self.word_count = turn.count_words(0, len(turn.text))
        self.is_bare = self.word_count <= _MAX_ASIDE_WORDS
        """Whether the turn holds little but its digits."""

    def classify_spans(self) -> list[str | None]:
        topics = [self._classify_span(span) for span in self._spans]
        for chain in self._find_chains():
            topic = next(filter(None, (topics[index] for index in chain)), None)
            digit_count = sum(self._spans[index].unexplained_digit_count for index in chain)
            if self.is_bare and self._pending_digit_count:
                is_suspect = digit_count + self._pending_digit_count >= _MIN_IDENTIFIER_DIGITS
            else:
                is_suspect = digit_count >= _MIN_SCATTERED_DIGITS
            for index in chain:
                if not topics[index] and (topic or is_suspect):
                    topics[index] = topic or "card_detail"
        return topics

    def count_pending_digits(self) -> int:
        """Count the readable digits that the next turn may continue."""
        spans = [span for span in self._spans if not self._is_quantity(span)]
        if self.is_bare:
            return self._pending_digit_count + sum(span.unexplained_digit_count for span in spans)
        ends_with_digits = spans and not self._turn.count_words(spans[-1].end, len(self._turn.text))
        return spans[-1].unexplained_digit_count if ends_with_digits else 0

    def _find_chains(self) -> list[list[int]]:
        """Return the indices of unexplained spans that are a few words apart: "41 and then 11"."""
        chains: list[list[int]] = []
        for index, span in enumerate(self._spans):
            if not span.unexplained_digit_count or self._is_quantity(span):
                continue
            previous_end = self._spans[chains[-1][-1]].end if chains else None
            if previous_end is None or self._turn.count_words(previous_end, span.start) > _MAX_ASIDE_WORDS:
                chains.append([])
            chains[-1].append(index)
        return chains

    def _classify_span(self, span: DigitSpan) -> str | None:
        cued_topic, is_direct = self._find_cue(span)
        shape = self._match_shape(span)
        unexplained_count = span.unexplained_digit_count
        if span.digit_count >= _MIN_CARD_DIGITS and (
            unexplained_count or span.digit_count > _MAX_CARD_DIGITS
        ):
            is_named = is_direct and cued_topic in (*TOPIC_KINDS, "record")
            return cued_topic if is_named else shape or "card_detail"
        if cued_topic in TOPIC_KINDS and self._is_value(span, cued_topic, is_direct):
            return cued_topic if is_direct else shape or cued_topic
        if shape or self._is_quantity(span, ignore_question=self._card_mentioned):
            return shape
        expected_topic = self._get_expected_topic(span)
        if expected_topic and self._is_value(span, expected_topic, self.is_bare):
            return expected_topic
        if cued_topic == "record" and unexplained_count >= _MIN_IDENTIFIER_DIGITS:
            return cued_topic
        figures = self._turn.text[span.start : span.end]
        if (
            _ROUND_NUMBER_OR_RANGE.fullmatch(figures)
            and not self.is_bare
            and not (cued_topic == "card" and is_direct)
        ):
            return None
        if self._card_mentioned and unexplained_count >= (1 if self.is_bare else _MIN_CUED_DIGITS):
            return "card_detail"
        if unexplained_count < _MIN_IDENTIFIER_DIGITS:
            return None
        is_card_group = span.digit_count == 4 or (span.digit_count in (8, 12) and not figures.isdigit())
        return "card_detail" if is_card_group else "unknown"

    def _is_value(self, span: DigitSpan, topic: str, is_direct: bool) -> bool:
        """Return whether `span` is the value of `topic`. A direct value may look like a date or a time."""
        if topic in _CARD_TOPICS:
            if span.is_measure:
                return self.is_bare and topic == "card_detail" and span.digit_count >= _MIN_CUED_DIGITS
            return (
                is_direct
                or topic == "expiry"
                or (span.unexplained_digit_count > 0 and not self._is_count(span))
            )
        if span.is_measure:
            return False
        is_direct = is_direct and topic not in ("address", "birth_date")
        return (span.digit_count if is_direct else span.unexplained_digit_count) >= _MIN_CUED_DIGITS or (
            is_direct and self.is_bare and span.unexplained_digit_count > 0
        )

    def _find_cue(self, span: DigitSpan) -> tuple[str | None, bool]:
        """Return the topic of the cue for `span`, and whether only a copula separates the two."""
        turn = self._turn
        before, after = turn.get_cue_before(span.start), turn.get_cue_after(span.end)
        if before and span.start < before.end:
            return "label", True
        if before and turn.skip_link(before.end) >= _include_phone_prefix(turn, span):
            return get_topic(turn, before, self._card_mentioned), True
        # "737 is the security code"
        if after and after.topic in TOPIC_KINDS and after.start - span.end < 20:
            link_end = turn.skip_link(span.end)
            if turn.count_words(span.end, link_end) and turn.count_words(link_end, after.start) <= 1:
                return after.topic, False
        if (
            before
            and turn.get_token_index(span.start) - turn.get_token_index(before.end) <= _MAX_CUE_DISTANCE_WORDS
        ):
            return get_topic(turn, before, self._card_mentioned), False
        return None, False

    def _match_shape(self, span: DigitSpan) -> str | None:
        figures = self._turn.text[_include_phone_prefix(self._turn, span) : span.end]
        return next((topic for topic, shape in _SHAPES.items() if shape.fullmatch(figures)), None)

    def _get_expected_topic(self, span: DigitSpan) -> str | None:
        topics = [topic for topic in self._turn.expected_topics if topic in TOPIC_KINDS]
        by_length = {5: "postal_code", 10: "phone"}.get(span.digit_count)
        return by_length if by_length in topics else next(iter(topics), None)

    def _is_count(self, span: DigitSpan) -> bool:
        """Return whether `span` is a small number before a noun: "2 shirts"."""
        index = self._turn.get_token_index(span.end)
        if (
            span.digit_count > 2
            or index == len(self._turn.tokens)
            or self._turn.get_gap(index) not in (" ", "-")
        ):
            return False
        return not self._turn.tokens[index].is_function_word

    def _is_quantity(self, span: DigitSpan, ignore_question: bool = False) -> bool:
        """Return whether the words around `span` make it an amount, a count or a label."""
        topic, is_direct = self._find_cue(span)
        if topic == "label" and (is_direct or span.digit_count <= _MIN_IDENTIFIER_DIGITS):
            return True
        if span.digit_count > _MAX_AMOUNT_DIGITS or not is_single_number(
            self._turn.text[span.start : span.end]
        ):
            return False
        is_asked = "amount" in self._turn.expected_topics[:1] and not ignore_question
        return topic == "amount" or self._is_count(span) or (topic is None and is_asked)
