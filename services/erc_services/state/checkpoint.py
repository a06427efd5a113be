"""A conversation's applied offsets and routing, stored with the stage's state as the field `ledger`."""

from msgspec import Struct

from erc_services.kafka.serialization import InputRecord
from erc_services.state.controls import ControlRecord


class ConversationCheckpoint(Struct, omit_defaults=True):
    """Fields are replaced and never mutated, so a shallow copy is independent.

    Attributes:
        applied: By partition, the last applied offset and the latest timestamp.
        last_control: The `ControlRecord.position` of the last applied `pause` or `resume`.
        provisional: No record has fixed the conversation's partition yet. A control does not.
        lost: Redis lost the conversation, and no new state has been opened since.
        epoch: The epoch of the stored state.
        sink_partition: The partition of its outputs. It survives a resize, which keeps their order.
        delayed: The conversation is marked as delayed.
        upstream_delay: The seconds that the last applied record spent in earlier stages.
    """

    applied: dict[int, tuple[int, float]] = {}
    last_control: tuple[float, int, int] = (0.0, -1, -1)
    provisional: bool = False
    lost: bool = False
    epoch: int = 0
    sink_partition: int | None = None
    delayed: bool = False
    upstream_delay: float = 0.0

    def has_applied(self, record: InputRecord | ControlRecord) -> bool:
        """Whether `record` is a replay. A low offset with a later timestamp is from a recreated topic."""
        offset, timestamp = self.applied.get(record.partition, (-1, 0.0))
        return record.offset <= offset and record.timestamp <= timestamp

    def mark_applied(self, record: InputRecord) -> None:
        """Record that `record` and the earlier offsets of its partition have been applied."""
        _, timestamp = self.applied.get(record.partition, (-1, 0.0))
        self.applied = self.applied | {record.partition: (record.offset, max(record.timestamp, timestamp))}

    def is_obsolete(self, control: ControlRecord) -> bool:
        """Whether `control`, or a later one, has been applied."""
        timestamp, partition, offset = self.last_control
        if control.partition == partition:
            return control.offset <= offset and control.timestamp <= timestamp
        return control.timestamp < timestamp
