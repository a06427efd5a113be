"""Numbers that their context shows to be amounts, durations, dates or times.

Every repeat in these patterns is bounded, so the time is linear in the text's length.
"""

import re

from erc_stream.text.redaction.coverage import Coverage
from erc_stream.text.redaction.tables import WORD_END, WORD_START, join_patterns

MONTH = f"{WORD_START}{join_patterns('months')}{WORD_END}"
YEAR = r"(?:19|20) ?(?:\d\d|0 \d)"

_CURRENCY_SIGN = "[$£€¥₹]"
_FIGURE = r"(?:\d{1,3}(?:[,.]\d{3}){1,2}|\d{1,3} \d{3}|\d{1,3} \d\d|\d{1,8})(?:[.,]\d\d?)?(?!\d)"
_RANGE = rf"(?: ?- ?| {join_patterns('ranges')} )"
_UNIT = (
    rf"(?:[ -]?(?:de )?(?:{join_patterns('currencies')}|{join_patterns('units')}){WORD_END}(?!\d)"
    rf"| ?(?:%|{_CURRENCY_SIGN}(?!\d)))"
)
_MEASURE = re.compile(
    rf"(?:{_CURRENCY_SIGN} ?|\b(?:usd|eur|gbp|chf) ){_FIGURE}(?:-{_FIGURE})?"
    rf"|(?<![a-z\d]){_FIGURE}(?:{_RANGE}{_FIGURE})?{_UNIT}"
)

_DAY = r"(?:[0-2]?\d|3[01])"
_CLOCK = r"(?:[01]?\d|2[0-3])[:.h][0-5]\d(?::[0-5]\d)?"
_TIME = rf"(?:{_CLOCK}|(?:[01]?\d|2[0-3])[ -]?(?:[0-5]\d|0 \d))"
_DATE = rf"(?:{_DAY}[/.-]{_DAY}[/.-](?:(?:19|20)\d\d|\d\d)|(?:19|20)\d\d[/-][01]?\d[/-]{_DAY})"
_ORDINAL = rf"(?:{_DAY}(?:[ -]?{join_patterns('ordinals')}|\.)?|{join_patterns('ordinals')})"
_CONNECTOR = rf"(?:{join_patterns('date_connectors')} )?"
_TEMPORAL = re.compile(
    rf"(?<![a-z\d])(?:{_DATE}(?:[ ,t]{{1,2}}{_CLOCK})?"
    rf"|(?:{_ORDINAL} {_CONNECTOR})?{MONTH}(?:\.?,? {_CONNECTOR}(?:{YEAR}|{_ORDINAL}(?:,? {YEAR})?))?"
    rf"|(?:{_TIME}|\d\d?)(?:{_RANGE}{_TIME})? ?{join_patterns('time_suffixes')}"
    rf"|{join_patterns('time_prefixes')} (?:{_DATE}|{_TIME}(?:{_RANGE}{_TIME})?|{_DAY}[/.]{_DAY})"
    rf"|{join_patterns('year_prefixes')} {YEAR}(?:{_RANGE}{YEAR})?"
    rf"|{YEAR}(?= [a-z])|{_DAY}(?:st|nd|rd|th)|24/7)(?![a-z\d])"
)
# These need no context, but only as a whole span: `41.11 11.11` is not two prices.
_SELF_EVIDENT = re.compile(
    rf"{_CLOCK}(?:{_RANGE}{_CLOCK})?|(?:\d{{1,3}},\d{{3}}|\d{{1,4}})\.\d\d|(?:\d{{1,3}}\.\d{{3}}|\d{{1,4}}),\d\d"
)
_SINGLE_NUMBER = re.compile(rf"{_FIGURE}(?:-\d{{1,4}})?")
_UNIT_AFTER = re.compile(_UNIT)


def find_measures(text: str) -> Coverage:
    """Return the indices of normalised `text` that belong to a number with a currency or a unit."""
    return Coverage(len(text), (match.span() for match in _MEASURE.finditer(text)))


def find_dates_and_times(text: str) -> Coverage:
    """Return the indices of normalised `text` that belong to a date, a year or a time of day."""
    return Coverage(len(text), (match.span() for match in _TEMPORAL.finditer(text)))


def is_price_or_clock(figures: str) -> bool:
    return bool(_SELF_EVIDENT.fullmatch(figures))


def is_single_number(figures: str) -> bool:
    """Return whether `figures` is written as one quantity, and not as a sequence of digit groups."""
    return bool(_SINGLE_NUMBER.fullmatch(figures))


def has_unit(text: str, start: int, end: int) -> bool:
    """Return whether the number at `text[start:end]` has a currency sign or a unit."""
    return bool(_UNIT_AFTER.match(text, end) or re.search(_CURRENCY_SIGN, text[max(start - 2, 0) : start]))


def has_unit_word(text: str, end: int) -> bool:
    """Return whether a word such as "dollars" or "days" follows the number that ends at index `end`."""
    match = _UNIT_AFTER.match(text, end)
    return match is not None and match[0][-1].isalpha()
