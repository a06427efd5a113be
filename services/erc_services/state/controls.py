"""`pause` and `resume` records, which take effect whichever partition they arrive on."""

from typing import Literal

import msgspec
from msgspec import Struct

from erc_services.kafka.serialization import InputRecord
from erc_stream.records.chunks import PauseChunk, ResumeChunk
from erc_stream.records.fields import Name


class ControlRecord(Struct, frozen=True):
    """A `pause` (if `paused`) or a `resume`, with the position of its record."""

    conversation: str
    paused: bool
    timestamp: float
    partition: int
    offset: int

    @property
    def position(self) -> tuple[float, int, int]:
        """The sort key."""
        return self.timestamp, self.partition, self.offset

    @property
    def chunk(self) -> PauseChunk | ResumeChunk:
        return (PauseChunk if self.paused else ResumeChunk)(conversation=self.conversation)

    def precedes_record(self, record: InputRecord) -> bool:
        """Whether to apply it before `record`. Across partitions, a tie leaves `record` paused."""
        if record.partition == self.partition:
            return self.offset < record.offset
        return self.timestamp < record.timestamp or (self.timestamp == record.timestamp and self.paused)

    def build_record(self, topic: str) -> InputRecord:
        """A valid record of `topic` with the same meaning and position."""
        key, value = self.conversation.encode(), msgspec.json.encode(self.chunk)
        return InputRecord(topic, self.partition, self.offset, self.timestamp, key, value)


class _PauseHeader(Struct):
    type: Literal["pause"]
    conversation: Name


def parse_invalid_pause(record: InputRecord) -> ControlRecord | None:
    """Return the `pause` in an invalid `record`, such as one with a wrong key. A pause fails closed."""
    try:
        header = msgspec.json.decode(record.value, type=_PauseHeader)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return None
    return ControlRecord(header.conversation, True, record.timestamp, record.partition, record.offset)
