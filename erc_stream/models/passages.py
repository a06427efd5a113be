"""Splitting a turn into sentences, and into passages that fit the text encoder."""

import re
import textwrap

MAX_PASSAGE_LENGTH = 400
"""In characters: about 100 tokens."""

_MAX_SENTENCE_LENGTH = 300
_MAX_SEARCHED_LENGTH = 12_000
# A period after a title or an initial ends no sentence. Nor does one inside "3.50", where no space follows.
_SENTENCE_BOUNDARY = re.compile(
    r"(?<=[.!?…])(?<!\b[A-Za-z]\.)(?<!\b(?:Mr|Ms|Dr|Sr|St|Nr)\.)(?<!\b(?:Mrs|Sra|Mme)\.)\s+|\n"
)


def split_sentences(text: str) -> list[str]:
    """Return the sentences of `text`, each a substring of it. A very long one is split between words."""
    return [
        part
        for sentence in _SENTENCE_BOUNDARY.split(text)
        for part in textwrap.wrap(
            sentence.strip(), _MAX_SENTENCE_LENGTH, expand_tabs=False, replace_whitespace=False
        )
    ]


def omit_middle(text: str, max_length: int) -> str:
    """Return `text`, or its start and its end if it exceeds `max_length`. A line break separates the two."""
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2]}\n{text[-((max_length - 1) // 2) :]}"


def split_passages(text: str) -> list[str]:
    """Return `text` as runs of whole sentences, of at most `MAX_PASSAGE_LENGTH` characters each."""
    passages: list[str] = []
    for sentence in split_sentences(omit_middle(text, _MAX_SEARCHED_LENGTH)):
        if passages and len(passages[-1]) + len(sentence) < MAX_PASSAGE_LENGTH:
            passages[-1] += f" {sentence}"
        else:
            passages.append(sentence)
    return passages
