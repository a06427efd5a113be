"""Labelled CSV corpora: one file, or a directory with `train.csv`, `dev.csv` and `test.csv`."""

import io
import re
from collections import defaultdict
from pathlib import Path

from erc_stream.errors import InputError
from erc_stream.records.chunks import TextChunk
from erc_stream.sources.transcripts.delimited import read_table
from erc_stream.sources.transcripts.rows import Row, convert_row_to_chunk
from erc_stream.training.data.conversations import LISTENER_COUNT, Clip, Conversation, LabeledTurn, Split
from erc_stream.training.data.corpora.parsing import read_text

_COLUMNS = {"emotion", "also", "upset", "causes", "media", "channel"}
_LABEL_PATTERN = re.compile(r"[^\x00-\x1f\x7f-\x9f]{1,40}")
# A spreadsheet or pandas may write turn 3 as 3.0.
_NUMBER_PATTERN = re.compile(r"([1-9]\d{0,8})(?:\.0)?")


def read_labeled_csv(path: Path, split: Split) -> list[Conversation]:
    """Read `split` from the directory `path`, where only `train` is required, or all of the file `path`."""
    if path.is_dir():
        path = path / f"{split}.csv"
        if split != "train" and not path.exists():
            return []
    text = read_text(path, "specify a labelled CSV file, or a directory that contains train.csv")
    try:
        rows = list(read_table(io.StringIO(text), extra_fields=_COLUMNS))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not any(row.get_string("emotion") for row in rows):
        raise InputError(f'{path}: no labels; put them in a column named "emotion"')
    rows_by_conversation: defaultdict[str | None, list[Row]] = defaultdict(list)
    for row in rows:
        # As in `analyze`, pause, end and totals rows are not turns.
        if row.error or row.get_string("text") or row.get_string("emotion"):
            rows_by_conversation[row.get_string("conversation")].append(row)
    has_causes = any(row.get_string("causes") for row in rows)
    return [_parse_conversation(turns, path, has_causes) for turns in rows_by_conversation.values()]


def read_labeled_parts(directory: Path, split: Split) -> list[Conversation]:
    """Read the labelled CSV files `SPLIT*.csv` in `directory`."""
    if not any(directory.glob("*.csv")):
        raise InputError(
            f"{directory}: no CSV file; specify the directory that contains train.csv or its parts"
        )
    paths = sorted(directory.glob(f"{split}*.csv"))
    return [conversation for path in paths for conversation in read_labeled_csv(path, split)]


def _parse_conversation(rows: list[Row], path: Path, has_causes: bool) -> Conversation:
    turns = []
    for number, row in enumerate(rows, 1):
        try:
            chunk = convert_row_to_chunk(row, "labelled")
            if not isinstance(chunk, TextChunk) or not (chunk.text or row.get_string("media")):
                raise InputError('a label with no "text": add the words, or remove the row')
            emotion, secondary_emotion = _parse_label(row, "emotion"), _parse_label(row, "also")
            causes = (
                frozenset(number - cause for cause in _parse_causes(row, len(rows))) if has_causes else None
            )
            clip = _parse_clip(row, chunk, path)
            turns.append(
                LabeledTurn(
                    chunk.speaker,
                    chunk.text,
                    emotion,
                    causes,
                    clip=clip,
                    secondary_emotion=secondary_emotion,
                    upset_fraction=_parse_upset_fraction(row),
                )
            )
        except InputError as error:
            raise InputError(f"{path}, {row.location}: {error}") from None
    return tuple(turns)


def _parse_label(row: Row, column: str) -> str | None:
    label = (row.get_string(column) or "").lower() or None
    if label and not _LABEL_PATTERN.fullmatch(label):
        raise InputError(f'"{column}" must be one line of at most 40 characters')
    return label


def _parse_upset_fraction(row: Row) -> float | None:
    if not (votes := row.get_string("upset")):
        return None
    if not re.fullmatch(r"[0-9](\.0)?", votes):
        raise InputError(f'"upset" must be a number of listeners from 0 to {LISTENER_COUNT}')
    return float(votes) / LISTENER_COUNT


def _parse_causes(row: Row, turn_count: int) -> list[int]:
    matches = [
        _NUMBER_PATTERN.fullmatch(word) for word in re.findall(r"[^\s,;]+", row.get_string("causes") or "")
    ]
    causes = [int(match[1]) for match in matches if match and int(match[1]) <= turn_count]
    if len(causes) < len(matches):
        raise InputError(f'"causes" must be turn numbers from 1 to {turn_count}, with spaces between')
    return causes


def _parse_clip(row: Row, chunk: TextChunk, path: Path) -> Clip | None:
    """Return the row's clip. As in serving, an agent's voice and face are never used."""
    media, channel = row.get_string("media"), row.get_string("channel")
    if media is None or chunk.role == "agent":
        return None
    number = _NUMBER_PATTERN.fullmatch(channel or "")
    if channel and not number:
        raise InputError('"channel" must be a whole number from 1')
    return Clip(str(path.parent / media), chunk.start or 0.0, chunk.end, int(number[1]) if number else None)
