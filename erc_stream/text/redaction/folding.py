"""Case and accent folding that keeps every character's index."""

import unicodedata
from functools import lru_cache

_REPLACEMENTS = {
    "\u00df": "s",  # sharp s
    **dict.fromkeys("\u2019\u00b4`", "'"),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"),
    **dict.fromkeys("\t\u200b\u200c\u200d\u2060\ufeff", " "),
}


def fold_text(text: str) -> str:
    """Return `text` in lower case, without accents and with ASCII digits, at the same length."""
    return "".join(map(_fold_character, text))


@lru_cache(maxsize=4096)
def _fold_character(character: str) -> str:
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    if character.isdigit():
        return str(unicodedata.digit(character))
    return unicodedata.normalize("NFKD", character)[0].lower()[0]
