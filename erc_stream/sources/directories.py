"""Listing the recordings and transcripts in a directory."""

import logging
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from erc_stream.errors import InputError
from erc_stream.sources.recordings.media import MEDIA_SUFFIXES
from erc_stream.sources.transcripts.detection import TRANSCRIPT_SUFFIXES

_SUFFIXES = MEDIA_SUFFIXES | TRANSCRIPT_SUFFIXES
# Hidden files, and the lock file of an open workbook.
_IGNORED_PREFIXES = (".", "~$")

_log = logging.getLogger(__name__)


def list_directory(directory: Path, on_error: Callable[[InputError], None]) -> list[Path]:
    """Return the readable types of file under `directory`, sorted by path. Problems go to `on_error`."""

    def report_error(error: OSError) -> None:
        on_error(InputError(f"{error.filename}: cannot be listed ({error.strerror}): check its permissions"))

    paths: list[Path] = []
    skipped: Counter[str] = Counter()
    for parent, directory_names, file_names in directory.walk(on_error=report_error):
        directory_names[:] = [name for name in directory_names if not name.startswith(_IGNORED_PREFIXES)]
        for path in (parent / name for name in file_names if not name.startswith(_IGNORED_PREFIXES)):
            if path.suffix.lower() in _SUFFIXES and not path.is_fifo():
                paths.append(path)
            else:
                skipped[path.suffix.lower() or "no suffix"] += 1
    if skipped:
        counts = ", ".join(f"{suffix} ({count:,})" for suffix, count in skipped.most_common(8))
        _log.warning("%s: skipped files of other types: %s; name a file to have it read", directory, counts)
    if not paths:
        on_error(InputError(f"{directory}: has no recordings or transcripts: check the path"))
    return sorted(paths)
