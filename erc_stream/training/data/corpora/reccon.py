"""RECCON's DailyDialog part: `dailydialog_train.json`, `_valid.json` and `_test.json`."""

from pathlib import Path

import msgspec

from erc_stream.errors import InputError
from erc_stream.training.data.conversations import Conversation, LabeledTurn, Split
from erc_stream.training.data.corpora.parsing import EKMAN_LABELS, map_emotion_label, read_text
from erc_stream.training.data.text_augmentation import detokenize

_LABELS = {
    **EKMAN_LABELS,
    **dict.fromkeys(("happiness", "happines", "happy", "excited"), "joy"),
    "sad": "sadness",
    "surprised": "surprise",
    "angry": "anger",
}


class _AnnotatedTurn(msgspec.Struct):
    turn: int
    speaker: str
    utterance: str
    emotion: str
    # Turn numbers, and "b" for a cause that lies outside the text.
    evidence: list[int | str] = msgspec.field(default=[], name="expanded emotion cause evidence")


def read_reccon(directory: Path, split: Split) -> list[Conversation]:
    """Read `split` from `directory`, with emotion and cause labels."""
    path = directory / f"dailydialog_{'valid' if split == 'dev' else split}.json"
    try:
        dialogues = msgspec.json.decode(read_text(path), type=dict[str, tuple[list[_AnnotatedTurn]]])
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: {error}; use the publisher's original annotation") from error
    return [
        tuple(
            LabeledTurn(
                turn.speaker,
                detokenize(turn.utterance),
                map_emotion_label(turn.emotion, _LABELS, f"{path}, {name}, turn {turn.turn}"),
                frozenset(turn.turn - cause for cause in turn.evidence if isinstance(cause, int)),
            )
            for turn in turns
        )
        for name, (turns,) in dialogues.items()
        if turns
    ]
