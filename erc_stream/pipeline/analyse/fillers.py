"""Detection of fillers: turns that hold only hesitation, or the first words of an abandoned sentence."""

import re

_MAX_FILLER_LENGTH = 48
_SEPARATORS = re.compile(r"[\s,.…–—-]+")  # noqa: RUF001 - "!" and "?" are absent, since they carry emotion
_HESITATION = r"u+[hm]+|e+r+m*|a+h+m*|e+h+|h+m+|m+h*m+|uh huh"
_CONNECTIVE = r"and|but|or|so|because|then|well|like|you know|i mean"
# None of these is an answer by itself, as "I am" and "it is" are.
_SENTENCE_START = r"(?:i|we|it|they)(?: just)?|i'm|i've|it's|we're|the|a|an|my|to|of"
_FILLER = re.compile(rf"(?:(?:{_HESITATION}|{_CONNECTIVE}|{_SENTENCE_START}) )+")
# "I like it" consists of filler words.
_VERB_LIKE = re.compile(r"\b(?:i|we|they|just) like (?:it|a|an|the|my|to)\b")


def is_filler(text: str) -> bool:
    """Whether `text` has no content, like "Um." and "and I". "No!", "Okay." and "So?" have content."""
    if len(text) > _MAX_FILLER_LENGTH:
        return False
    words = _SEPARATORS.sub(" ", text.lower().replace("’", "'")).strip() + " "  # noqa: RUF001
    return bool(_FILLER.fullmatch(words)) and not _VERB_LIKE.search(words)
