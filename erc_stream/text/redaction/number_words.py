"""Find number words in folded text and convert them to figures."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from erc_stream.text.redaction.tables import TABLES, join_patterns

_VALUES = {language: table.numbers.build_values() for language, table in TABLES.items()}
_REPEAT_COUNTS = {language: table.numbers.build_repeat_counts() for language, table in TABLES.items()}
_MORPHEMES = {
    language: re.compile("|".join([*sorted(_VALUES[language], key=len, reverse=True), connector]))
    for language, table in TABLES.items()
    if (connector := table.numbers.compound_connector)
}
_TOKEN = re.compile(r"\d+|[^\W\d_]+(?:'[^\W\d_]+)?")
_PAUSE = re.compile(rf"[\s,.;:/-]{{0,4}}(?:{join_patterns('fillers')}[\s,.-]{{1,4}})?")
_CLAUSE_START = re.compile(r"(?:^ ?|[.,:?!] |\b(?:is|es|ist|est) )\Z")
_CLAUSE_END = re.compile(r"\s?(?:[.,?!]|\Z)")
_MAX_COMPOUND_LENGTH = 80


class Replacement(NamedTuple):
    """The figures that stand for `text[start:end]`."""

    start: int
    end: int
    figures: str


class _NumberWord(NamedTuple):
    start: int
    end: int
    language: str
    values: list[int]
    ambiguous: bool = False
    repeat_count: int = 0


@dataclass
class _Cardinal:
    """Accumulates the words of one cardinal number."""

    vigesimal: bool
    total: int = 0
    group: int = 0
    """The part below the last scale word."""
    limit: int = 1_000_000_000
    """The next value must be below this to be added."""

    def add(self, value: int) -> bool:
        """Add the next word's value, and return false if it starts another number."""
        if value >= 1000 and (not self.total or self.total > value * 999):
            self.total, self.group, self.limit = self.total + (self.group or 1) * value, 0, 1000
        elif value == 100 and 0 < self.group < 100:
            self.group, self.limit = self.group * 100, 100
        elif self.vigesimal and value == 20 and self.group % 100 == 4:
            self.group, self.limit = self.group + 76, 20
        elif 0 < value < min(self.limit, 1000):
            self.group += value
            if value >= 100:
                self.limit = 100
            elif self.vigesimal and value in (10, 60):
                self.limit = 10 if value == 10 else 20
            else:
                self.limit = 10 if value >= 20 and value % 10 == 0 else 0
        else:
            return False
        return True


def convert_number_words(text: str, language: str) -> list[Replacement]:
    """Return the figures for each cardinal in folded `text`: "forty-one eleven" gives 41 and 11.

    Args:
        text: The turn, folded.
        language: The turn's language. Another language's number words count unless they are its homographs.
    """
    replacements: list[Replacement] = []
    cardinal: _Cardinal | None = None
    for word in _select_numbers(text, list(_scan_words(text, language))):
        if not word.values or word.values == [0]:
            figures = "0" * max(word.repeat_count - 1, 1)
            replacements.append(Replacement(word.start, word.end, figures))
            cardinal = None
            continue
        table = TABLES[word.language].numbers
        start = word.start
        gap = text[replacements[-1].end : start].strip(" -") if replacements else ""
        connected = gap in table.connectors.split() and (word.language != "en" or _is_round(cardinal))
        if (gap and not connected) or (table.compound_connector and len(word.values) > 1):
            cardinal = None
        for value in word.values:
            if cardinal and cardinal.add(value):
                start = replacements.pop().start
            else:
                cardinal = _Cardinal(table.vigesimal)
                cardinal.add(value)
            replacements.append(Replacement(start, word.end, str(cardinal.total + cardinal.group)))
    return replacements


def _is_round(cardinal: _Cardinal | None) -> bool:
    return cardinal is not None and cardinal.limit >= 100


def _scan_words(text: str, language: str) -> Iterator[_NumberWord]:
    """Yield figures, number words and repeaters. Figures have no language and no values."""
    homographs = TABLES[language].numbers.homographs.split()
    for token in _TOKEN.finditer(text):
        word = token[0]
        if word.isdigit():
            yield _NumberWord(*token.span(), "", [])
        elif repeat_count := _REPEAT_COUNTS[language].get(word):
            yield _NumberWord(*token.span(), language, [], True, repeat_count)
        else:
            for candidate in (language,) if word in homographs else (language, *TABLES):
                if values := _parse_word(word, candidate):
                    ambiguous = word in TABLES[candidate].numbers.ambiguous.split()
                    yield _NumberWord(*token.span(), candidate, values, ambiguous)
                    break


def _parse_word(word: str, language: str) -> list[int]:
    """Return the values in a number word, in the order of their significance, or none."""
    values = _VALUES[language]
    if word in values:
        return [values[word]]
    if language not in _MORPHEMES or len(word) > _MAX_COMPOUND_LENGTH:
        return []
    morphemes = _MORPHEMES[language].findall(word)
    if "".join(morphemes) != word:
        return []
    parsed = [values[morpheme] for morpheme in morphemes if morpheme in values]
    for index in range(len(parsed) - 1):
        if parsed[index] < 10 and 20 <= parsed[index + 1] < 100:
            parsed[index], parsed[index + 1] = parsed[index + 1], parsed[index]
    return parsed


def _select_numbers(text: str, words: Sequence[_NumberWord]) -> Iterator[_NumberWord]:
    """Drop the figures, and the ambiguous words that are used as articles, pronouns or interjections."""
    for index, word in enumerate(words):
        if not word.language:
            continue
        following = words[index + 1] if index + 1 < len(words) else None
        if word.repeat_count:
            is_number = following is not None and following.start == word.end + 1
            is_number = is_number and following is not None and _is_single_digit(following)
        elif word.values[0] >= 1000 and index > 0 and not words[index - 1].language:
            is_number = words[index - 1].end + 1 < word.start  # in "35 million" the word is a unit
        else:
            is_number = (
                not word.ambiguous
                or (index > 0 and _are_adjacent(text, words[index - 1], word))
                or (following is not None and _are_adjacent(text, word, following))
                or (word.values != [0] and _is_whole_clause(text, word))
            )
        if is_number:
            yield word


def _is_single_digit(word: _NumberWord) -> bool:
    return word.values[0] < 10 if word.values else not word.language and word.end - word.start == 1


def _are_adjacent(text: str, first: _NumberWord, second: _NumberWord) -> bool:
    gap = text[first.end : second.start]
    if first.language and gap.strip(" -") in TABLES[first.language].numbers.connectors.split():
        return bool(first.values) and first.values[-1] >= 20
    return bool(_PAUSE.fullmatch(gap))


def _is_whole_clause(text: str, word: _NumberWord) -> bool:
    return bool(
        _CLAUSE_START.search(text, max(word.start - 5, 0), word.start) and _CLAUSE_END.match(text, word.end)
    )
