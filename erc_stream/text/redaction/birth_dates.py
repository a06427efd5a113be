"""Dates of birth. Only a cue or a question tells them from other dates."""

import re

from erc_stream.text.redaction.quantities import MONTH, YEAR, has_unit
from erc_stream.text.redaction.tables import WORD_END, WORD_START, join_patterns
from erc_stream.text.redaction.turn import Turn

_PART = rf"(?:\d++|{MONTH}|{join_patterns('ordinals')}{WORD_END})"
_SEPARATOR = (
    rf"[ ,./'-]{{0,3}}(?:(?:{join_patterns('date_connectors')}|{join_patterns('fillers')}),? ){{0,2}}"
)
_DATE = re.compile(rf"{WORD_START}(?<!\d){_PART}(?:{_SEPARATOR}{_PART}){{0,9}}")
_MONTH, _YEAR = re.compile(MONTH), re.compile(rf"{YEAR}\Z")
_MAX_DATE_DIGITS = 9
_MAX_CUE_DISTANCE_TOKENS = 5
_MAX_ANSWER_WORDS = 5


def find_birth_dates(turn: Turn) -> None:
    """Add the dates in `turn` that a cue or a question marks as dates of birth."""
    is_expected = "birth_date" in turn.expected_topics
    if not is_expected and "birth_date" not in turn.topics:
        return
    word_count = turn.count_words(0, len(turn.text))
    for match in _DATE.finditer(turn.text):
        date, start, end = match[0], *match.span()
        digit_count = sum(map(str.isdigit, date))
        has_month = bool(_MONTH.search(date)) and not _MONTH.fullmatch(date)
        if not (has_month or digit_count >= 3) or digit_count > _MAX_DATE_DIGITS:
            continue
        if turn.is_claimed(start, end) or has_unit(turn.text, start, end):
            continue
        before, after = turn.get_cue_before(start), turn.get_cue_after(end)
        cue_distance = turn.get_token_index(start) - turn.get_token_index(before.end) if before else None
        if (
            before
            and cue_distance is not None
            and cue_distance <= _MAX_CUE_DISTANCE_TOKENS
            and before.topic != "name"
        ):
            is_birth_date = before.topic == "birth_date"
        elif after and after.topic == "birth_date" and turn.count_words(end, after.start) <= 2:
            is_birth_date = True
        elif (date.isdigit() and not _YEAR.match(date)) or (
            not is_expected and "birth_date" in turn.found_topics
        ):
            is_birth_date = False
        else:
            is_short = word_count - turn.count_words(start, end) <= _MAX_ANSWER_WORDS
            is_latest_question = "birth_date" in turn.expected_topics[:1]
            is_birth_date = bool(_YEAR.search(date)) or (is_short and (has_month or is_latest_question))
        if is_birth_date:
            turn.add_finding(start, end, "birth_date", "birth_date")
