"""Turning a reference transcript into a target text that is written as Whisper writes."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher

_FILLERS = {"uh", "um", "ah", "er", "hm", "hmm", "mm"}
_TRAILING_PUNCTUATION = re.compile(r"[.,?!]*$")
# Pairs that are two spellings of the same speech. Whisper's spelling is kept.
_SPELLINGS = {
    "mr": "mister",
    "mrs": "missus",
    "dr": "doctor",
    "ok": "okay",
    "gonna": "goingto",
    "wanna": "wantto",
}


def find_word_spellings(texts: Iterable[str]) -> dict[str, str]:
    """Each lower-case word's most frequent spelling inside a sentence of `texts`, such as `Monday`."""
    counts = Counter(word for text in texts for word in re.findall(r"(?<=[\w,] )[A-Za-z']+", text))
    return {word.lower(): word for word, _ in reversed(counts.most_common())}


def is_formatted(reference: str) -> bool:
    """Whether `reference` is a target as it stands: it is empty, or has both letter cases."""
    return not (reference.islower() or reference.isupper())


def correct_hypothesis(hypothesis: str, reference: str, spellings: Mapping[str, str]) -> str:
    """The words of `reference`, with the case, punctuation and numerals of `hypothesis`.

    Args:
        hypothesis: What the teacher wrote.
        reference: The transcript. If it has both letter cases it is formatted already, and is returned.
        spellings: The result of `find_word_spellings`, for words that `hypothesis` lacks.
    """
    if is_formatted(reference):
        return reference
    written, spoken = hypothesis.split(), reference.lower().split()
    matcher = SequenceMatcher(
        None, list(map(_normalize_word, written)), list(map(_normalize_word, spoken)), False
    )
    words: list[str] = []
    for _, written_start, written_end, spoken_start, spoken_end in matcher.get_opcodes():
        old, new = written[written_start:written_end], spoken[spoken_start:spoken_end]
        if "".join(map(_normalize_word, old)) == "".join(map(_normalize_word, new)) or re.search(
            r"\d", "".join(old)
        ):
            words += old
        elif new := [spellings.get(word, word) for word in new if word not in _FILLERS]:
            if not words or words[-1][-1] in ".?!":
                new[0] = new[0][0].upper() + new[0][1:]
            punctuation = _TRAILING_PUNCTUATION.search(old[-1] if old else "")
            words += [*new[:-1], new[-1] + (punctuation[0] if punctuation else "")]
    return " ".join(words) or reference.capitalize()


def _normalize_word(word: str) -> str:
    bare = re.sub(r"[^\w]", "", word.lower())
    return _SPELLINGS.get(bare, bare)
