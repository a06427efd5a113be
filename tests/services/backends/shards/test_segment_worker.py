from itertools import islice
from threading import Semaphore, Thread

from erc_services.backends.shards.messages import ChunkBatch, Restore, create_channel
from erc_services.backends.shards.segment_worker import SegmentWorker
from erc_stream import VideoChunk


class BlockingWorker(SegmentWorker):
    """Each reject releases `entered`, and blocks the stage's thread until `released` is released."""

    def report_reject(self, error):
        self.entered.release()
        assert self.released.acquire(timeout=60)


def test_a_backlog_is_reported_until_the_stage_has_finished_its_last_chunk():
    (report_sender, reports), (chunk_sender, chunks), (segment_sender, segments), (reply_sender, replies) = (
        create_channel() for _ in range(4)
    )
    worker = BlockingWorker(report_sender, chunks, segment_sender, replies, 600, 0)
    worker.entered, worker.released = Semaphore(0), Semaphore(0)
    Thread(target=worker.run, daemon=True).start()
    bad_chunk = VideoChunk(conversation="call", speaker="a", role="customer", start=0, data=b"no image")
    chunk_batch, batches = ChunkBatch([(bad_chunk, 1.0, 500)], 1.0, False, None), iter(segments)
    heartbeats = iter(reports)
    try:
        chunk_sender.send(Restore([], 1.0))
        chunk_sender.send(chunk_batch)
        assert worker.entered.acquire(timeout=60)
        chunk_sender.send(chunk_batch)
        assert any(heartbeat.received_bytes == 1_000 for heartbeat in heartbeats)
        worker.released.release()
        assert worker.entered.acquire(timeout=60)

        assert [list(batch.chunk_backlogs) for batch in islice(batches, 5)] == [["call"]] * 5
        worker.released.release()
        assert any(not batch.chunk_backlogs for batch in batches)
    finally:
        for channel_end in chunk_sender, reply_sender, reports, segments:
            channel_end.close()
