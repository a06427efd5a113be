"""Splitting text into folded words, and deciding whether a word is an erroneous form of another."""

import re
import unicodedata
from functools import lru_cache

from jellyfish import damerau_levenshtein_distance

from erc_stream.records.languages import SUPPORTED_LANGUAGES
from erc_stream.text.redaction import MASK
from erc_stream.text.redaction.folding import fold_text
from erc_stream.text.redaction.lexicon import load_names, load_ranks

MAX_WORD_LENGTH = 48

_MIN_PLURAL_STEM_LENGTH = 4
_MIN_FUZZY_WORD_LENGTH = 5  # one edit turns a shorter word into an unrelated one: "sue", "see"
_MAX_PHONETIC_EDIT_COUNT = 3
_WORD = re.compile(rf"{re.escape(MASK)}|[^\W_]+")
_HESITATION = re.compile(r"u+[hm]+|e+r+m+|a+h+m*|e+h+m*|h+m+|m+h*m+")
_CONTRACTIONS = [
    (re.compile(pattern), expansion)
    for pattern, expansion in {
        r"\b(?:can'?t|cannot)\b": "can not",
        r"\bwon'?t\b": "will not",
        r"\b(do|does|did|is|are|was|were|has|have|had|could|should|would)n'?t\b": r"\1 not",
        r"(?<=\w)'ll\b": " will",
        r"(?<=\w)'re\b": " are",
        r"(?<=\w)'ve\b": " have",
        r"(?<=\bi)'m\b": " am",
    }.items()
]
# Applied in order: one spelling for each consonant sound, and "a" for each vowel sound.
_PHONETIC_SUBSTITUTIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r"ph": "f",
        r"c(?=[eiy])|z": "s",
        r"[cq]": "k",
        r"[aeiouy][aeiouwy]*": "a",
        r"(.)\1+": r"\1",
    }.items()
]


def split_words(text: str) -> list[str]:
    """Return the words of `text`, without case, accents, punctuation, contractions and hesitations.

    `MASK` stays one word.
    """
    text = unicodedata.normalize("NFKD", text.replace("\u00b4", "'").casefold())
    text = fold_text("".join(c for c in text if unicodedata.category(c) not in ("Mn", "Cf")))
    for pattern, expansion in _CONTRACTIONS:
        text = pattern.sub(expansion, text)
    return [word[:MAX_WORD_LENGTH] for word in _WORD.findall(text) if not _HESITATION.fullmatch(word)]


@lru_cache(maxsize=16_384)
def get_substitution_cost(expected: str, actual: str, language: str | None) -> int | None:
    """Return the number of errors for which `actual` stands for `expected`, or None if it cannot.

    A plural costs 0. So does a similar string that is not a word, since it has no other meaning. A similar
    dictionary word costs 1.

    Args:
        expected: A word of a phrase, from `split_words`.
        actual: A word of a turn, from `split_words`.
        language: The turn's language. It selects the dictionary that is used besides the English one.
    """
    if actual == expected:
        return 0
    if not (expected.isalpha() and actual.isalpha()) or actual[0] != expected[0]:
        return None
    stem, longer = sorted((expected, actual), key=len)
    suffix = longer.removeprefix(stem) if len(stem) >= _MIN_PLURAL_STEM_LENGTH else ""
    if suffix == "s" or (suffix == "es" and stem[-1] in "hlnrsxz"):
        return 0
    if suffix in ("d", "ed", "ing", f"{stem[-1]}ed", f"{stem[-1]}ing"):
        return 1
    if len(expected) < _MIN_FUZZY_WORD_LENGTH:
        return None
    edit_count = damerau_levenshtein_distance(expected, actual)
    if edit_count == 1 or (edit_count <= _MAX_PHONETIC_EDIT_COUNT and sound_alike(expected, actual)):
        # The most distant strings are often misspellings of another word: "pelase" for "police".
        return int(edit_count == _MAX_PHONETIC_EDIT_COUNT or _is_dictionary_word(actual, language))
    return None


def sound_alike(first: str, second: str) -> bool:
    """Whether two folded words have the same consonant sounds, with vowels in the same positions."""
    return _get_phonetic_key(first) == _get_phonetic_key(second)


@lru_cache(maxsize=16_384)
def _get_phonetic_key(word: str) -> str:
    for pattern, replacement in _PHONETIC_SUBSTITUTIONS:
        word = pattern.sub(replacement, word)
    return word


def _is_dictionary_word(word: str, language: str | None) -> bool:
    languages = ("en", language) if language in SUPPORTED_LANGUAGES else SUPPORTED_LANGUAGES
    return word in load_names() or any(word in load_ranks(code) for code in languages if code)
