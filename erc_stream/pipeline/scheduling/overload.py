"""The parts of the overload policy that a runner applies around its scheduler."""

from dataclasses import dataclass

from erc_stream.pipeline.scheduling.scheduler import Backlog
from erc_stream.records.segments import Segment, StatusSegment, UtteranceSegment

_FREE_SPACE_FACTOR = 4
_PREEMPTED_DELAY_FRACTION = 0.4


@dataclass(frozen=True)
class QueueLimits:
    """The memory bounds of the queues in front of the two stages.

    Attributes:
        chunk_bytes: The capacity for chunks. The producer enforces it.
        segment_bytes: Above this total, deferred conversations wait as chunks.
        bulk_segment_bytes: Above this size of its own, a bulk sender waits as chunks.
    """

    chunk_bytes: int = 256 << 20
    segment_bytes: int = 256 << 20
    bulk_segment_bytes: int = 2 << 20

    def allows_skipping(self, queued_chunk_bytes: int) -> bool:
        """Whether a server with `queued_chunk_bytes` skips utterances while its segment queue is full."""
        return queued_chunk_bytes >= self.chunk_bytes / 2


def has_queue_space(conversation_bytes: int, total_bytes: int, limit_bytes: int) -> bool:
    """Whether a conversation may add to a buffer that it shares with others.

    Its quota is a multiple of the free space. One sender can therefore fill 80% of `limit_bytes`, and a
    conversation with nothing queued is refused only when the buffer is full.

    Args:
        conversation_bytes: The size of what the conversation has queued.
        total_bytes: The size of what all conversations have queued.
        limit_bytes: The capacity of the buffer.
    """
    return conversation_bytes < _FREE_SPACE_FACTOR * (limit_bytes - total_bytes)


def get_delay_threshold(backlog: Backlog | None, delay_threshold: float) -> float:
    """The delay in seconds at which to publish `delayed` for a conversation with this `backlog`.

    It is lower than `delay_threshold` for a preempted conversation, whose delay is known to be growing.
    """
    return delay_threshold * (_PREEMPTED_DELAY_FRACTION if backlog and backlog.preempted else 1.0)


def build_skipped_status(segment: Segment) -> StatusSegment | None:
    """The `analysis_skipped` status that replaces `segment`, or None if it is not an utterance.

    It has the utterance's number, so the analyse stage sees no gap in the sequence.
    """
    if not isinstance(segment, UtteranceSegment):
        return None
    return StatusSegment(
        conversation=segment.conversation,
        epoch=segment.epoch,
        number=segment.number,
        tags=segment.tags,
        started_at=segment.started_at,
        code="analysis_skipped",
        message=f"the server is over capacity: the utterance at {segment.start:.1f} s was not analysed",
        speaker=segment.speaker,
        time=segment.start,
        seconds=round(segment.end - segment.start, 2),
    )
