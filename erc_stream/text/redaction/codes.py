"""Identifiers with letters: IBANs, usernames, and order or booking codes."""

import re

from erc_stream.text.redaction.lexicon import UNKNOWN_RANK, get_rank
from erc_stream.text.redaction.numbers import TOPIC_KINDS
from erc_stream.text.redaction.quantities import has_unit
from erc_stream.text.redaction.topics import Topic
from erc_stream.text.redaction.turn import Turn

_IBAN = re.compile(
    r"\b[a-z]{2}\d\d(?:[a-z\d]{11,30}|(?: [a-z]{4})?(?: (?=[a-z]{0,3}\d)[a-z\d]{4}){2,7}(?: \d{1,3})?)\b"
)
_MIN_IBAN_DIGITS = 10
_CODE = re.compile(r"(?<![a-z\d_])[a-z\d_]+(?:[.-][a-z\d_]+){0,6}")
_HEXADECIMAL = re.compile(r"0x[\da-f]{2,8}")
# An ordinal, a size or a time.
_NOT_A_CODE = re.compile(r"[\d.-]{1,6}(?:[a-z]{1,2}|x[\d.]+)|\d\d?h\d\d|[\d-]+t\d\d")
_CODE_TOPICS: tuple[Topic, ...] = ("username", "reference", "government_id", "bank", "record")
_LETTERS, _MIXED = re.compile("[a-z]+"), re.compile(r"[a-z]\d|\d[a-z]")
_MAX_LABEL_DIGITS = 12
_MAX_ANSWER_TOKENS = 3
_MIN_CUED_LENGTH = 4
_MIN_UNCUED_LENGTH = 6


def find_ibans(turn: Turn) -> None:
    """Add the IBANs of `turn` as findings."""
    for match in _IBAN.finditer(turn.text):
        if sum(map(str.isdigit, match[0])) >= _MIN_IBAN_DIGITS:
            turn.add_finding(*match.span(), "bank", "bank", "card")


def find_codes(turn: Turn) -> None:
    """Add words that mix letters and digits, and unknown words where a code or a username is expected."""
    direct_topics = {start: cue.topic for cue, start in turn.find_value_starts("label", *_CODE_TOPICS)}
    expected_topic = next((topic for topic in turn.expected_topics if topic in _CODE_TOPICS), None)
    for match in _CODE.finditer(turn.text):
        code, start, end = match[0], *match.span()
        if len(code) < _MIN_CUED_LENGTH or not _LETTERS.search(code) or turn.is_claimed(start, end):
            continue
        direct_topic = direct_topics.get(start)
        topic = direct_topic or expected_topic
        first_token = turn.tokens[min(turn.get_token_index(start), len(turn.tokens) - 1)]
        digit_count = sum(map(str.isdigit, turn.get_original(start, end)))
        if digit_count <= _MAX_LABEL_DIGITS and (
            (topic == "label" and digit_count) or _HEXADECIMAL.fullmatch(code)
        ):
            turn.add_finding(start, end, "label")  # claimed with no kind, so its digits stay readable
        elif topic != "label" and not turn.is_in_cue(first_token) and not turn.is_public(first_token):
            is_code = _is_code_with_digits if digit_count else _is_code_without_digits
            if is_code(turn, match, topic, direct_topic is not None):
                kinds = TOPIC_KINDS.get(topic or "reference", ("reference",))
                # Card digits may be typed against a word: "number4111111111111111".
                kinds += ("card",) if digit_count > _MAX_LABEL_DIGITS else ()
                turn.add_finding(start, end, topic or "reference", *kinds)


def _is_code_with_digits(turn: Turn, match: re.Match[str], topic: str | None, is_direct: bool) -> bool:
    code, digit_count = match[0], sum(map(str.isdigit, match[0]))
    number_length = len(code) - len(code.lstrip("0123456789."))
    if _NOT_A_CODE.fullmatch(code) or (
        number_length and has_unit(turn.text, match.start(), match.start() + number_length)
    ):
        return False
    if not _MIXED.search(code):  # "INC-204518", but not "covid-19"
        return is_direct or digit_count > 4
    is_suspect = digit_count > 2 or len(_LETTERS.findall(code)) > 1 or _has_unknown_word(turn, code)
    return topic is not None or (is_suspect and len(code) >= _MIN_UNCUED_LENGTH)


def _is_code_without_digits(turn: Turn, match: re.Match[str], topic: str | None, is_direct: bool) -> bool:
    code, original = match[0], turn.get_original(*match.span())
    if topic is None or not ("_" in code or _has_unknown_word(turn, code)):
        return False
    if original.isupper() and len(code) >= _MIN_UNCUED_LENGTH:
        return True
    # A capitalised word beside another is more likely part of a name.
    is_alone = len(turn.tokens) == 1 or (len(turn.tokens) <= _MAX_ANSWER_TOKENS and not original.istitle())
    return (is_direct and topic == "username") or (is_alone and "username" in turn.expected_topics)


def _has_unknown_word(turn: Turn, code: str) -> bool:
    return any(get_rank(word, turn.language) == UNKNOWN_RANK for word in _LETTERS.findall(code))
