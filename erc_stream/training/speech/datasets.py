"""Reading the speech that an adapter trains on: recordings, and tables of transcribed clips."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from erc_stream.errors import InputError
from erc_stream.records.languages import parse_language
from erc_stream.records.segments import SAMPLE_RATE
from erc_stream.sources.input_file import InputFile
from erc_stream.sources.transcripts.columns import map_columns
from erc_stream.sources.transcripts.delimited import split_table
from erc_stream.sources.transcripts.tables import skip_filler_records
from erc_stream.training.data.recordings import list_audio_files, read_mono, read_utterances
from erc_stream.training.speech.clips import AsrClip

NO_SPEECH_TEXT = "[no speech]"
_SPEECH_PAD_SECONDS = 0.2
_COLUMN_ALIASES = {
    "file": ["file", "filename", "path", "audio"],
    "start": ["start"],
    "end": ["end"],
    "text": ["text", "transcript"],
    "language": ["language", "lang"],
}


def read_clips(locations: Sequence[Path], language: str = "en") -> list[AsrClip]:
    """Read each of `locations`: a CSV or TSV of clips, or a recording or directory, which is segmented.

    A clip is in `language` unless its row names another.
    """
    clips = []
    for location in locations:
        if location.suffix.lower() in (".csv", ".tsv"):
            clips += _read_clip_table(location, language)
        else:
            paths = list_audio_files(location) if location.is_dir() else [location]
            clips += [
                AsrClip(samples, language=language) for path in paths for _, samples in read_utterances(path)
            ]
    return clips


def _read_clip_table(path: Path, default_language: str) -> list[AsrClip]:
    def score_header(cells: list[str]) -> int:
        columns = map_columns(cells, {}, aliases=_COLUMN_ALIASES)
        return len(columns) if "file" in columns else 0

    table, read_recording, clips = InputFile(path), lru_cache(2)(read_mono), []
    with table.open_text() as text:
        try:
            _, header, records = split_table(text, score_header, "file")
        except InputError as error:
            raise table.create_error(str(error)) from None
        columns = map_columns(header, {}, aliases=_COLUMN_ALIASES)
        for location, cells, error_message in skip_filler_records(header, records):
            if error_message:
                raise InputError(f"{path}, {location}: {error_message}")
            row = {field: cells[index].strip() for field, index in columns.items() if index < len(cells)}
            samples = read_recording(path.parent / row.get("file", ""))
            try:
                start, end = (row.get(field, "").replace(",", ".") for field in ("start", "end"))
                first = int((float(start or 0) - _SPEECH_PAD_SECONDS) * SAMPLE_RATE)
                last = int((float(end) + _SPEECH_PAD_SECONDS) * SAMPLE_RATE) if end else len(samples)
            except ValueError, OverflowError:
                raise InputError(f'{path}, {location}: "start" and "end" must be seconds') from None
            if not len(samples := samples[max(first, 0) : max(last, 0)]):
                raise InputError(f'{path}, {location}: the file has no audio from "start" to "end"')
            reference = row.get("text") or None
            try:
                language = parse_language(row.get("language") or default_language)
            except InputError as error:
                raise InputError(f"{path}, {location}: {error}") from None
            clips.append(AsrClip(samples.copy(), "" if reference == NO_SPEECH_TEXT else reference, language))
    return clips
