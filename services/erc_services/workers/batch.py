"""The input of one commit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from erc_services.kafka.serialization import InputRecord
from erc_services.state.coordination import TopicStatus
from erc_services.workers.stage_adapter import DecodedRecord


@dataclass(frozen=True)
class QueueStatus:
    """A conversation's queue, after the batch was taken from it.

    Attributes:
        next_record: The oldest record that is still queued, without its value.
        delay_threshold: The delay in seconds above which the conversation is marked as delayed.
    """

    next_record: InputRecord | None
    delay_threshold: float


@dataclass(frozen=True)
class Batch:
    """One unit of work.

    Attributes:
        records: In offset order within each conversation and partition.
        read_watermarks: For each assigned partition, the timestamp before which all records have been read.
        get_queue_status: Describes the records of a conversation that are not in this batch.
        topic: The progress of every partition, including other workers'.
        expired: Queued records that Kafka's retention deleted, without their values.
        delay_checks: Conversations whose delay is to be reported, each with its partition.
        notified: Conversations with a control from another partition, each with its own partition.
        decoded: By partition and offset, any of `records` that have been decoded already.
    """

    records: list[InputRecord]
    read_watermarks: Mapping[int, float]
    get_queue_status: Callable[[str], QueueStatus]
    topic: TopicStatus = field(default_factory=TopicStatus)
    expired: list[InputRecord] = field(default_factory=list)
    delay_checks: Mapping[str, int] = field(default_factory=dict)
    notified: Mapping[str, int] = field(default_factory=dict)
    decoded: Mapping[tuple[int, int], DecodedRecord[Any]] = field(default_factory=dict)
