"""The segment stage's Kafka adapter: chunks in, segments out."""

import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.serialization import (
    InputRecord,
    OutputMessage,
    build_delay_probe,
    build_segment_message,
)
from erc_services.kafka.topics import TopicNames
from erc_services.state.controls import ControlRecord
from erc_services.workers.lifecycle_replay import RecoveryPlan, scan_chunks
from erc_services.workers.stage_adapter import ConversationJob, StageAdapter
from erc_stream.pipeline.scheduling.costs import estimate_chunk_cost
from erc_stream.pipeline.scheduling.scheduler import SchedulingPolicy
from erc_stream.pipeline.segment.inputs import Arrival, Tick
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.pipeline.segment.state import STATE_VERSION, SegmentState
from erc_stream.pipeline.stage import Reject
from erc_stream.records.chunks import PauseChunk, ResumeChunk, decode_chunk
from erc_stream.records.lifecycle import Lifecycle
from erc_stream.records.segments import Segment


class _StoredLifecycle(Lifecycle, kw_only=True):
    """The required field distinguishes a segment state from other MessagePack."""

    conversation: str


class SegmentAdapter(StageAdapter[SegmentState, Arrival | Tick, Segment]):
    name = "segment"
    fetch_max_wait_seconds = 0.04  # small fetches and commits cost more than segmentation
    has_controls = True
    state_version = STATE_VERSION
    state_type = SegmentState
    policy = SchedulingPolicy(batch_seconds=0.1, max_batch_size=256)
    stage: SegmentStage

    def __init__(self, cluster: KafkaCluster, topics: TopicNames, idle_timeout: float) -> None:
        super().__init__(SegmentStage(idle_timeout, keep_narrowband=True), topics.chunks, topics.segments)
        self._cluster, self._idle_timeout = cluster, idle_timeout

    def decode(self, record: InputRecord) -> tuple[str, Arrival]:
        chunk, arrival_time = decode_chunk(record.value), min(record.timestamp, time.time())
        if chunk.started_at is None:  # the stage keeps the first value
            chunk = replace(chunk, started_at=datetime.fromtimestamp(arrival_time, UTC))
        return chunk.conversation, Arrival(chunk, arrival_time)

    def estimate_cost(self, item: Arrival | Tick) -> float:
        return estimate_chunk_cost(item.chunk) if isinstance(item, Arrival) else 0.0

    def run(
        self, jobs: Sequence[ConversationJob[SegmentState, Arrival | Tick]], now: float
    ) -> list[list[Segment | Reject]]:
        batch = [(job.state, job.items + ([] if job.tick is None else [Tick(job.tick)])) for job in jobs]
        results = self.stage(batch)
        for job, (state, _) in zip(jobs, results, strict=True):
            job.state = state
            self._forward_delay(job, now)
        return [outputs for _, outputs in results]

    def encode(self, output: Segment, ingest_timestamp: float) -> OutputMessage:
        return build_segment_message(self.sink_topic, output, ingest_timestamp)

    def create_state(self, conversation: str, epoch: int, *, lost: bool, paused: bool) -> SegmentState:
        return self.stage.create_state(conversation, epoch, lost=lost, paused=paused)

    def get_control(self, record: InputRecord, item: Arrival | Tick) -> ControlRecord | None:
        if not (isinstance(item, Arrival) and isinstance(item.chunk, PauseChunk | ResumeChunk)):
            return None
        paused = isinstance(item.chunk, PauseChunk)
        return ControlRecord(
            item.chunk.conversation, paused, record.timestamp, record.partition, record.offset
        )

    def is_paused(self, state: SegmentState) -> bool:
        return state.paused

    def was_paused(self, unreadable_state: bytes) -> bool:
        try:
            return msgspec.msgpack.decode(unreadable_state, type=_StoredLifecycle).paused
        except msgspec.DecodeError, ValueError, RecursionError:
            return True

    def get_due_time(self, state: SegmentState) -> float | None:
        return state.next_timer_time

    async def plan_recovery(
        self, positions: Mapping[int, int], is_queued: Callable[[InputRecord], bool], start_time: float
    ) -> RecoveryPlan:
        return await scan_chunks(
            self._cluster, self.source_topic, positions, is_queued, self._idle_timeout, start_time
        )

    def serialize_state(self, state: SegmentState) -> tuple[bytes, Mapping[str, bytes]]:
        serialized, _ = super().serialize_state(replace(state, buffers={}))
        return serialized, state.buffers

    def deserialize_state(self, serialized: bytes, buffers: Mapping[str, bytes]) -> SegmentState:
        return replace(super().deserialize_state(serialized, buffers), buffers=dict(buffers))

    def _forward_delay(self, job: ConversationJob[SegmentState, Arrival | Tick], now: float) -> None:
        """The analyse stage publishes the delay, and sees no segment while chunks wait here."""
        checkpoint = job.checkpoint
        if job.inputs and now - job.inputs[-1].record.ingest_timestamp >= job.delay_threshold / 2:
            checkpoint.delayed = True
        if job.state.ended:
            checkpoint.delayed = False
        elif job.waiting_since is not None:
            checkpoint.delayed = True
            job.extra_messages.append(build_delay_probe(self.sink_topic, job.conversation, job.waiting_since))
        elif checkpoint.delayed and job.caught_up:
            checkpoint.delayed = False
            job.extra_messages.append(build_delay_probe(self.sink_topic, job.conversation, now))
