"""The redaction state of one conversation."""

from msgspec import Struct, field


class RedactionState(Struct, omit_defaults=True):
    """Bounded state between turns. It holds times, counts and salted hashes, never text that was said."""

    mask_until: float = field(default=-1.0, name="until")
    """A card is being dictated in turns that start by this time."""
    last_end_time: float = field(default=0.0, name="stamp")
    """The last turn's end as it was given."""
    clock: float = 0.0
    """The last turn's end, estimated from its word count if it had no duration."""
    pending_digit_count: int = field(default=0, name="pending")
    """Digits dictated so far in groups too short to mask."""
    card_mentioned_until: float = -1.0
    """A card counts as mentioned in turns that start by this time."""
    language: str = "en"
    """The language of the last turn."""
    expected_topics: list[tuple[str, int]] = []
    """Each topic that was asked for, latest first, with the number of turns for which it stays open."""
    asked_by_agent: bool = False
    """Whether an agent asked the latest question. An agent's next turn is then not its answer."""
    name_hashes: list[int] = []
    """Salted hashes of the words of masked names, least recently seen first."""
