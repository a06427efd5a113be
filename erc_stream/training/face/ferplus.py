"""Reader for FER+: the FER2013 images, each with ten annotators' votes."""

from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO, StringIO
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from erc_stream.errors import InputError, get_first_line
from erc_stream.models.face.config import FACE_SIZE_PIXELS, FaceCrop
from erc_stream.sources.transcripts.delimited import read_cells
from erc_stream.training.data.corpora.parsing import read_text

LABELS = ("neutral", "joy", "surprise", "sadness", "anger", "disgust", "fear", "contempt")
_VOTE_COLUMNS = ("neutral", "happiness", *LABELS[2:], "unknown", "nf")  # nf: not a face
_SPLIT_BY_USAGE = {"training": "train", "publictest": "dev", "privatetest": "test"}
_LAYOUT_HINT = "specify a directory with fer2013new.csv and fer2013.csv, or with labels.csv and images.zip"

_Row = tuple[str, dict[str, str]]
"""A row's location for error messages, and its cells by column name."""


@dataclass(frozen=True)
class FaceDataset:
    """`images` is [faces, 48, 48]. `votes` is [faces, 10]: `LABELS`, then "unknown" and "not a face"."""

    images: NDArray[np.uint8]
    votes: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.votes)

    def select_faces(self, mask: NDArray[np.bool_]) -> FaceDataset:
        """Return the faces for which `mask` is true."""
        return FaceDataset(self.images[mask], self.votes[mask])


def read_ferplus(directory: Path) -> dict[str, FaceDataset]:
    """Read the train, dev and test splits from `directory`, without unknown and non-face images."""
    is_zipped = (directory / "images.zip").is_file()
    table_path = directory / ("labels.csv" if is_zipped else "fer2013new.csv")
    rows = list(_read_rows(table_path, "usage"))
    splits = np.array([_parse_split(row) for row in rows], str)
    votes = np.array([_parse_votes(row) for row in rows], np.int64).reshape(-1, len(_VOTE_COLUMNS))
    images = (
        _read_zipped_images(directory / "images.zip", rows)
        if is_zipped
        else _read_pixels(directory / "fer2013.csv", rows)
    )
    faces = FaceDataset(np.array(images, np.uint8), votes)
    is_labeled = (votes.argmax(axis=1) < len(LABELS)) & votes.any(axis=1)
    datasets = {
        split: faces.select_faces(is_labeled & (splits == split)) for split in _SPLIT_BY_USAGE.values()
    }
    for usage, split in _SPLIT_BY_USAGE.items():
        if not datasets[split]:
            raise InputError(f'{table_path}: no labelled face has the usage "{usage}"; add some')
    return datasets


def _read_rows(path: Path, required_column: str) -> Iterator[_Row]:
    text = StringIO(read_text(path, _LAYOUT_HINT))
    try:
        rows = list(read_cells(text, required_column))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    for row in rows:
        if row.error:
            raise InputError(f"{path}, {row.location}: {row.error}")
        yield f"{path}, {row.location}", row.fields


def _parse_split(row: _Row) -> str:
    location, cells = row
    if split := _SPLIT_BY_USAGE.get(cells.get("usage", "").lower()):
        return split
    raise InputError(f'{location}: "Usage" must be Training, PublicTest or PrivateTest')


def _parse_votes(row: _Row) -> list[int]:
    location, cells = row
    counts = [cells.get(name, "").removesuffix(".0") for name in _VOTE_COLUMNS]
    for name, count in zip(_VOTE_COLUMNS, counts, strict=True):
        if not count.isdecimal() or len(count) > 6:
            raise InputError(f'{location}: invalid vote count for "{name}"; give a whole number, or 0')
    return list(map(int, counts))


def _read_pixels(path: Path, vote_rows: list[_Row]) -> list[FaceCrop]:
    """Read the images, which are joined to `vote_rows` by row order alone."""
    rows = list(_read_rows(path, "pixels"))
    if list(map(_parse_split, rows)) != list(map(_parse_split, vote_rows)):
        raise InputError(f"{path}: its rows are not those of fer2013new.csv; use both files as published")
    images = []
    for location, cells in rows:
        try:
            images.append(
                np.array(cells.get("pixels", "").split(), np.uint8).reshape(
                    FACE_SIZE_PIXELS, FACE_SIZE_PIXELS
                )
            )
        except ValueError, OverflowError:
            raise InputError(
                f'{location}: "pixels" must be {FACE_SIZE_PIXELS * FACE_SIZE_PIXELS} numbers from 0 to 255'
            ) from None
    return images


def _read_zipped_images(path: Path, rows: list[_Row]) -> list[FaceCrop]:
    try:
        archive = ZipFile(path)
    except (OSError, BadZipFile) as error:
        raise InputError(f"{path}: {get_first_line(error)}; copy it again") from None
    images = []
    with archive:
        for location, cells in rows:
            try:
                image = Image.open(BytesIO(archive.read(cells["path"])), formats=["JPEG", "PNG"])
                images.append(
                    np.asarray(
                        image.convert("L").resize(
                            (FACE_SIZE_PIXELS, FACE_SIZE_PIXELS), Image.Resampling.LANCZOS
                        )
                    )
                )
            except Exception:  # zipfile and Pillow raise many exception types
                raise InputError(f'{location}: "path" must name a valid JPEG or PNG in {path.name}') from None
    return images
