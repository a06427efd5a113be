"""File, label and feature parsing for the corpus readers, with errors that give the location."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from erc_stream.errors import InputError
from erc_stream.training.data.conversations import Clip, Features

EKMAN_LABELS = {
    label: label for label in ("neutral", "joy", "surprise", "sadness", "fear", "disgust", "anger")
}


def read_text(path: Path, hint: str | None = None) -> str:
    """Return the UTF-8 text of `path`. `hint` replaces the advice in the error for an unreadable file."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        hint = hint or f"specify the directory that contains the publisher's {path.name}"
        raise InputError(f"{path}: {error.strerror}; {hint}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def read_rows(path: Path, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the stripped cells of each non-blank row of `path`."""
    rows = csv.reader(io.StringIO(read_text(path)), delimiter=delimiter, strict=True)
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield rows.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {rows.line_num}: {error}; use the publisher's file") from error


def map_emotion_label(label: str, label_map: Mapping[str, str], location: str) -> str:
    """Map a corpus's `label` to an emotion with `label_map`. `location` prefixes the error message."""
    try:
        return label_map[label.strip().lower()]
    except KeyError:
        raise InputError(
            f'{location}: unknown emotion "{label}"; use one of {", ".join(label_map)}'
        ) from None


def parse_features(cells: Sequence[str], location: str) -> Features:
    """Parse `cells` as floats; an empty cell is a missing value (NaN). `location` prefixes the error."""
    try:
        return tuple(float(cell or "nan") for cell in cells)
    except ValueError:
        raise InputError(f"{location}: a feature is not a number; use the publisher's file") from None


def find_clip(path: Path) -> Clip | None:
    """Return a clip of the whole file `path`, or None if the file does not exist."""
    return Clip(str(path)) if path.is_file() else None
