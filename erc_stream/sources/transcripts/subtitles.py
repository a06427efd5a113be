"""WebVTT and SRT transcripts."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TextIO

from webvtt import Caption, WebVTT
from webvtt.errors import MalformedCaptionError, MalformedFileError

from erc_stream.errors import InputError
from erc_stream.sources.transcripts.cleanup import normalize_text
from erc_stream.sources.transcripts.rows import ReadContext, Row, read_document
from erc_stream.sources.transcripts.turns import SpeechSpan, is_speaker_name, join_turns

MAX_CHARACTERS = 10_000_000

# Roll-up captions follow each other without a gap.
_MAX_ROLL_UP_GAP_SECONDS = 0.1
_MAX_ROLL_UP_LINES = 4

# The parser gives a cue's voices apart from its words, and none for SRT. So they go through it as text,
# between two private-use characters.
_VOICE_TAG = re.compile(r"<v(?:\.[^\s<>]{1,99})?[ \t]([^<>\n]{1,256})>")
_VOICE = re.compile("\ue000([^\ue000\ue001]*)\ue001")
_LABEL = re.compile(r"^(?:- ?|>> ?)?\[?([^\W\d_][^:!?\"\[\]\n]{0,59})\]?:(?:\s|$)", re.MULTILINE)
# YouTube begins a cue with a line of one space, which must not end it.
_BLANK_FIRST_LINE = re.compile(r"(-->.{0,200}\n)[ \t]+\n(?=\S)(?!(?:.*\n)?.*-->)")
_WHITESPACE_LINE = re.compile(r"^[ \t]+$", re.MULTILINE)


def read_subtitles(text: TextIO, context: ReadContext) -> Iterator[Row]:
    """Yield the cues of a WebVTT or SRT file as turns."""
    content = read_document(text, context, MAX_CHARACTERS)
    content = _BLANK_FIRST_LINE.sub(r"\1", "\n".join(map(normalize_text, content.split("\n"))))
    content = _WHITESPACE_LINE.sub("", content)
    content = _VOICE_TAG.sub("\ue000\\1\ue001", content).replace("</v>", "")
    body = content.lstrip()
    try:
        parsed = WebVTT.from_string(body, format="vtt" if body.startswith("WEBVTT") else "srt")
    except MalformedFileError, MalformedCaptionError:
        raise InputError(
            'is not WebVTT or SRT: it must begin with "WEBVTT", or with a numbered cue'
        ) from None
    blank_line_count = content.count("\n", 0, len(content) - len(body))
    for issue in parsed.parse_issues:
        error = "not a cue: it needs times such as 00:00:12.400 --> 00:00:14.100, then its words"
        yield Row(f"line {issue.line + blank_line_count}", error=error)
    cues = sorted(parsed.captions, key=lambda cue: cue.start_in_milliseconds)
    for speech in join_turns(_attribute_speakers(cues)):
        yield Row(f"the cue at {speech.start:g} s", vars(speech))


def _attribute_speakers(cues: Sequence[Caption]) -> Iterator[SpeechSpan]:
    """Each cue's words by speaker. Words with no label continue the speaker before them."""
    texts = _remove_repeated_lines(cues)
    label_pattern = _VOICE if any(map(_VOICE.search, texts)) else _LABEL
    label_counts = Counter(match[1] for text in texts if (match := label_pattern.match(text)))
    speaker = None
    for cue, text in zip(cues, texts, strict=True):
        labels = [
            match
            for match in label_pattern.finditer(text)
            if label_pattern is _VOICE or is_speaker_name(match[1], label_counts)
        ]
        for label, following in zip([None, *labels], [*labels, None], strict=True):
            speaker = label[1].strip() if label else speaker
            words = text[label.end() if label else 0 : following.start() if following else None].split()
            if words:
                start, end = cue.start_in_milliseconds / 1000, cue.end_in_milliseconds / 1000
                yield SpeechSpan(speaker, " ".join(words), start, end)


def _remove_repeated_lines(cues: Sequence[Caption]) -> list[str]:
    """Return each cue's text. In roll-up captions, that excludes the lines kept from the previous cue."""
    lines = [[line.strip() for line in cue.text.splitlines() if line.strip()] for cue in cues]
    overlaps = [0] * len(cues)
    for index in range(1, len(cues)):
        gap_seconds = (cues[index].start_in_milliseconds - cues[index - 1].end_in_milliseconds) / 1000
        if gap_seconds <= _MAX_ROLL_UP_GAP_SECONDS:
            previous, current = lines[index - 1], lines[index]
            counts = range(min(len(current), _MAX_ROLL_UP_LINES), 0, -1)
            overlaps[index] = next((count for count in counts if previous[-count:] == current[:count]), 0)
    # A speaker who says "No." in two cues repeats a whole cue. Only roll-up captions extend one.
    if not any(0 < overlap < len(current) for overlap, current in zip(overlaps, lines, strict=True)):
        return [cue.text for cue in cues]
    return ["\n".join(current[overlap:]) for overlap, current in zip(overlaps, lines, strict=True)]
