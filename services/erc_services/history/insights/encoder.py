"""A static sentence encoder: the weighted mean of word vectors. `data/README.md` describes the table.

It needs only numpy and takes microseconds a sentence, so the `edge` install runs it on every request.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import batched, chain

import numpy as np
from numpy.typing import NDArray

from erc_services.history.insights.words import DATA_DIRECTORY, WORD_PATTERN, is_content_word, normalize_word

type Vectors = NDArray[np.float32]
type Indices = NDArray[np.intp]

TABLE_FILE_NAME = "word_vectors.npz"
DIMENSION_COUNT = 256
CODE_BIT_SHIFTS = np.array([0, 2, 4, 6], np.uint8)
"""A byte of a code holds four dimensions, each as a level from 0 to 3."""

_VALUES_BY_BYTE = ((np.arange(256)[:, None] >> CODE_BIT_SHIFTS & 3) - 1.5).astype(np.float32)
_MIN_PREFIX_LENGTH = 4
_MAX_PREFIX_LENGTH = 24
_UNKNOWN_WORD_WEIGHT = 1.5
_TEXT_BATCH_SIZE = 1_024


@dataclass(frozen=True)
class WordTable:
    """`rows` maps a normalized word to its row of `codes` and `weights`. `mean` is that of sentences."""

    rows: dict[str, int]
    codes: NDArray[np.uint8]
    weights: Vectors
    mean: Vectors


@cache
def load_word_table() -> WordTable:
    """Return the table that ships with the package."""
    with (DATA_DIRECTORY / TABLE_FILE_NAME).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        words = arrays["words"].tobytes().decode().split()
        rows = {word: row for row, word in enumerate(words)}
        return WordTable(rows, arrays["codes"], arrays["weights"].astype(np.float32), arrays["mean"])


def normalize_vectors(vectors: Vectors) -> Vectors:
    """Return the rows of `vectors` with unit length. A zero row stays zero."""
    norms: Vectors = np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
    return vectors / norms


class SentenceEncoder:
    """Memoizes the words and texts that it has seen, so an instance must not outlive its request.

    Args:
        table: By default, `load_word_table()`.
    """

    def __init__(self, table: WordTable | None = None) -> None:
        self._table = table or load_word_table()
        self._term_ids_by_word: dict[str, tuple[int, ...]] = {}
        self._term_ids_by_text: dict[str, list[int]] = {}
        self._term_ids: dict[str, int] = {}
        self._term_codes: list[bytes] = []
        self._term_weights: list[float] = []

    def compute_content_weight(self, text: str) -> float:
        """Return the summed weight of the content words of `text`. A typical noun weighs about 2."""
        return sum(map(self._term_weights.__getitem__, self._find_terms(text)))

    def encode_texts(self, texts: Sequence[str]) -> Vectors:
        """Return a unit vector for each of `texts`, or a zero vector for one that has no content word."""
        term_sets = list(map(self._find_terms, texts))
        vectors = np.zeros((len(texts), DIMENSION_COUNT), np.float32)
        indices = [index for index, terms in enumerate(term_sets) if terms]
        for batch in batched(indices, _TEXT_BATCH_SIZE, strict=False):
            vectors[list(batch)] = self._encode_term_sets([term_sets[index] for index in batch])
        return vectors

    def _encode_term_sets(self, term_sets: Sequence[list[int]]) -> Vectors:
        terms, columns = np.unique(list(chain.from_iterable(term_sets)), return_inverse=True)
        codes = np.frombuffer(b"".join(self._term_codes[term] for term in terms.tolist()), np.uint8)
        term_vectors = normalize_vectors(_VALUES_BY_BYTE[codes].reshape(len(terms), DIMENSION_COUNT))
        term_vectors *= np.array([self._term_weights[term] for term in terms.tolist()], np.float32)[:, None]
        # [texts, most terms in a text], padded with the index of a zero row.
        lengths = np.array(list(map(len, term_sets)))
        padded_columns = np.full((len(lengths), lengths.max()), len(terms))
        padded_columns[np.arange(lengths.max()) < lengths[:, None]] = columns
        term_vectors = np.pad(term_vectors, ((0, 1), (0, 0)))
        sums = np.zeros((len(lengths), DIMENSION_COUNT), np.float32)
        for position_columns in padded_columns.T:
            sums += term_vectors[position_columns]
        return normalize_vectors(normalize_vectors(sums) - self._table.mean)

    def _find_terms(self, text: str) -> list[int]:
        """The terms are sorted, so that texts with the same terms get exactly the same vector."""
        if (known_terms := self._term_ids_by_text.get(text)) is not None:
            return known_terms
        terms: set[int] = set()
        for word in WORD_PATTERN.findall(text):
            if (word_terms := self._term_ids_by_word.get(word)) is None:
                word_terms = tuple(map(self._add_term, self._split_word(normalize_word(word))))
                self._term_ids_by_word[word] = word_terms
            terms.update(word_terms)
        return self._term_ids_by_text.setdefault(text, sorted(terms))

    def _split_word(self, word: str) -> list[str]:
        """Return the terms of `word`. An unknown compound or inflection is matched by its longest prefix."""
        rows = self._table.rows
        if not is_content_word(word):
            return []
        for length in range(min(len(word), _MAX_PREFIX_LENGTH), _MIN_PREFIX_LENGTH - 1, -1):
            prefix, suffix = word[:length], word[length:]
            if prefix in rows and len(suffix) < min(_MIN_PREFIX_LENGTH, length - 2):
                return [prefix]
            for head in suffix, suffix.removeprefix("s"):  # German joins with "s": Zahlung-s-ziel
                if prefix in rows and head in rows and len(head) >= _MIN_PREFIX_LENGTH:
                    return [prefix, head]
        return [word]

    def _add_term(self, term: str) -> int:
        """An unknown term, such as a product name, gets a pseudorandom code, which matches only itself."""
        if term not in self._term_ids:
            self._term_ids[term] = len(self._term_codes)
            if (row := self._table.rows.get(term)) is None:
                self._term_codes.append(hashlib.shake_128(term.encode()).digest(self._table.codes.shape[1]))
                self._term_weights.append(_UNKNOWN_WORD_WEIGHT)
            else:
                self._term_codes.append(self._table.codes[row].tobytes())
                self._term_weights.append(float(self._table.weights[row]))
        return self._term_ids[term]
