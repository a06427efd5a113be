"""Plain text in which each turn begins with "Name:", with or without a time."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import TextIO

from erc_stream.errors import InputError
from erc_stream.sources.transcripts.cleanup import normalize_text
from erc_stream.sources.transcripts.rows import ReadContext, Row, read_document
from erc_stream.sources.transcripts.turns import is_speaker_name

MAX_CHARACTERS = 32_000_000

_DATE = r"(?:\d{1,4}[/.-]\d\d?[/.-]\d{1,4}|[A-Z][a-z]{2,8} \d\d?,? \d{4}|\d\d? [A-Z][a-z]{2,8} \d{4})"
_CLOCK = r"\d{1,3}:\d\d(?::\d\d)?(?:[.,]\d{1,6})?(?:\s?[AaPp]\.?[Mm]\b\.?)?(?:Z| UTC| GMT|[+-]\d\d:?\d\d\b)?"
_TIME = rf"(?P<start>(?:{_DATE}(?:,? |T))?{_CLOCK}|\d{{1,5}}\.\d{{1,3}}(?=s?\s?[\])-]))s?"
_SPAN = rf"[\[(]?{_TIME}(?:\s?(?:-->|->|[-\u2013])\s?(?P<end>{_CLOCK}|\d{{1,5}}\.\d{{1,3}})s?)?[\])]?"
_NAME = r"(?:[-*>]{1,2} )?\*{0,2}\[?(?P<speaker>(?:[^\W\d_]|\+\d)[^:!?\"\[\]*\t]{0,59}?)\]?\*{0,2}"
_TEXT = r"\s?[:\uff1a]\*{0,2}(?!//|\d\d\b(?!\s\w))\s*(?P<text>.*)"
_TURN_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        rf"{_SPAN}\s*(?:[-\u2013|:]\s*)?{_NAME}{_TEXT}",  # [14:00:05] Maria: Hello
        rf"{_NAME}\s*(?:[-\u2013]\s|(?=[\[(])|\s){_SPAN}{_TEXT}",  # Maria (14:00:05): Hello
        rf"{_NAME}(?:\s+[-\u2013]\s|\s*(?=[\[(])|\s+){_SPAN}(?P<text>)$",  # Maria  0:05, then the words
        rf"{_SPAN}\s*(?:[-\u2013|]\s*)?{_NAME}(?P<text>)$",  # [0:05] Maria, then the words
        rf"{_NAME}{_TEXT}",
    )
]
_TIME_AND_NAME_PATTERN_INDEX = 3  # the index of the pattern that a short unlabelled turn matches too
# [00:04.000 --> 00:09.000] Hello, as Whisper prints it
_UNLABELLED_SPAN = re.compile(rf"(?=[\[(]){_SPAN}\s+(?P<text>\S.*)")
_TIME_ONLY = re.compile(_SPAN)
_TIMED_EVENT = re.compile(rf"{_SPAN}\W{{1,9}}.{{0,99}}\b(?:joined|left|ended|transferred)\b", re.IGNORECASE)
_HORIZONTAL_RULE = re.compile(r"[-=_*]{3,}")
# Labels of a file's heading, or within a message.
_NOT_SPEAKERS = re.compile(
    r"date|time|subject|title|topic|duration|started|ended|participants|attendees|department|queue|tags|url|"
    r"transcript|note|notes|nb|p\.?s\.?|re|to|from|cc|e-?mail|phone|tel|name|address|order|error|total|"
    r"status|reason|example|update|step \d+|"
    r".*\b(?:id|number|name|address|code|date|time|started|ended|transcript)",
    re.IGNORECASE,
)
_MAX_LABEL_LENGTH = 200


def is_plain_transcript(lines: list[str]) -> bool:
    """Return whether some of `lines` begin a turn."""
    return any(_find_turns([normalize_text(line).strip() for line in lines]))


def read_plain_text(text: TextIO, context: ReadContext) -> Iterator[Row]:
    """Yield a row for each turn. A line with no label continues the turn before it."""
    content = read_document(text, context, MAX_CHARACTERS)
    lines = [normalize_text(line).strip() for line in content.split("\n")]
    turns = _find_turns(lines)
    if not any(turns):
        raise InputError('has no lines such as "Agent: Hello": begin each turn with its speaker and a colon')
    rows: list[tuple[Row, list[str]]] = []
    start, skipped_count = None, 0
    for number, (line, fields) in enumerate(zip(lines, turns, strict=True), 1):
        if fields:
            rows.append((Row(f"line {number}", {"start": start} | fields), [fields["text"]]))
            start = None
        elif (match := _TIME_ONLY.fullmatch(line)) and any(turns[number : number + 1]):
            start = match["start"]
        elif line and (not rows or _TIMED_EVENT.match(line)):
            skipped_count += 1
        elif line and not _HORIZONTAL_RULE.fullmatch(line):
            rows[-1][1].append(line)
    if skipped_count:
        context.add_notice(f"{skipped_count:,} line(s) of heading or of chat events are skipped")
    for row, parts in rows:
        row.fields["text"] = " ".join(parts).strip()
        yield row


def _find_turns(lines: list[str]) -> list[dict[str, str] | None]:
    """Return the fields of each line that begins a turn, and None for each other line."""
    matches = [_match_label(line) for line in lines]
    spans = [_UNLABELLED_SPAN.match(line) for line in lines]
    labels = [match and match[0] != _TIME_AND_NAME_PATTERN_INDEX for match in matches]
    unlabelled_count = sum(1 for span, label in zip(spans, labels, strict=True) if span and not label)
    if 2 * unlabelled_count > sum(map(bool, lines)):
        return [span and {key: value for key, value in span.groupdict().items() if value} for span in spans]
    label_counts = Counter(fields["speaker"] for _, fields in filter(None, matches))
    named = [
        match
        if match
        and not _NOT_SPEAKERS.fullmatch(speaker := match[1]["speaker"])
        and (is_speaker_name(speaker, label_counts) or (match[0] == 0 and len(speaker.split()) <= 4))
        else None
        for match in matches
    ]
    # A file has one layout, so "Friday 10:30" within a message is not a label. Only the time is optional.
    pattern_counts = Counter(index for index, _ in filter(None, named))
    layout = max(sorted(pattern_counts), key=pattern_counts.__getitem__, default=0)
    speakers = {fields["speaker"] for index, fields in filter(None, named) if index == layout}
    return [
        match[1] if match and (match[0] in (0, layout) or match[1]["speaker"] in speakers) else None
        for match in named
    ]


def _match_label(line: str) -> tuple[int, dict[str, str]] | None:
    """Return the index of the first of `_TURN_PATTERNS` that matches `line`, and the fields."""
    head = line.lstrip("\u200e\ufeff")
    for index, pattern in enumerate(_TURN_PATTERNS):
        if match := pattern.match(head[:_MAX_LABEL_LENGTH]):
            fields = {key: value.strip() for key, value in match.groupdict().items() if value is not None}
            return index, fields | {"text": head[match.start("text") :]}
    return None
