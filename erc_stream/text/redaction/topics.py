"""Cues: the words that say what a nearby value is, or what a question asks for."""

import re
from typing import Literal, NamedTuple, cast, get_args

from erc_stream.text.redaction.tables import WORD_END, WORD_START, join_cues

# Where two topics match at one index, the earlier one here wins.
Topic = Literal[
    "card_detail",
    "security_question",
    "government_id",
    "bank",
    "username",
    "reference",
    "email",
    "postal_code",
    "label",
    "birth_date",
    "password",
    "pin",
    "phone",
    "address",
    "expiry",
    "expires",
    "card",
    "digits",
    "record",
    "amount",
    "name",
]
"""Most topics name a kind of personal data. The others:

- `card` is a mention of a card, and `card_detail` names its number or security code.
- `expires` is a verb that means `expiry` only when a card has been mentioned.
- `digits` ("last four", "ending in") means `card_detail` unless the turn names another identifier.
- `record` is a noun such as "order", which labels a long number but asks for none.
- `label` (an error code, a flight) and `amount` introduce numbers that are not personal.
"""

_CUE = re.compile(
    f"{WORD_START}(?=[a-z])(?:{'|'.join(f'(?P<{topic}>{join_cues(topic)})' for topic in get_args(Topic))})"
    f"{WORD_END}"
)


class Cue(NamedTuple):
    start: int
    end: int
    topic: Topic


def find_cues(text: str) -> list[Cue]:
    """Return the cues in normalised `text`, in order."""
    return [Cue(*match.span(), cast(Topic, match.lastgroup)) for match in _CUE.finditer(text)]
