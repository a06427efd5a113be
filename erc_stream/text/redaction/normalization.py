"""The form of a turn that the detectors read: folded, with number words as figures."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from erc_stream.text.redaction.folding import fold_text
from erc_stream.text.redaction.lexicon import guess_language
from erc_stream.text.redaction.number_words import convert_number_words

# A possessive "'s" belongs to no token, so that "Jane's" holds the name "jane".
TOKEN = re.compile(r"\d+|(?!(?<=\w')s\b)[^\W\d_]+(?:'(?!s\b)[^\W\d_]+)?")


@dataclass(frozen=True, slots=True)
class NormalizedText:
    """`text`, with the span of the original that each of its characters stands for."""

    text: str
    language: str
    original_starts: Sequence[int]
    original_ends: Sequence[int]

    def map_span(self, start: int, end: int) -> tuple[int, int]:
        """Return the span of the original for the non-empty `text[start:end]`."""
        return self.original_starts[start], self.original_ends[end - 1]


def normalize_text(original: str, previous_language: str) -> NormalizedText:
    """Fold `original` and write its number words as figures: "Forty-one Élan" becomes "41 elan"."""
    folded = fold_text(original)
    language = guess_language(TOKEN.findall(folded), previous_language)
    parts: list[str] = []
    starts: list[int] = []
    ends: list[int] = []
    position = 0
    for start, end, figures in [*convert_number_words(folded, language), (len(folded), len(folded), "")]:
        parts += [folded[position:start], figures]
        starts += [*range(position, start), *[start] * len(figures)]
        ends += [*range(position + 1, start + 1), *[end] * len(figures)]
        position = end
    return NormalizedText("".join(parts), language, starts, ends)
