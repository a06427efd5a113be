"""Find the user's allowed phrases in a turn."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from erc_stream.text.redaction.normalization import normalize_text

_PIECE = re.compile(r"\d+|[^\W\d_]+")


class AllowedPhrases:
    """Matches whole words, whatever their case, accents, spacing and punctuation."""

    def __init__(self, phrases: Iterable[str]) -> None:
        normalized = (normalize_text(unicodedata.normalize("NFC", phrase), "en").text for phrase in phrases)
        self._keys = {"".join(_PIECE.findall(text)) for text in normalized}
        self._prefixes = {key[:length] for key in self._keys for length in range(1, len(key) + 1)}

    def find_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the span of each allowed phrase in normalised `text`."""
        pieces = list(_PIECE.finditer(text)) if self._prefixes else []
        for first_index, first in enumerate(pieces):
            key = ""
            for index in range(first_index, len(pieces)):
                key += pieces[index][0]
                if key not in self._prefixes:
                    break
                if key in self._keys:
                    yield first.start(), pieces[index].end()
