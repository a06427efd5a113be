"""Word frequencies and name lists, which tell names from ordinary words."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from erc_stream.records.languages import SUPPORTED_LANGUAGES

FUNCTION_WORD_RANK = 300
"""Words below this frequency rank are treated as grammar."""
CORE_WORD_RANK = 1500
"""Words below this frequency rank are names only where their position shows it."""
UNKNOWN_RANK = 1_000_000

_LANGUAGE_SAMPLE_WORD_COUNT = 60
_PREVIOUS_LANGUAGE_BONUS = 1.5


def _read_list(name: str) -> list[str]:
    return (files(__package__) / "data" / f"{name}.txt").read_text(encoding="utf-8").split()


@cache
def load_ranks(language: str) -> dict[str, int]:
    """Return the frequency rank, from 0, of each ordinary word of `language`."""
    return {word: rank for rank, word in enumerate(_read_list(f"words_{language}"))}


@cache
def load_given_names() -> frozenset[str]:
    return frozenset(_read_list("given_names"))


@cache
def load_names() -> frozenset[str]:
    """Return the given names and the surnames."""
    return load_given_names().union(_read_list("surnames"))


def get_rank(word: str, language: str) -> int:
    """Return the rank of a folded word in `language`. English loanwords and plurals count as rare words."""
    ranks = load_ranks(language)
    if word in ranks:
        return ranks[word]
    rank = load_ranks("en").get(word, UNKNOWN_RANK)
    if rank == UNKNOWN_RANK and word not in load_names():
        rank = ranks.get(word.removesuffix("s"), UNKNOWN_RANK)
    return max(rank, CORE_WORD_RANK)


def guess_language(words: Sequence[str], previous_language: str) -> str:
    """Return the language whose frequent words best cover `words`. A near tie keeps `previous_language`."""
    names = load_names()
    sample = {word for word in words[:_LANGUAGE_SAMPLE_WORD_COUNT] if len(word) > 1}

    def compute_score(language: str) -> float:
        ranks = load_ranks(language)
        score = _PREVIOUS_LANGUAGE_BONUS * (language == previous_language)
        for word in sample:
            rank = ranks.get(word, UNKNOWN_RANK)
            if rank < FUNCTION_WORD_RANK:
                score += 2
            elif rank < UNKNOWN_RANK and word not in names:
                score += 1.5 if rank < CORE_WORD_RANK else 1
        return score

    return max(SUPPORTED_LANGUAGES, key=compute_score)
