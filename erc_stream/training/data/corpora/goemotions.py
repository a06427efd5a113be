"""GoEmotions: `train.tsv`, `dev.tsv` and `test.tsv`. Each comment is a conversation of one turn."""

import re
from collections.abc import Mapping
from pathlib import Path

from erc_stream.errors import InputError
from erc_stream.models.text_encoder.tokenizer import normalize_text
from erc_stream.training.data.conversations import Conversation, LabeledTurn, Split
from erc_stream.training.data.corpora.parsing import read_rows

_LABEL_IDS_PATTERN = re.compile(r"\d+(,\d+)*")

# Only labels with an unambiguous equivalent. The publisher's Ekman mapping would map every "thanks" and
# "agreed" to joy, and every question to surprise.
_EMOTION_BY_ID = {
    2: "anger",
    3: "anger",  # annoyance
    9: "sadness",  # disappointment
    11: "disgust",
    13: "joy",  # excitement
    14: "fear",
    16: "sadness",  # grief
    17: "joy",
    19: "fear",  # nervousness
    23: "joy",  # relief
    25: "sadness",
    26: "surprise",
    27: "neutral",
}
_NINE_EMOTION_BY_ID = _EMOTION_BY_ID | {3: "frustration", 6: "confusion"}
_NEUTRAL_SAMPLING_INTERVAL = 4


def read_goemotions_9(directory: Path, split: Split) -> list[Conversation]:
    """Read `split` with nine labels. Neutral comments, the least informative, are undersampled."""
    return [
        comment
        for index, comment in enumerate(read_goemotions(directory, split, _NINE_EMOTION_BY_ID))
        if comment[0].is_emotional or index % _NEUTRAL_SAMPLING_INTERVAL == 0
    ]


def read_goemotions(
    directory: Path, split: Split, emotion_by_id: Mapping[int, str] = _EMOTION_BY_ID
) -> list[Conversation]:
    """Read the comments of `split` whose label ids map to exactly one emotion in `emotion_by_id`."""
    path = directory / f"{split}.tsv"
    conversations: list[Conversation] = []
    for line_number, row in read_rows(path, delimiter="\t"):
        if len(row) != 3 or not _LABEL_IDS_PATTERN.fullmatch(row[1]):
            raise InputError(
                f"{path}, line {line_number}: not a text, label numbers and an id with tabs between; "
                "use the publisher's file"
            )
        labels = map(int, row[1].split(","))
        emotions = {emotion_by_id[label] for label in labels if label in emotion_by_id}
        if len(emotions) == 1:
            conversations.append((LabeledTurn("author", normalize_text(row[0]), emotions.pop()),))
    return conversations
