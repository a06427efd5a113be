"""ECF: `train.txt`, `dev.txt`, `test.txt`, and `all_data_pair_ECFvsMELD.txt` for MELD's ids.

A dialogue is a line with its number and length, a line of (emotion turn, cause turn) pairs, and
then `number | speaker | emotion | text | source` for each turn.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from erc_stream.errors import InputError
from erc_stream.training.data.conversations import Conversation, LabeledTurn, Split
from erc_stream.training.data.corpora.parsing import EKMAN_LABELS, map_emotion_label, read_text
from erc_stream.training.data.text_augmentation import detokenize

_HEADER_PATTERN = re.compile(r"(\d+)\s+(\d+)")
_PAIR_PATTERN = re.compile(r"\((\d+), ?(\d+)\)")
_TURN_PATTERN = re.compile(r"\d+ \| (?P<speaker>.*?) \| (?P<label>.*?) \| (?P<text>.*) \| ?(?P<source>.*)")


@dataclass
class _Dialogue:
    location: str
    number: int
    length: int
    pairs: list[tuple[int, int]] = field(default_factory=list)
    turns: list[re.Match[str]] = field(default_factory=list)


def read_ecf(directory: Path, split: Split) -> list[Conversation]:
    """Read `split` from `directory`, with emotion and cause labels."""
    dialogues = list(_parse_dialogues(directory / f"{split}.txt"))
    utterance_ids = {
        (dialogue.number, number): turn["source"]
        for dialogue in _parse_dialogues(directory / "all_data_pair_ECFvsMELD.txt")
        for number, turn in enumerate(dialogue.turns, 1)
    }
    return [
        tuple(
            LabeledTurn(
                turn["speaker"],
                detokenize(turn["text"]),
                map_emotion_label(turn["label"], EKMAN_LABELS, f"{dialogue.location}, turn {number}"),
                frozenset(number - cause for effect, cause in dialogue.pairs if effect == number),
                utterance_ids.get((dialogue.number, number)) or None,
            )
            for number, turn in enumerate(dialogue.turns, 1)
        )
        for dialogue in dialogues
    ]


def _parse_dialogues(path: Path) -> Iterator[_Dialogue]:
    dialogues: list[_Dialogue] = []
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        location = f"{path}, line {number}"
        if header := _HEADER_PATTERN.fullmatch(line):
            dialogues.append(_Dialogue(location, int(header[1]), int(header[2])))
        elif dialogues and (turn := _TURN_PATTERN.fullmatch(line)):
            dialogues[-1].turns.append(turn)
        elif dialogues and _PAIR_PATTERN.match(line):
            dialogues[-1].pairs = [(int(effect), int(cause)) for effect, cause in _PAIR_PATTERN.findall(line)]
        elif line:
            raise InputError(f"{location}: not a header, pairs or a turn; use the publisher's file")
    for dialogue in dialogues:
        if len(dialogue.turns) != dialogue.length:
            raise InputError(
                f"{dialogue.location}: {dialogue.length} turns announced and "
                f"{len(dialogue.turns)} found; download the file again"
            )
        yield dialogue
