"""Selecting which of a conversation's records to apply, by the partition that each came from.

A conversation has one home partition. A `pause` or `resume` from another is merged in by timestamp. Any
other record from another partition is rejected, unless the home may move: no record has fixed it yet, or
partitions have been added. It moves once the old home has been committed up to that record's timestamp.
"""

from collections import deque
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from math import inf

from erc_services.kafka.serialization import InputRecord
from erc_services.state.controls import ControlRecord
from erc_services.state.conversation_hash import StoredConversation
from erc_services.state.coordination import TopicStatus
from erc_services.workers.stage_adapter import DecodedRecord

REROUTE_TIMEOUT_SECONDS = 5.0
"""How long a record may be postponed until a resize, or its conversation's first records, are detected."""


class ConversationRouter[Input]:
    """Sorts one conversation's records into `inputs`, `wrong_partition_records` and `postponed`.

    Args:
        stored: The stored conversation.
        is_open: Whether it has a state that has not ended. If not, any partition may become its home.
        topic: The progress of every partition.
        read_control: Turns a stored control into an input.
        now: The wall-clock time.
    """

    def __init__(
        self,
        stored: StoredConversation,
        is_open: bool,
        topic: TopicStatus,
        read_control: Callable[[ControlRecord], DecodedRecord[Input]],
        now: float,
    ) -> None:
        self.home = stored.partition if is_open else None
        self.checkpoint = copy(stored.checkpoint)
        self.checkpoint.provisional |= not is_open
        self.controls = deque(stored.controls)
        self.inputs: list[DecodedRecord[Input]] = []
        self.wrong_partition_records: list[InputRecord] = []
        self.postponed: list[InputRecord] = []
        self._stored, self._topic, self._read_control, self._now = stored, topic, read_control, now
        self._blocked_partitions: set[int] = set()

    def add_records(self, records: Sequence[DecodedRecord[Input]]) -> None:
        """Route `records`, which are in offset order within each partition. Replays are dropped."""
        for decoded in records:
            record = decoded.record
            if self.checkpoint.has_applied(record):
                continue
            if record.partition in self._blocked_partitions:
                self._postpone_record(record)
            elif record.partition == self.home or self._route_foreign_record(decoded):
                self.home = record.partition
                self._merge_controls(partial(ControlRecord.precedes_record, record=record))
                self.checkpoint.mark_applied(record)
                self._append_input(decoded)
        self._merge_controls(lambda _: False)

    def add_tick(self, tick: float) -> None:
        """Apply the controls before `tick`, unless their partitions have earlier records to commit."""
        self._merge_controls(
            lambda control: control.timestamp < min(tick, self._get_applied_time(control.partition))
        )

    def _route_foreign_record(self, decoded: DecodedRecord[Input]) -> bool:
        """Return whether the home moves to the record's partition."""
        record, control, checkpoint = decoded.record, decoded.control, self.checkpoint
        is_recent = abs(self._now - record.timestamp) < REROUTE_TIMEOUT_SECONDS
        if control and checkpoint.is_obsolete(control):
            return False
        if control and self.home is not None:
            if control not in self._stored.controls:  # the home moved after the registration was skipped
                self._postpone_record(record)
            return False
        if control:
            # The conversation's earlier records may be in another worker's queue.
            other_times = (
                time for index, time in self._topic.applied_times.items() if index != record.partition
            )
            must_wait = is_recent and min(other_times, default=inf) < record.timestamp
        elif record.timestamp < checkpoint.last_control[0] and record.partition != checkpoint.last_control[1]:
            # A later control has been applied, so this record may be from a pause that is over.
            self.wrong_partition_records.append(record)
            return False
        elif self.home is None:
            must_wait = False
        elif checkpoint.provisional or self._topic.resized:
            must_wait = self._get_applied_time(self.home) < record.timestamp
        elif not (must_wait := is_recent):
            self.wrong_partition_records.append(record)
            return False
        if must_wait:
            self._postpone_record(record)
        return not must_wait

    def _merge_controls(self, is_due: Callable[[ControlRecord], bool]) -> None:
        while self.controls:
            control = self.controls[0]
            is_obsolete = self.checkpoint.is_obsolete(control)
            if not (is_obsolete or is_due(control)):
                return
            self.controls.popleft()
            if not is_obsolete:
                self._append_input(self._read_control(control))

    def _append_input(self, decoded: DecodedRecord[Input]) -> None:
        if decoded.control is None:
            self.checkpoint.provisional = False
        elif self.checkpoint.is_obsolete(decoded.control):
            return
        else:
            self.checkpoint.last_control = decoded.control.position
        self.inputs.append(decoded)

    def _postpone_record(self, record: InputRecord) -> None:
        self._blocked_partitions.add(record.partition)
        self.postponed.append(record)

    def _get_applied_time(self, partition: int) -> float:
        return self._topic.applied_times.get(partition, inf)
