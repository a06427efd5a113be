"""Readers for CREMA-D's metadata tables: the listeners' votes and the actors' demographics."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from erc_stream.errors import InputError
from erc_stream.training.data.corpora.parsing import read_rows, read_text

LABELS = ("anger", "disgust", "fear", "joy", "neutral", "sadness")


def read_votes(directory: Path) -> dict[str, tuple[float, ...]]:
    """Return each clip's vote distribution over `LABELS`, from the audio-only ratings in `directory`."""
    votes: dict[str, tuple[float, ...]] = {}
    for location, (name, *cells) in _read_table(directory, "tabulatedVotes.csv", ["filename", *"adfhns"]):
        counts = [_parse_count(cell, location) for cell in cells]
        if not any(counts):
            raise InputError(f"{location}: no votes; use the publisher's file")
        # The audio-only rows precede the video-only and the audiovisual rows.
        votes.setdefault(name, tuple(count / sum(counts) for count in counts))
    return votes


def read_actors(directory: Path) -> dict[str, tuple[str, int]]:
    """Return each actor's sex and age, from the table in `directory`."""
    rows = _read_table(directory, "VideoDemographics.csv", ["actorid", "sex", "age"])
    return {actor: (sex.lower(), _parse_count(age, location)) for location, (actor, sex, age) in rows}


def _read_table(directory: Path, name: str, columns: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    path = min(directory.rglob(name), default=directory / name)
    header: list[str] = []
    for line_number, cells in read_rows(path, max(",;\t|", key=read_text(path).count)):
        if not set(columns) <= set(header):
            header = [cell.lower() for cell in cells]
        elif len(cells) < len(header):
            raise InputError(f"{path}, line {line_number}: cells are missing; use the publisher's file")
        else:
            yield f"{path}, line {line_number}", [cells[header.index(column)] for column in columns]
    if not set(columns) <= set(header):
        raise InputError(f"{path}: no header with {', '.join(columns)}; use the publisher's file")


def _parse_count(cell: str, location: str) -> int:
    if not cell.isdecimal() or len(cell) > 9:
        raise InputError(f"{location}: a count or age is not a whole number; use the publisher's file")
    return int(cell)
