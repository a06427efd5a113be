"""MELD: `train_sent_emo.csv`, `dev_sent_emo.csv` and `test_sent_emo.csv`.

The directory may also contain MELD.Raw's video directories, or SpeechCueLLM's voice features in `prosody/`.
"""

from collections import defaultdict
from pathlib import Path

from erc_stream.errors import InputError
from erc_stream.models.text_encoder.tokenizer import normalize_text
from erc_stream.training.data.conversations import Conversation, Features, LabeledTurn, Split
from erc_stream.training.data.corpora.parsing import (
    EKMAN_LABELS,
    find_clip,
    map_emotion_label,
    parse_features,
    read_rows,
)

_COLUMNS = ("Utterance", "Speaker", "Emotion", "Dialogue_ID", "Utterance_ID")
_VIDEO_DIRECTORIES = {
    "train": "train_splits",
    "dev": "dev_splits_complete",
    "test": "output_repeated_splits_test",
}


def read_meld(directory: Path, split: Split) -> list[Conversation]:
    """Read `split` from `directory`, with emotion labels and no cause labels."""
    path = directory / f"{split}_sent_emo.csv"
    rows = read_rows(path, delimiter=",")
    _, header = next(rows, (0, []))
    for column in _COLUMNS:
        if column not in header:
            raise InputError(
                f'{path}: no "{column}" column (found: {", ".join(header)}); '
                "use the publisher's comma-separated file"
            )
    prosody = _read_prosody(directory / "prosody" / f"meld_{split}_audio_features.csv")
    dialogues: defaultdict[int, dict[int, LabeledTurn]] = defaultdict(dict)
    for line_number, row in rows:
        location = f"{path}, line {line_number}"
        if len(row) != len(header):
            raise InputError(f"{location}: {len(row)} cells under {len(header)} columns; correct the row")
        text, speaker, label, dialogue, utterance = (row[header.index(column)] for column in _COLUMNS)
        if not (dialogue.isdecimal() and utterance.isdecimal()):
            raise InputError(f"{location}: Dialogue_ID and Utterance_ID must be whole numbers")
        if int(utterance) in dialogues[int(dialogue)]:
            raise InputError(f"{location}: dialogue {dialogue} has two utterances {utterance}; keep one")
        name = f"dia{int(dialogue)}_utt{int(utterance)}"
        dialogues[int(dialogue)][int(utterance)] = LabeledTurn(
            speaker,
            normalize_text(text),
            map_emotion_label(label, EKMAN_LABELS, location),
            utterance_id=f"{split}_{name}",
            clip=find_clip(directory / _VIDEO_DIRECTORIES[split] / f"{name}.mp4"),
            voice=prosody.get(name),
        )
    return [tuple(turns[number] for number in sorted(turns)) for turns in dialogues.values()]


def _read_prosody(path: Path) -> dict[str, Features]:
    if not path.exists():
        return {}
    rows = read_rows(path, delimiter=",")
    _, header = next(rows, (0, []))
    prosody = {}
    for line_number, row in rows:
        if len(row) != len(header):
            raise InputError(
                f"{path}, line {line_number}: {len(row)} cells under {len(header)} columns; correct the row"
            )
        prosody[row[0].removesuffix(".wav")] = parse_features(row[1:], f"{path}, line {line_number}")
    return prosody
