"""Finding a phrase in a turn's words, by a word-level edit distance that allows only plausible errors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from erc_stream.pipeline.analyse.alerts.word_similarity import get_substitution_cost, sound_alike
from erc_stream.text.redaction import MASK

_WORDS_PER_ERROR = 3
_MAX_MINOR_WORD_LENGTH = 2
_MAX_MASKED_WORD_COUNT = 3
_MIN_LONG_PHRASE_WORD_COUNT = 7
_UNRELATED_WORD_COST = 2
_ARTICLES = frozenset(
    {"a", "an", "the", "el", "la", "los", "las", "un", "una", "o", "os", "uma", "le", "les", "l", "une"}
    | {"der", "die", "das", "den", "dem", "ein", "eine", "einen", "einem"}
)
_OBJECT_PRONOUNS = frozenset({"me", "us", "it"})  # "call back" does not mean "call me back"
_NEGATIONS = frozenset(
    {"no", "not", "never", "nunca", "ni", "nao", "nicht", "nie", "kein", "keine", "ne", "n", "pas", "jamais"}
)


class WordRange(NamedTuple):
    """The indexes of a match's first word, and of the word after its last."""

    start: int
    end: int


class _Edit(NamedTuple):
    """One step of an alignment: how many words it consumes on each side, and its number of errors."""

    phrase_word_count: int
    text_word_count: int
    cost: int


@dataclass(frozen=True)
class PhraseMatcher:
    """Searches `words`. A phrase may have one error for every three of its words.

    Attributes:
        words: The text, from `split_words`.
        language: The language of the text, if it is known.
        is_lenient: Also lets a redaction mask stand for words, and a long phrase differ in any word but a
            negation. It suits a search in which a miss raises the alert.
    """

    words: Sequence[str]
    language: str | None = None
    is_lenient: bool = False

    def find_phrase(self, phrase: Sequence[str]) -> WordRange | None:
        """Return the match of `phrase`, from `split_words`, that ends first."""
        max_cost = len(phrase) // _WORDS_PER_ERROR
        starts = range(len(self.words)) if self.is_lenient else self._indexes_by_initial.get(phrase[0][0], ())
        # rows[i][j] is the (cost, start) of the best alignment of phrase[:i] that ends before words[j].
        rows: list[dict[int, tuple[int, int]]] = [{} for _ in range(len(phrase) + 1)]
        rows[0] = {start: (0, start) for start in starts}
        for phrase_index, row in enumerate(rows[:-1]):
            pending = sorted(row, reverse=True)
            while pending:
                text_index = pending.pop()
                cost, start = row[text_index]
                for edit in self._list_edits(phrase, phrase_index, text_index):
                    next_row, end = (
                        rows[phrase_index + edit.phrase_word_count],
                        text_index + edit.text_word_count,
                    )
                    if cost + edit.cost < next_row.get(end, (max_cost + 1,))[0]:
                        next_row[end] = cost + edit.cost, start
                        if next_row is row:
                            pending.append(end)
        return next((WordRange(start, end) for end, (_, start) in sorted(rows[-1].items())), None)

    @cached_property
    def _indexes_by_initial(self) -> dict[str, list[int]]:
        indexes: dict[str, list[int]] = {}
        for index, word in enumerate(self.words):
            indexes.setdefault(word[0], []).append(index)
        return indexes

    def _list_edits(self, phrase: Sequence[str], phrase_index: int, text_index: int) -> Iterator[_Edit]:
        expected = phrase[phrase_index]
        allows_any_word = self.is_lenient and len(phrase) >= _MIN_LONG_PHRASE_WORD_COUNT
        is_replaceable = allows_any_word and expected not in _NEGATIONS
        is_minor = 0 < phrase_index < len(phrase) - 1 and _is_minor_word(expected)
        if is_minor or is_replaceable:
            yield _Edit(1, 0, 1 if is_minor else _UNRELATED_WORD_COST)
        if text_index == len(self.words):
            return

        actual = self.words[text_index]
        if (cost := get_substitution_cost(expected, actual, self.language)) is not None:
            yield _Edit(1, 1, cost)
        if text_index + 1 < len(self.words) and _is_compound(expected, actual, self.words[text_index + 1]):
            yield _Edit(1, 2, 0)
        if phrase_index + 1 < len(phrase) and _is_compound(actual, expected, phrase[phrase_index + 1]):
            yield _Edit(2, 1, 0)
        if actual == MASK and self.is_lenient:
            max_count = min(_MAX_MASKED_WORD_COUNT, len(phrase) // 2, len(phrase) - phrase_index)
            yield from (_Edit(count, 1, 1) for count in range(1, max_count + 1))
        if phrase_index and actual == self.words[text_index - 1]:  # a stutter
            yield _Edit(0, 1, 0)
        if actual in _NEGATIONS:
            return

        if is_minor and ({expected, actual} <= _ARTICLES or sound_alike(expected, actual)):
            yield _Edit(1, 1, 1)
        elif is_replaceable:
            yield _Edit(1, 1, _UNRELATED_WORD_COST)
        if phrase_index and (actual in _ARTICLES or allows_any_word):
            yield _Edit(0, 1, 1)


def _is_compound(word: str, first: str, second: str) -> bool:
    """Whether `word` is `first` and `second` joined, perhaps with a doubled letter: "a count", "account"."""
    return word in (first + second, first + second[0] + second)


def _is_minor_word(word: str) -> bool:
    """Whether `word` is unstressed, so that a recogniser often drops or confuses it."""
    is_short = len(word) <= _MAX_MINOR_WORD_LENGTH and word.isalpha()
    return word in _ARTICLES or (is_short and word not in _NEGATIONS and word not in _OBJECT_PRONOUNS)
