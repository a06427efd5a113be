"""Words that are spelled out: "K A S H", "m-a-e", "S as in Sam", "sierra mike india"."""

import re

from erc_stream.text.redaction.lexicon import load_names
from erc_stream.text.redaction.names import NameHashSet
from erc_stream.text.redaction.tables import join_patterns
from erc_stream.text.redaction.topics import find_cues
from erc_stream.text.redaction.turn import Turn

_NATO = (
    "(?:alph?a|alfa|bravo|charlie|delta|echo|foxtrot|golf|hotel|india|juliett?e?|kilo|lima|mike|november|oscar|papa"
    "|quebec|romeo|sierra|tango|uniform|victor|whiske?y|x-?ray|yankee|zulu)"
)
_LETTER = re.compile(
    rf"(?<![\w'])(?:(?P<letter>[a-z0])(?P<example>,? {join_patterns('spelling')} (?P=letter)[a-z]{{2,15}})?"
    rf"|(?P<nato>{_NATO}))(?![\w'])"
)
_SEPARATOR = re.compile(rf"[ .,-]{{1,3}}(?:(?:double|doble|doppel|{join_patterns('fillers')}),? )?")
_ONE_LETTER_WORDS = frozenset("aeioy")
_ABBREVIATIONS = frozenset(
    ("usa", "atm", "asap", "apr", "faq", "pdf", "ups", "usps", "www", "llc", "irs", "eta", "ira")
)
_TOPIC_KINDS = {
    "name": "name",
    "email": "email",
    "address": "address",
    "postal_code": "address",
    "password": "secret",
    "security_question": "secret",
    "username": "reference",
    "reference": "reference",
}
_MIN_LETTER_COUNT = 3
_MAX_ABBREVIATION_LENGTH = len("a b c")


def find_spelled_words(turn: Turn, known_names: NameHashSet) -> None:
    """Add each spelled word, as the kind that was last asked for, or else as a name."""
    groups: list[list[re.Match[str]]] = []
    for match in _LETTER.finditer(turn.text):
        if not groups or not _SEPARATOR.fullmatch(turn.text, groups[-1][-1].end(), match.start()):
            groups.append([])
        groups[-1].append(match)
    for group in groups:
        # The letter O beside a number is normalised to a zero.
        word = "".join(match[0][0] for match in group).replace("0", "o")
        start, end = group[0].start(), group[-1].end()
        if not _is_spelled(turn, group, word) or (
            turn.is_masked(start, end) and turn.is_masked(end - 1, end)
        ):
            continue
        cue = turn.get_cue_before(start)
        topics = [*([cue.topic] if cue else []), *turn.expected_topics[:1]]
        topic = next((topic for topic in topics if topic in _TOPIC_KINDS), None)
        if (
            not topic
            and end - start <= _MAX_ABBREVIATION_LENGTH
            and word not in load_names()
            and word not in known_names
        ):
            continue  # an abbreviation
        topic = topic or "name"
        turn.add_finding(start, end, topic, _TOPIC_KINDS[topic])
        if topic == "name" and len(word) >= _MIN_LETTER_COUNT:
            known_names.add(word)


def _is_spelled(turn: Turn, group: list[re.Match[str]], word: str) -> bool:
    # "A for" and "e de" are also ordinary speech.
    if any(
        match["example"] and (match["letter"] not in _ONE_LETTER_WORDS or "as in" in match[0])
        for match in group
    ):
        return True
    if len(word) < _MIN_LETTER_COUNT or word in _ABBREVIATIONS or set(word) <= _ONE_LETTER_WORDS:
        return False
    return len(set(word)) > 1 and not any(cue.end - cue.start == len(word) for cue in find_cues(word))
