"""Text normalization and augmentation that match corpus text to live transcripts."""

import random
import re
from collections.abc import Sequence

from erc_stream.models.text_encoder.tokenizer import normalize_text

_DETOKENIZATION_RULES = (
    (re.compile(r"(?<=\w) ?' ?(?=(?:s|t|m|d|re|ve|ll|clock)\b)"), "'"),
    (re.compile(r" (?=[,.!?;:%)])"), ""),
    (re.compile(r"(?<=[($]) "), ""),
    (re.compile(r'" ([^"]*?) "'), r'"\1"'),
)


def detokenize(text: str) -> str:
    """Remove tokenizer spacing from `text`: `I ' m sorry .` becomes `I'm sorry.`."""
    text = normalize_text(text)
    for pattern, replacement in _DETOKENIZATION_RULES:
        text = pattern.sub(replacement, text)
    return text


def augment_texts(texts: Sequence[str], probability: float, rng: random.Random) -> list[str]:
    """With `probability`, rewrite one conversation's `texts` in the style of a transcript.

    Scripted dialogue marks most emotion with "!", which ASR rarely outputs, and some transcripts have no
    punctuation at all. The model must not depend on it.
    """
    if rng.random() >= probability:
        return list(texts)
    transform = rng.choice((_remove_exclamations, _remove_case_and_punctuation))
    return [transform(re.sub(r"\d{2,}", "[redacted]", text)) for text in texts]


def _remove_exclamations(text: str) -> str:
    return re.sub(r"[!?]+", lambda match: "?" if "?" in match[0] else ".", text)


def _remove_case_and_punctuation(text: str) -> str:
    return " ".join(re.findall(r"[\w'\[\]]+", text.lower())) or text
