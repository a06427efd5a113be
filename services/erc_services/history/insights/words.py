"""Word tokenization, and the word classes in `data/word_classes.toml`, for the five supported languages."""

import re
import tomllib
import unicodedata
from importlib.resources import files

DATA_DIRECTORY = files("erc_services.history.insights") / "data"
MAX_TEXT_LENGTH = 400
"""The characters of a text that are analysed and quoted."""

WORD_PATTERN = re.compile(r"\[redacted\]|[\w\u0300-\u036f]+(?:['\u2019][\w\u0300-\u036f]+)*")
_ELISION_OR_POSSESSIVE = re.compile(r"^(?:[cdjlmnst]|qu|jusqu)'(?=[aeiouhy])|'s$")
_ACCENTS_AND_APOSTROPHES = re.compile(r"[\u0300-\u036f']")


def normalize_word(word: str) -> str:
    """Return `word` in lower case, without accents, apostrophes, a French elision or an English "'s"."""
    decomposed = unicodedata.normalize("NFKD", word.casefold().replace("\u2019", "'"))
    return _ACCENTS_AND_APOSTROPHES.sub("", _ELISION_OR_POSSESSIVE.sub("", decomposed))


def _load_word_classes() -> dict[str, frozenset[str]]:
    tables = tomllib.loads((DATA_DIRECTORY / "word_classes.toml").read_text(encoding="utf-8"))
    return {
        name: frozenset(map(normalize_word, " ".join(table.values()).split()))
        for name, table in tables.items()
    }


_WORD_CLASSES = _load_word_classes()
NEGATIONS = _WORD_CLASSES["negations"]
PARTICLES = _WORD_CLASSES["particles"]
CONJUNCTIONS = _WORD_CLASSES["conjunctions"]
_STOP_WORDS = frozenset[str]().union(*_WORD_CLASSES.values())


def is_content_word(word: str) -> bool:
    """Return whether the normalized `word` can name a topic. Numbers and the redaction mask cannot."""
    return len(word) > 1 and word not in _STOP_WORDS and not word.isdigit() and word != "[redacted]"
