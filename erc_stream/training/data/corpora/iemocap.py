"""IEMOCAP: `Session1` to `Session5`, each with `dialog/transcriptions` and `dialog/EmoEvaluation`.

The voice comes from `sentences/wav`, if it is there. The video shows both actors at once, and is not read.
"""

import re
from pathlib import Path

from erc_stream.errors import InputError
from erc_stream.models.text_encoder.tokenizer import normalize_text
from erc_stream.training.data.conversations import Conversation, LabeledTurn, Split
from erc_stream.training.data.corpora.parsing import find_clip, map_emotion_label, read_text

_SESSIONS = {"train": (1, 2, 3), "dev": (4,), "test": (5,)}
_UTTERANCE_PATTERN = re.compile(
    r"^(?P<id>Ses\w+_(?P<actor>[FM])\w{3}) \[(?P<start>\d+\.\d+)-[\d.]+\]:(?P<text>.*)", re.M
)
_ANNOTATION_PATTERN = re.compile(r"^\[[\d. -]+\]\s+(Ses\w+)\s+(\w+)", re.M)
_NO_AGREEMENT_LABELS = ("xxx", "oth")
_LABELS = {
    "neu": "neutral",
    "hap": "joy",
    "exc": "joy",
    "sur": "surprise",
    "sad": "sadness",
    "fea": "fear",
    "dis": "disgust",
    "ang": "anger",
    "fru": "frustration",
}


def read_iemocap(directory: Path, split: Split) -> list[Conversation]:
    """Read the sessions of `split`. A turn without annotator agreement becomes a context turn."""
    conversations = []
    for number in _SESSIONS[split]:
        session = directory / f"Session{number}"
        transcripts = sorted(session.glob("dialog/transcriptions/Ses*.txt"))
        if not transcripts:
            raise InputError(
                f"{session}: no dialog/transcriptions; "
                "specify the directory that contains the publisher's sessions"
            )
        conversations += [_read_dialogue(session, path) for path in transcripts]
    return conversations


def _read_dialogue(session: Path, transcript: Path) -> Conversation:
    annotation_path = session / "dialog" / "EmoEvaluation" / transcript.name
    labels = {
        name: map_emotion_label(label, _LABELS, f"{annotation_path}, {name}")
        for name, label in _ANNOTATION_PATTERN.findall(read_text(annotation_path))
        if label not in _NO_AGREEMENT_LABELS
    }
    utterances = sorted(
        _UTTERANCE_PATTERN.finditer(read_text(transcript)), key=lambda line: float(line["start"])
    )
    if not any(line["id"] in labels for line in utterances):
        raise InputError(
            f"{transcript}: no utterance has a label in {annotation_path}; use the publisher's files"
        )
    audio_directory = session / "sentences" / "wav" / transcript.stem
    return tuple(
        LabeledTurn(
            line["actor"],
            normalize_text(line["text"]),
            labels.get(line["id"]),
            clip=find_clip(audio_directory / f"{line['id']}.wav"),
        )
        for line in utterances
    )
