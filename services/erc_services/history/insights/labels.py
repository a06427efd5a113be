"""A group's label: the short phrase, from its own sentences, that is closest to their common meaning."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from erc_services.conversations.text import truncate_text
from erc_services.history.insights.encoder import SentenceEncoder, Vectors
from erc_services.history.insights.words import (
    CONJUNCTIONS,
    NEGATIONS,
    PARTICLES,
    WORD_PATTERN,
    is_content_word,
    normalize_word,
)

MAX_LABEL_LENGTH = 60

_CLAUSE_SEPARATOR = re.compile(r"[.,:](?!\d)|[;!?¿¡()\"“”«»…\u2013\u2014\n]|\s-\s|\[redacted\]")
_MAX_WORD_COUNT = 7
_NEGATION_SCOPE_WORD_COUNT = 4
# The terms of a phrase's score, to which its cosine similarity with the group adds up to 1.
_LENGTH_PENALTIES = (0.0, 0.3, 0.04, 0.0, 0.01, 0.04, 0.08, 0.12)  # by word count
_RARE_WORD_PENALTY = 0.25
_NEGATION_MISMATCH_PENALTY = 0.12
_DIGIT_PENALTY = 0.1  # an amount or a code belongs to one call
_FRAGMENT_PENALTY = 0.06  # for each end at which a phrase omits content words of its clause
_SPLIT_TERM_PENALTY = 0.1  # more, where the omitted word is adjacent: "order a new | card"
_FREQUENT_WORD_SHARE = 0.3


def choose_label(
    texts: Sequence[str], centroid: Vectors, encoder: SentenceEncoder, used_labels: Collection[str]
) -> str:
    """Return a label of at most `MAX_LABEL_LENGTH` characters.

    Args:
        texts: Typical sentences of the group. There is at least one.
        centroid: The group's mean direction, as a unit vector.
        encoder: The encoder of `centroid`.
        used_labels: Other groups' labels, in lower case, which are avoided.
    """
    word_counts = Counter(word for text in texts for word in _find_content_words(text))
    penalties = {
        phrase: penalty
        for text in dict.fromkeys(texts)
        for clause in _CLAUSE_SEPARATOR.split(text)
        for phrase, penalty in _list_phrases(clause)
        if len(phrase) <= MAX_LABEL_LENGTH and phrase.lower() not in used_labels
    }
    if not penalties:
        return truncate_text(" ".join(texts[0].split()), MAX_LABEL_LENGTH)
    frequent_count = max(_FREQUENT_WORD_SHARE * len(texts), 1)
    negated_share = sum(map(_has_negation, texts)) / len(texts)
    for phrase in penalties:
        penalties[phrase] += _NEGATION_MISMATCH_PENALTY * abs(_has_negation(phrase) - negated_share)
        penalties[phrase] += _DIGIT_PENALTY * any(map(str.isdigit, phrase))
        rarest_count = min(word_counts[word] for word in _find_content_words(phrase))
        penalties[phrase] += _RARE_WORD_PENALTY * max(1 - rarest_count / frequent_count, 0)
    phrases = list(penalties)
    scores = encoder.encode_texts(phrases) @ centroid - np.array(list(penalties.values()))
    label: str = phrases[scores.argmax()]
    if " " not in label:  # a whole short sentence says more than one word of it
        sentences = (" ".join(text.split()).rstrip(".!") for text in texts if label in text)
        unused = (sentence for sentence in sentences if sentence.lower() not in used_labels)
        label = next((sentence for sentence in unused if len(sentence) <= MAX_LABEL_LENGTH), label)
    if label.isupper() and " " in label:
        return label.capitalize()
    return label[0].upper() + label[1:] if label.split()[0].islower() else label  # "iPhone" keeps its case


def _find_content_words(text: str) -> set[str]:
    return set(filter(is_content_word, map(normalize_word, WORD_PATTERN.findall(text))))


def _has_negation(text: str) -> bool:
    return not NEGATIONS.isdisjoint(map(normalize_word, WORD_PATTERN.findall(text)))


def _list_phrases(clause: str) -> Iterator[tuple[str, float]]:
    """Yield the word sequences of `clause` that can be a label, each with a penalty for its form."""
    runs: list[list[re.Match[str]]] = [[]]
    for match in WORD_PATTERN.finditer(clause):
        if normalize_word(match[0]) in CONJUNCTIONS:
            runs.append([])
        else:
            runs[-1].append(match)
    for matches in runs:
        words = [normalize_word(match[0]) for match in matches]
        content_indices = [index for index, word in enumerate(words) if is_content_word(word)]
        for position, first in enumerate(content_indices):
            for last in content_indices[position : position + _MAX_WORD_COUNT]:
                start, end = _extend_span(words, first, last + 1)
                if end - start <= _MAX_WORD_COUNT:
                    cut_count = (start > content_indices[0]) + (end <= content_indices[-1])
                    split_count = (start - 1 in content_indices) + (end in content_indices)
                    penalty = _FRAGMENT_PENALTY * cut_count + _SPLIT_TERM_PENALTY * split_count
                    phrase = clause[matches[start].start() : matches[end - 1].end()]
                    yield " ".join(phrase.split()), penalty + _LENGTH_PENALTIES[end - start]


def _extend_span(words: Sequence[str], start: int, end: int) -> tuple[int, int]:
    """Return the span from `start` to `end` of `words`, with its negations and its particle."""
    for index in range(start - 1, max(start - _NEGATION_SCOPE_WORD_COUNT, 0) - 1, -1):
        if words[index] in NEGATIONS:
            start = index
    for index in range(end, min(end + _NEGATION_SCOPE_WORD_COUNT, len(words))):
        if words[index] in NEGATIONS:
            end = index + 1
    # The negation is incomplete without what it negates: "has not | arrived".
    while end < len(words) and words[end - 1] in NEGATIONS:
        end = next(
            (index + 1 for index in range(end, len(words)) if is_content_word(words[index])), len(words)
        )
    if end == len(words) - 1 and words[end] in PARTICLES:
        end += 1
    return start, end
