"""Public customer-service sentences with their intents. `directory` has each set as it is published."""

import gzip
import json
from pathlib import Path
from typing import NamedTuple

_OPENING_TURN_COUNT = 4
_MIN_REASON_WORD_COUNT = 6


class AbcdChat(NamedTuple):
    """`turns` are (role, text) pairs, and `flow` is one of ten kinds of request, which `subflow` refines."""

    id: str
    flow: str
    subflow: str
    turns: list[tuple[str, str]]


def read_abcd_chats(directory: Path, split: str) -> list[AbcdChat]:
    """Return the chats of the publisher's `split`, without the rows of the agent's actions."""
    with gzip.open(directory / "abcd" / "abcd_v1.1.json.gz") as file:
        return [
            AbcdChat(
                str(chat["convo_id"]),
                chat["scenario"]["flow"],
                chat["scenario"]["subflow"],
                [(role, text) for role, text in chat["original"] if role != "action" and text.strip()],
            )
            for chat in json.load(file)[split]
        ]


def guess_reason(chat: AbcdChat) -> str:
    """Return the customer's first turn that is long enough to say why they wrote."""
    texts = [text for role, text in chat.turns if role == "customer"][:_OPENING_TURN_COUNT]
    return next((text for text in texts if len(text.split()) >= _MIN_REASON_WORD_COUNT), max(texts, key=len))


def read_natcs_intents(directory: Path, domain: str) -> list[list[tuple[str, str]]]:
    """Return the (text, intent) pairs of the customer in each call of `domain`."""
    with gzip.open(directory / "natcs" / f"{domain}.jsonl.gz") as file:
        return [
            [
                (turn["utterance"], f"{domain} {turn['intents'][0]}")
                for turn in json.loads(line)["turns"]
                if turn["intents"] and turn["speaker_role"] == "Customer"
            ]
            for line in file
        ]
