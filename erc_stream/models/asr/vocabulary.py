"""A custom vocabulary: find the words of a transcription that may be a misrecognised term.

The recognizer then scores each candidate text on the audio, and `select_text` accepts or rejects it. So a
term replaces only words that sound like it, and an utterance without such words costs no decoding.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from jellyfish import metaphone
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist

from erc_stream.errors import InputError
from erc_stream.records.languages import SUPPORTED_LANGUAGES
from erc_stream.text.redaction.folding import fold_text
from erc_stream.text.redaction.lexicon import load_ranks

MAX_TERM_COUNT = 5_000
MAX_TERM_LENGTH = 100

_WORD = re.compile(r"[^\W_]+(?:['\u2019](?!s\b)[^\W_]+)?")
_SENTENCE_BOUNDARY = re.compile(r"[.?!]\s")
_MIN_TERM_CHARACTERS = 3
_MIN_SIMILARITY = 0.65
_MAX_CANDIDATE_COUNT = 6
# The log-probability that a term may lose against the words that it replaces, at `_MIN_SIMILARITY` and at 1.
_MAX_LOG_PROBABILITY_LOSSES = (5.0, 13.75)
_ORDINARY_WORD_LOSS_FACTOR = 0.5  # "Lyft" and "lift" sound the same, so only the context can justify the term


@dataclass(frozen=True)
class Candidate:
    """`term` may stand for the characters from `start` to `end`. `similarity` is from 0 to 1."""

    start: int
    end: int
    term: str
    similarity: float

    def apply_to(self, text: str) -> str:
        return text[: self.start] + self.term + text[self.end :]


class Vocabulary:
    """Product and company names, spelled as they are to be written.

    Raises:
        InputError: `terms` exceeds `MAX_TERM_COUNT` or `MAX_TERM_LENGTH`.
    """

    def __init__(self, terms: Iterable[str]) -> None:
        stripped = dict.fromkeys(" ".join(term.split()) for term in terms)
        self.terms = [
            term
            for term in stripped
            if len(_get_spelling(term)) >= _MIN_TERM_CHARACTERS and any(map(str.isalpha, term))
        ]
        if len(self.terms) > MAX_TERM_COUNT:
            raise InputError(f"the vocabulary has {len(self.terms)} terms; the limit is {MAX_TERM_COUNT}")
        if len(longest := max(self.terms, key=len, default="")) > MAX_TERM_LENGTH:
            raise InputError(
                f'the vocabulary term "{longest[:30]}..." is over {MAX_TERM_LENGTH} characters long; '
                "put each term on its own line"
            )
        self._spellings = [_get_spelling(term) for term in self.terms]
        self._sounds = [metaphone(spelling) for spelling in self._spellings]
        self._max_word_count = 2 + max((len(_WORD.findall(term)) for term in self.terms), default=0)

    def find_candidates(self, text: str) -> list[Candidate]:
        """Return the replacements in `text` that are worth scoring, most similar first."""
        words = list(_WORD.finditer(text))
        spans = [
            (first.start(), last.end())
            for index, first in enumerate(words)
            for last in words[index : index + self._max_word_count]
            if not _SENTENCE_BOUNDARY.search(text, first.start(), last.end())
        ]
        if not spans or not self.terms:
            return []
        spellings = [_get_spelling(text[start:end]) for start, end in spans]
        similarities = (
            cdist(spellings, self._spellings, scorer=Indel.normalized_similarity)
            + cdist(list(map(metaphone, spellings)), self._sounds, scorer=Indel.normalized_similarity)
        ) / 2
        candidates: list[Candidate] = []
        for row in np.argsort(-similarities.max(axis=1), kind="stable"):
            start, end = spans[int(row)]
            column = int(similarities[row].argmax())
            candidate = Candidate(start, end, self.terms[column], float(similarities[row, column]))
            if candidate.similarity < _MIN_SIMILARITY:
                break
            if not any(_do_candidates_overlap(candidate, other) for other in candidates):
                candidates.append(candidate)
        return [one for one in candidates if _needs_respelling(text, one)][:_MAX_CANDIDATE_COUNT]


def select_text(text: str, candidates: Sequence[Candidate], log_probability_losses: Sequence[float]) -> str:
    """Apply each of `candidates` whose loss is small enough for its similarity.

    Args:
        text: The transcription.
        candidates: The result of `Vocabulary.find_candidates` for `text`.
        log_probability_losses: For each, the log-probability of `text` minus that of `text` with it applied.
    """
    accepted = [
        candidate
        for candidate, loss in zip(candidates, log_probability_losses, strict=True)
        if loss < _compute_max_loss(text, candidate)
    ]
    for candidate in sorted(accepted, key=lambda candidate: -candidate.start):
        text = candidate.apply_to(text)
    return text


def _compute_max_loss(text: str, candidate: Candidate) -> float:
    word = fold_text(text[candidate.start : candidate.end])
    is_ordinary_word = any(word in load_ranks(language) for language in SUPPORTED_LANGUAGES)
    max_loss = float(np.interp(candidate.similarity, (_MIN_SIMILARITY, 1), _MAX_LOG_PROBABILITY_LOSSES))
    return max_loss * (_ORDINARY_WORD_LOSS_FACTOR if is_ordinary_word else 1.0)


def _get_spelling(text: str) -> str:
    return "".join(filter(str.isalnum, fold_text(text)))


def _do_candidates_overlap(first: Candidate, second: Candidate) -> bool:
    return first.start < second.end and second.start < first.end


def _needs_respelling(text: str, candidate: Candidate) -> bool:
    """Initial capitals alone are no reason, since a name such as "Apple" is also an ordinary word."""
    term = candidate.term
    return text[candidate.start : candidate.end] not in (term, term.lower() if term.istitle() else term)
