"""Group a turn's figures into spans, and count the digits that no context explains."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from erc_stream.text.redaction import quantities
from erc_stream.text.redaction.coverage import Coverage
from erc_stream.text.redaction.turn import Token, Turn

_NEW_AMOUNT = re.compile(r"\s[$£€¥₹]")
_CLAUSE_BREAK = re.compile(r"[,.;!?] ")


@dataclass(frozen=True, slots=True)
class DigitSpan:
    """Figures with only punctuation and hesitations between them, at `Turn.text[start:end]`."""

    start: int
    end: int
    digit_count: int
    unexplained_digit_count: int
    """The digits that are not part of an amount, duration, date or time."""
    is_measure: bool
    """Whether all of the digits have a currency or a unit."""


def find_digit_spans(turn: Turn, figures: Sequence[Token]) -> list[DigitSpan]:
    """Return the spans that the tokens `figures` of `turn` form, in order."""
    if not figures:
        return []
    measures, temporal = quantities.find_measures(turn.text), quantities.find_dates_and_times(turn.text)
    spans = []
    for group in _group_figures(turn, figures, measures):
        start, end = group[0].start, group[-1].end
        unexplained = [
            token for token in group if token.start not in measures and token.start not in temporal
        ]
        if quantities.is_price_or_clock(turn.text[start:end]):
            unexplained = []
        is_measure = all(token.start in measures for token in group)
        spans.append(DigitSpan(start, end, _count_digits(group), _count_digits(unexplained), is_measure))
    return spans


def _group_figures(turn: Turn, figures: Sequence[Token], measures: Coverage) -> Iterator[list[Token]]:
    group = [figures[0]]
    for token in figures[1:]:
        gap_start = group[-1].end
        gap = turn.text[gap_start : token.start]
        if (
            turn.count_words(gap_start, token.start)
            or any(map(str.isdigit, gap))
            or _NEW_AMOUNT.search(gap)
            or (token.start in measures and _CLAUSE_BREAK.search(gap))
        ):
            yield group
            group = []
        group.append(token)
    yield group


def _count_digits(tokens: Sequence[Token]) -> int:
    return sum(len(token.text) for token in tokens)
