"""Rebuilding conversations' lifecycles from the chunks topic after Redis has lost writes."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from erc_services.kafka.cluster import KafkaCluster, retry_kafka_operation
from erc_services.kafka.serialization import InputRecord
from erc_services.kafka.topic_scan import scan_topic
from erc_services.state.controls import ControlRecord, parse_invalid_pause
from erc_stream.errors import InputError
from erc_stream.records.chunks import Chunk, EndChunk, PauseChunk, ResumeChunk, TextChunk, decode_chunk
from erc_stream.records.lifecycle import RETENTION_SECONDS, Lifecycle

_MEDIA_PLACEHOLDER = TextChunk(conversation="any", text="")  # for audio, video or text


@dataclass(frozen=True)
class LostConversation:
    """A conversation as of its last applied record, which `partition`, `offset` and `timestamp` locate."""

    partition: int
    offset: int
    timestamp: float
    lifecycle: Lifecycle
    last_control: ControlRecord | None

    @property
    def last_record(self) -> InputRecord:
        """The position of the last applied record, without its content."""
        return InputRecord("", self.partition, self.offset, self.timestamp, None, b"")


@dataclass
class RecoveryPlan:
    """What to write back to Redis.

    Attributes:
        conversations: Those that need a record.
        ended_conversations: Those that need one only if Redis still has them as open.
        controls: They take effect after their conversations' applied records.
    """

    conversations: dict[str, LostConversation] = field(default_factory=dict)
    ended_conversations: dict[str, LostConversation] = field(default_factory=dict)
    controls: list[ControlRecord] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Transition:
    timestamp: float
    offset: int
    chunk: Chunk
    control: ControlRecord | None = None


class LifecycleReplay:
    """Collects the records that change a lifecycle. Memory grows with conversations, not with chunks.

    Args:
        positions: For each partition to recover, the offset of its first unread record.
        is_queued: Whether a record before that offset has been read but not applied.
    """

    def __init__(self, positions: Mapping[int, int], is_queued: Callable[[InputRecord], bool]) -> None:
        self._positions, self._is_queued = positions, is_queued
        self._transitions: dict[str, dict[int, list[_Transition]]] = defaultdict(lambda: defaultdict(list))
        self._first_unread_times: dict[int, float] = {}

    def add_record(self, record: InputRecord) -> None:
        """Add `record`. The records of each partition must be added in offset order."""
        position = self._positions.get(record.partition)
        is_applied = position is None or (record.offset < position and not self._is_queued(record))
        if not is_applied:
            self._first_unread_times.setdefault(record.partition, record.timestamp)
        if not (parsed := _parse_transition(record)):
            return
        conversation, transition = parsed
        transitions = self._transitions[conversation][record.partition]
        if is_applied:
            if (
                transition.chunk is _MEDIA_PLACEHOLDER
                and transitions
                and transitions[-1].chunk is _MEDIA_PLACEHOLDER
            ):
                transitions.pop()
            transitions.append(transition)

    def build_recovery(self, idle_timeout: float, now: float) -> RecoveryPlan:
        """A partition's conversations time out by its first unapplied record's time, or by `now`."""
        recovery = RecoveryPlan()
        for conversation, by_partition in self._transitions.items():
            if not by_partition.keys() & self._positions.keys():  # its next chunk may come to one of them
                transitions = [item for items in by_partition.values() for item in items]
                if all(item.control for item in transitions):
                    recovery.controls += _get_controls_after_end(transitions, [])
            for partition in by_partition.keys() & self._positions.keys():
                local = by_partition[partition]
                foreign = [
                    item for index, items in by_partition.items() if index != partition for item in items
                ]
                if (
                    local
                    and all(item.control for item in local)
                    and not all(item.control for item in foreign)
                ):
                    # Only controls came here. The owner of the conversation's partition applies them.
                    recovery.controls += _get_controls_after_end(local, foreign)
                    continue
                if not local:
                    recovery.controls += _get_controls_after_end(foreign, foreign)
                    continue
                controls = [item for item in foreign if item.control]
                last_time = local[-1].timestamp
                lost = _replay_transitions(
                    partition, local, [item for item in controls if item.timestamp <= last_time]
                )
                replay_time = self._first_unread_times.get(partition, now)
                lost.lifecycle.apply_timeout(replay_time, idle_timeout)
                # An ended one still needs its offset if a rebalance would replay it, perhaps mid-pause.
                if lost.lifecycle.phase != "ended" or last_time >= replay_time:
                    recovery.conversations[conversation] = lost
                    recovery.controls += [
                        item.control for item in controls if item.control and item.timestamp > last_time
                    ]
                else:
                    recovery.ended_conversations[conversation] = lost
        return recovery


async def scan_chunks(
    cluster: KafkaCluster,
    topic: str,
    positions: Mapping[int, int],
    is_queued: Callable[[InputRecord], bool],
    idle_timeout: float,
    start_time: float,
) -> RecoveryPlan:
    """Read every partition of `topic` from `start_time`, or for as far back as a pause is kept.

    The partitions of other workers are read too, because a `pause` may have been sent to any of them.
    See `LifecycleReplay` for the other arguments.
    """

    async def scan_partitions() -> RecoveryPlan:
        replay = LifecycleReplay(positions, is_queued)
        async with cluster.create_consumer() as consumer:
            async for record in scan_topic(consumer, topic, max(start_time, time.time() - RETENTION_SECONDS)):
                replay.add_record(record)
        return replay.build_recovery(idle_timeout, time.time())

    return await retry_kafka_operation(scan_partitions)


def _parse_transition(record: InputRecord) -> tuple[str, _Transition] | None:
    try:
        chunk = decode_chunk(record.value)
    except InputError:
        chunk = None
    if chunk is None or record.key != chunk.conversation.encode():
        if (pause := parse_invalid_pause(record)) is None:
            return None
        return pause.conversation, _Transition(record.timestamp, record.offset, pause.chunk, pause)
    if isinstance(chunk, PauseChunk | ResumeChunk):
        paused = isinstance(chunk, PauseChunk)
        control = ControlRecord(chunk.conversation, paused, record.timestamp, record.partition, record.offset)
        return chunk.conversation, _Transition(record.timestamp, record.offset, control.chunk, control)
    kept_chunk = chunk if isinstance(chunk, EndChunk) else _MEDIA_PLACEHOLDER
    return chunk.conversation, _Transition(record.timestamp, record.offset, kept_chunk)


def _get_controls_after_end(transitions: list[_Transition], others: list[_Transition]) -> list[ControlRecord]:
    """The controls of `transitions` that no `end` in `others` follows."""
    end_time = max((item.timestamp for item in others if isinstance(item.chunk, EndChunk)), default=0.0)
    return [item.control for item in transitions if item.control and item.timestamp > end_time]


def _replay_transitions(
    partition: int, local: list[_Transition], foreign: list[_Transition]
) -> LostConversation:
    lifecycle, last_control = Lifecycle(), None
    # The sort is stable, so on equal timestamps the order of offsets holds, and `local` takes precedence.
    for transition in sorted(foreign + local, key=lambda item: item.timestamp):
        lifecycle.apply_chunk(transition.chunk, transition.timestamp)
        last_control = transition.control or last_control
    return LostConversation(partition, local[-1].offset, local[-1].timestamp, lifecycle, last_control)
