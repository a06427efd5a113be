"""The worker that runs the segment stage for some conversations of a shard."""

from collections.abc import Iterator
from dataclasses import dataclass
from threading import Event, Lock
from typing import TYPE_CHECKING, Any, cast

from erc_services.backends.shards.messages import (
    HEARTBEAT_INTERVAL_SECONDS,
    ChunkBatch,
    Heartbeat,
    Receiver,
    Restore,
    SegmentBatch,
    Sender,
)
from erc_services.backends.shards.worker import Worker
from erc_stream.pipeline.embedded.callbacks import get_live_epoch
from erc_stream.pipeline.embedded.chunk_queue import ChunkQueue
from erc_stream.pipeline.scheduling.scheduler import Backlog
from erc_stream.records.segments import Segment, UtteranceSegment

if TYPE_CHECKING:
    from erc_stream.pipeline.embedded.segment_loop import SegmentLoop


@dataclass
class SegmentWorker(Worker):
    """Receives `chunks` from the server, and sends `segments` to the analyse worker.

    Attributes:
        blocked_conversations: From the analyse worker: those that must wait as chunks.
        idle_timeout: The seconds without a chunk after which a conversation times out.
        max_speculating_conversations: See `SegmentRunner`.
    """

    chunks: Receiver[Restore | ChunkBatch]
    segments: Sender[SegmentBatch]
    blocked_conversations: Receiver[frozenset[str]]
    idle_timeout: float
    max_speculating_conversations: int

    def get_channels(self) -> tuple[list[Sender[Any]], list[Receiver[Any]]]:
        return [self.segments], [self.chunks, self.blocked_conversations]

    def run_stage(self) -> bool:
        self._blocked: frozenset[str] = frozenset()
        self._queue = ChunkQueue(lambda conversation: conversation in self._blocked)
        self._received_bytes, self._allows_skipping = 0, False
        self._sent_backlogs: dict[str, Backlog] = {}
        self._send_lock, self._stopped = Lock(), Event()
        messages = iter(self.chunks)
        if not isinstance(restore := next(messages, None), Restore):
            return False
        self._queue.put_timed_chunks([], restore.time)
        self._loop = self._create_loop()
        self._loop.restore_conversations(restore.records, restore.time)
        self.start_thread(lambda: self._receive_chunks(cast("Iterator[ChunkBatch]", messages)))
        self.start_thread(self._receive_blocked_conversations)
        self.start_thread(self._send_heartbeats)
        try:
            self._loop.run()
        finally:
            self._stopped.set()
        if not self._queue.is_aborted:
            self._send_segments([], [], is_last=True)
        return not self._queue.is_aborted

    def _create_loop(self) -> SegmentLoop:
        # The server's process imports this module, and should not load the stage's libraries.
        from erc_stream.pipeline.embedded.segment_loop import SegmentLoop
        from erc_stream.pipeline.embedded.segment_runner import SegmentRunner
        from erc_stream.pipeline.segment.stage import SegmentStage

        stage = SegmentStage(self.idle_timeout)
        runner = SegmentRunner(stage, get_live_epoch, self.report_reject, self.max_speculating_conversations)
        return SegmentLoop(self._queue, runner, self._send_segments)

    def _receive_chunks(self, batches: Iterator[ChunkBatch]) -> None:
        for batch in batches:
            self._queue.put_timed_chunks(batch.chunks, batch.watermark)
            self._received_bytes += sum(size_bytes for _, _, size_bytes in batch.chunks)
            self._allows_skipping = batch.allows_skipping and not batch.stop_reason
            if batch.stop_reason:
                self._queue.close(batch.stop_reason)
        self._queue.abort()

    def _receive_blocked_conversations(self) -> None:
        for blocked in self.blocked_conversations:
            self._blocked = blocked

    def _send_heartbeats(self) -> None:
        while not self._stopped.is_set():
            received_bytes = self._received_bytes  # read first, so that every chunk is counted
            self.reports.send(Heartbeat(True, self._queue.get_backlogs(), received_bytes))
            with self._send_lock:  # so that a backlog is reported while the stage is stuck
                # Only a step removes a backlog: its chunks may have left the queue, and be in the stage.
                self._send_batch([], [], self._loop.get_backlogs() | self._sent_backlogs)
            self._stopped.wait(HEARTBEAT_INTERVAL_SECONDS)

    def _send_segments(
        self,
        segments: list[tuple[Segment, float]],
        speculative: list[UtteranceSegment],
        is_last: bool = False,
    ) -> None:
        # Backlogs are read under the lock. An older one, sent after a conversation's end, would reopen it.
        with self._send_lock:
            self._send_batch(segments, speculative, self._loop.get_backlogs(), is_last)

    def _send_batch(
        self,
        segments: list[tuple[Segment, float]],
        speculative: list[UtteranceSegment],
        backlogs: dict[str, Backlog],
        is_last: bool = False,
    ) -> None:
        """Send a `SegmentBatch` unless it would have no effect. The caller holds `_send_lock`."""
        # The analyse worker skips utterances and unblocks conversations only when it receives a batch.
        needs_batch = self._allows_skipping or self._blocked
        if segments or speculative or backlogs or is_last or self._sent_backlogs or needs_batch:
            self._sent_backlogs = backlogs
            self.segments.send(SegmentBatch(segments, speculative, backlogs, self._allows_skipping, is_last))
