"""The server's side of one segment worker: it batches the chunks, and accounts for their memory."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from threading import Event, Lock, Thread
from time import monotonic, sleep

from erc_services.backends.shards.messages import ChunkBatch, Heartbeat, Restore, Sender
from erc_stream.pipeline.embedded.conversation_record import ConversationRecord
from erc_stream.pipeline.scheduling.ticks import TICK_INTERVAL_SECONDS
from erc_stream.records.chunks import Chunk

# The pause after a batch, in which the next one forms. It grows with the load, so one call never waits.
_LINGER_SECONDS_PER_CHUNK = 0.002
_MAX_LINGER_SECONDS = 0.03


class ChunkFeed:
    """Call its methods from the event loop. A thread sends the chunks, so a slow worker never blocks that.

    Args:
        sender: The channel to the worker.
        restored: The conversations that the worker must continue.
        allows_skipping: Returns the flag of each `ChunkBatch`. It is called in the thread.
        clock: Gives the arrival times and the watermarks, in seconds.

    Attributes:
        queued_bytes: The size of the chunks that the segment stage has not taken, as of the last heartbeat,
            and of those that were put since.
    """

    def __init__(
        self,
        sender: Sender[Restore | ChunkBatch],
        restored: list[ConversationRecord],
        allows_skipping: Callable[[], bool],
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self._sender, self._allows_skipping, self._clock = sender, allows_skipping, clock
        self.queued_bytes = self._received_bytes = 0
        self._conversation_bytes: Counter[str] = Counter()
        self._in_transit: deque[tuple[str, int]] = deque()  # each chunk's conversation and size
        self._pending: list[tuple[Chunk, float, int]] = []
        self._stop_reason: str | None = None
        self._aborted = Event()
        self._lock, self._changed, self._loop = Lock(), Event(), asyncio.get_running_loop()
        Thread(target=self._send_batches, args=(Restore(restored, self._clock()),), daemon=True).start()

    def put_chunk(self, chunk: Chunk, size_bytes: int) -> None:
        """Queue `chunk`, which arrives now and takes `size_bytes`."""
        with self._lock:
            if not self._pending:  # deferred, so that all channels of a packet are in one batch
                self._loop.call_soon(self._changed.set)
            self._pending.append((chunk, self._clock(), size_bytes))
        self.queued_bytes += size_bytes
        self._conversation_bytes[chunk.conversation] += size_bytes
        self._in_transit.append((chunk.conversation, size_bytes))

    def get_queued_bytes(self, conversation: str) -> int:
        """The part of `queued_bytes` that belongs to `conversation`."""
        return self._conversation_bytes[conversation]

    def apply_heartbeat(self, heartbeat: Heartbeat) -> None:
        """Recompute the sizes: the worker's backlogs, and the chunks that it had not received."""
        while self._received_bytes < heartbeat.received_bytes:
            self._received_bytes += self._in_transit.popleft()[1]
        sizes = Counter({name: backlog.size_bytes for name, backlog in heartbeat.backlogs.items()})
        for conversation, size_bytes in self._in_transit:
            sizes[conversation] += size_bytes
        self._conversation_bytes, self.queued_bytes = sizes, sizes.total()

    def close(self, stop_reason: str) -> None:
        """Make the worker drain its queue, and end its open conversations for `stop_reason`."""
        with self._lock:
            self._stop_reason = stop_reason
        self._changed.set()

    def abort(self) -> None:
        """Discard the pending chunks and close the channel, which stops the worker."""
        self._aborted.set()
        self._changed.set()

    def _send_batches(self, restore: Restore) -> None:
        try:
            self._sender.send(restore)
            while not self._aborted.is_set():
                self._changed.wait(TICK_INTERVAL_SECONDS)  # an empty batch advances the worker's timers
                self._changed.clear()
                with self._lock:
                    batch = ChunkBatch(
                        self._pending, self._clock(), self._allows_skipping(), self._stop_reason
                    )
                    self._pending = []
                self._sender.send(batch)
                if batch.stop_reason:  # timers stop here, since no chunk is accepted any more
                    self._aborted.wait()
                sleep(min(_LINGER_SECONDS_PER_CHUNK * len(batch.chunks), _MAX_LINGER_SECONDS))
        finally:
            self._sender.close()
