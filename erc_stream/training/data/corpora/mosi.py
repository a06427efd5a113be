"""CMU-MOSI as contextual-multimodal-fusion publishes it: features and a binary sentiment for each segment.

`transcripts.csv` has the words, `audio/audio_train0.csv` and its like the features with the label last,
and `rows_train.txt` and `rows_test.txt` name their rows. There is no dev split.
"""

import re
from collections import defaultdict
from pathlib import Path

from erc_stream.errors import InputError
from erc_stream.training.data.conversations import Conversation, Features, LabeledTurn, Split
from erc_stream.training.data.corpora.parsing import map_emotion_label, parse_features, read_rows, read_text

_SEGMENT_PATTERN = re.compile(r"(.+)_(\d+)")
_LABELS = {"0": "negative", "1": "positive"}


def read_mosi(directory: Path, split: Split) -> list[Conversation]:
    """Read `split` from `directory`. Each video is a conversation with one speaker."""
    if split == "dev":
        return []
    index_path = directory / f"rows_{split}.txt"
    names = read_text(index_path).split()
    transcripts = {row[0]: row[1] for _, row in read_rows(directory / "transcripts.csv", ",") if len(row) > 1}
    voices, faces = (
        _read_features(directory / modality / f"{modality}_{split}0.csv", len(names))
        for modality in ("audio", "video")
    )
    videos: defaultdict[str, dict[int, LabeledTurn]] = defaultdict(dict)
    for name, voice, face in zip(names, voices, faces, strict=True):
        segment = _SEGMENT_PATTERN.fullmatch(name)
        if segment is None or name not in transcripts:
            raise InputError(
                f'{index_path}: "{name}" is not a segment in transcripts.csv; download both again'
            )
        label = map_emotion_label(f"{voice[-1]:g}", _LABELS, f"{directory / 'audio'}, {name}")
        # The transcripts are upper case, which the encoder would interpret as shouting.
        text = re.sub(r"\bi\b", "I", transcripts[name].capitalize())
        videos[segment[1]][int(segment[2])] = LabeledTurn(
            "speaker", text, label, voice=voice[:-1], face=face[:-1]
        )
    return [tuple(turns[number] for number in sorted(turns)) for turns in videos.values()]


def _read_features(path: Path, expected_row_count: int) -> list[Features]:
    rows = [parse_features(row, f"{path}, line {line_number}") for line_number, row in read_rows(path, ",")]
    if len(rows) != expected_row_count or len(set(map(len, rows))) > 1:
        raise InputError(f"{path}: not {expected_row_count} rows of one length; download it again")
    return rows
