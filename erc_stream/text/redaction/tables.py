"""The language tables in `languages/`, and the regular expressions built from them."""

import re
from collections.abc import Iterator
from importlib.resources import files

import msgspec
from msgspec import Struct

from erc_stream.records.languages import SUPPORTED_LANGUAGES

WORD_START, WORD_END = "(?<![a-z])", "(?![a-z]|'t)"


class NumberTable(Struct, frozen=True, forbid_unknown_fields=True):
    """Number words, separated by white space. A `/` separates the spellings of one value."""

    units: str
    """From 0, in steps of 1."""
    tens: str
    """From 20, in steps of 10."""
    hundreds: str
    """From 100, in steps of 100."""
    scales: str
    """Thousand and million."""
    ambiguous: str
    """Words that are numbers only next to another number, such as articles."""
    homographs: str
    """Ordinary words of this language that are numbers in another, such as French "très"."""
    repeaters: str = ""
    """Words that repeat the next digit, from twice."""
    connectors: str = ""
    """Words within one number, as in "hundred and ten"."""
    compound_connector: str = ""
    """Set where numbers are written as one word, with this between the units and the tens."""
    vigesimal: bool = False
    """Whether 80 is "four twenty" and 70 is "sixty ten"."""

    def build_values(self) -> dict[str, int]:
        """Return each number word's value."""
        return {
            **dict(_enumerate_words(self.units, range(100))),
            **dict(_enumerate_words(self.tens, range(20, 100, 10))),
            **dict(_enumerate_words(self.hundreds, range(100, 1000, 100))),
            **dict(_enumerate_words(self.scales, range(1000, 1_000_001, 999_000))),
        }

    def build_repeat_counts(self) -> dict[str, int]:
        """Return how many times each repeater repeats a digit."""
        return dict(_enumerate_words(self.repeaters, range(2, 10)))


class LanguageTable(Struct, frozen=True, forbid_unknown_fields=True):
    """One language's vocabulary.

    A value of `patterns` or `cues` is a regular expression over normalised text (lower case, no accents,
    number words as figures), in which a line break stands for `|`. All languages' expressions apply to
    every turn, so an entry must not be a common word of another language in a similar position.
    """

    numbers: NumberTable
    patterns: dict[str, str]
    """Word classes. The module that uses a class describes it."""
    cues: dict[str, str]
    """Words that say what a nearby value is, by `topics.Topic`."""
    capitalizes_nouns: bool = False


def _enumerate_words(words: str, values: range) -> Iterator[tuple[str, int]]:
    for spellings, value in zip(words.split(), values, strict=False):
        for spelling in spellings.split("/"):
            yield spelling, value


def _load_table(language: str) -> LanguageTable:
    content = (files(__package__) / "languages" / f"{language}.toml").read_bytes()
    return msgspec.toml.decode(content, type=LanguageTable)


TABLES = {language: _load_table(language) for language in SUPPORTED_LANGUAGES}


def _join_alternatives(name: str, sections: list[dict[str, str]]) -> str:
    lines = [line for section in sections for line in section.get(name, "").splitlines()]
    if not lines:
        raise KeyError(f"no language table defines {name!r}")
    return f"(?:{'|'.join(lines)})"


def join_patterns(name: str) -> str:
    """Return a non-capturing group that matches the word class `name` in any language."""
    return _join_alternatives(name, [table.patterns for table in TABLES.values()])


def join_cues(topic: str) -> str:
    """Return a non-capturing group that matches a cue for `topic` in any language."""
    return _join_alternatives(topic, [table.cues for table in TABLES.values()])


def compile_words(*names: str) -> re.Pattern[str]:
    """Compile an expression that matches whole words of the classes `names`."""
    return re.compile(f"{WORD_START}(?:{'|'.join(map(join_patterns, names))}){WORD_END}")
