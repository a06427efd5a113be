"""Running the segment stage on live input, with its timers."""

from collections.abc import Callable, Iterable

from erc_stream.pipeline.embedded.chunk_queue import ChunkQueue
from erc_stream.pipeline.embedded.conversation_record import ConversationRecord
from erc_stream.pipeline.embedded.segment_queue import TimedSegment
from erc_stream.pipeline.embedded.segment_runner import SegmentRunner
from erc_stream.pipeline.scheduling.scheduler import Backlog, Batch
from erc_stream.pipeline.scheduling.ticks import TICK_INTERVAL_SECONDS
from erc_stream.pipeline.segment.inputs import Arrival
from erc_stream.records.segments import Segment, UtteranceSegment

# A segment gets the arrival time of its conversation's first chunk in a stage call. This bounds the error.
_MAX_ARRIVAL_SPAN_SECONDS = 0.25


class SegmentLoop:
    """Moves chunks from `queue` through the segment stage.

    Args:
        queue: Where the chunks arrive.
        runner: Runs the stage.
        put_segments: Is called after each step with its segments and speculative utterances, if any.
    """

    def __init__(
        self,
        queue: ChunkQueue,
        runner: SegmentRunner,
        put_segments: Callable[[list[TimedSegment], list[UtteranceSegment]], None],
    ) -> None:
        self._queue, self._runner, self._put_segments = queue, runner, put_segments
        self._next_tick_time = 0.0

    def restore_conversations(self, records: Iterable[ConversationRecord], time: float) -> None:
        """Continue the conversations of an earlier process at `time`, which no queued chunk precedes."""
        segments = [item for record in records for item in self._runner.restore_conversation(record, time)]
        self._put_segments(self._add_current_time(segments), [])

    def run(self) -> None:
        """Run until the queue is aborted, or closed and empty. In that case, end the open conversations."""
        queue = self._queue
        while self.run_step(TICK_INTERVAL_SECONDS):
            pass
        if not queue.is_aborted:
            segments = self._runner.end_conversations(queue.get_timer_time(), queue.incomplete_reason)
            self._put_segments(self._add_current_time(segments), [])

    def run_step(self, timeout: float) -> bool:
        """Segment one batch, waiting up to `timeout` seconds for it, and run the timers. False at the end."""
        queue, runner = self._queue, self._runner
        if (batch := queue.take_batch(timeout)) is None:
            return False
        start_time = queue.clock()
        segments = [
            (segment, part[segment.conversation][0].arrival_time)
            for part in _split_by_arrival_time(batch)
            for segment in runner.apply_arrivals([[entry.item for entry in group] for group in part.values()])
        ]
        queue.record_batch(batch, queue.clock() - start_time)
        if (time := queue.get_timer_time()) >= self._next_tick_time:
            self._next_tick_time = time + TICK_INTERVAL_SECONDS
            segments += self._add_current_time(runner.apply_tick(time, queue.has_chunks))
        chunks = (entry.item.chunk for entries in batch.values() for entry in entries)
        self._put_segments(segments, runner.peek_utterances(chunks))
        return True

    def get_backlogs(self) -> dict[str, Backlog]:
        """The chunk backlogs that count as delay. Another thread may call this.

        The chunks of an ended conversation may be rejected, and then no summary would follow a status.
        """
        backlogs = self._queue.get_backlogs()
        return {name: backlog for name, backlog in backlogs.items() if not self._runner.has_ended(name)}

    def _add_current_time(self, segments: Iterable[Segment]) -> list[TimedSegment]:
        return [(segment, self._queue.clock()) for segment in segments]


def _split_by_arrival_time(batch: Batch[Arrival]) -> list[Batch[Arrival]]:
    """Split `batch`, in order, so that a conversation's arrivals in one part are close in time."""
    parts: dict[int, Batch[Arrival]] = {}
    for conversation, entries in batch.items():
        first_time = entries[0].arrival_time
        for entry in entries:
            index = int((entry.arrival_time - first_time) / _MAX_ARRIVAL_SPAN_SECONDS)
            parts.setdefault(index, {}).setdefault(conversation, []).append(entry)
    return [parts[index] for index in sorted(parts)]
