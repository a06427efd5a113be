"""BRIGHTER, track A: `train/LANGUAGE.csv` and `dev/LANGUAGE.csv`. Each text is a conversation of one turn."""

from pathlib import Path

from erc_stream.errors import InputError
from erc_stream.models.text_encoder.tokenizer import normalize_text
from erc_stream.models.turns import NEUTRAL
from erc_stream.training.data.conversations import Conversation, LabeledTurn, Split
from erc_stream.training.data.corpora.parsing import read_rows

# The English part is personal narrative, of which most is labelled fear.
_LANGUAGES = ("deu", "esp", "ptbr")
_MAX_TEXT_LENGTH = 140  # longer posts are unlike a turn, and cost the most to train on


def read_brighter(directory: Path, split: Split) -> list[Conversation]:
    """Read the short German, Spanish and Portuguese texts of `split` that have at most two emotions."""
    if split != "train" and not (directory / split).is_dir():
        return []
    conversations: list[Conversation] = []
    for path in (directory / split / f"{language}.csv" for language in _LANGUAGES):
        rows = read_rows(path, delimiter=",")
        _, header = next(rows, (1, []))
        for line_number, row in rows:
            if header[:2] != ["id", "text"] or len(row) != len(header) or not {*row[2:]} <= {"0", "1"}:
                raise InputError(
                    f"{path}, line {line_number}: not an id, a text and a 0 or 1 for each emotion; "
                    "use the publisher's file"
                )
            emotions = [label for label, value in zip(header[2:], row[2:], strict=True) if value == "1"]
            if len(emotions) <= 2 and len(row[1]) <= _MAX_TEXT_LENGTH:
                emotion, secondary_emotion, *_ = *(emotions or [NEUTRAL]), None
                turn = LabeledTurn(
                    "author", normalize_text(row[1]), emotion, secondary_emotion=secondary_emotion
                )
                conversations.append((turn,))
    return conversations
