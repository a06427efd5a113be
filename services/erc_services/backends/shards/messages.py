"""What the server and its workers send each other, over private one-way channels.

server ──ChunkBatch──► segment worker ──SegmentBatch──► analyse worker
                                      ◄─blocked ids────
server ◄──Report────── both workers

Times are on the monotonic clock, which all processes of a machine share.
"""

from collections.abc import Iterator
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from threading import Lock
from typing import Any, Literal

from msgspec import Struct

from erc_stream.errors import ErcError
from erc_stream.pipeline.embedded.conversation_record import ConversationRecord
from erc_stream.pipeline.scheduling.scheduler import Backlog
from erc_stream.records.chunks import Chunk
from erc_stream.records.events import Event
from erc_stream.records.segments import Segment, UtteranceSegment

HEARTBEAT_INTERVAL_SECONDS = 0.25


class Restore(Struct):
    """The first message to a segment worker: the conversations to continue at `time`."""

    records: list[ConversationRecord]
    time: float


class ChunkBatch(Struct):
    """Every chunk up to `watermark`, with its arrival time and its size in bytes.

    Attributes:
        allows_skipping: See `QueueLimits.allows_skipping`.
        stop_reason: If it is set, this is the last batch, and the open conversations end as incomplete.
    """

    chunks: list[tuple[Chunk, float, int]]
    watermark: float
    allows_skipping: bool
    stop_reason: str | None


class SegmentBatch(Struct):
    """Segments with their arrival times, and the worker's `chunk_backlogs` after it produced them."""

    segments: list[tuple[Segment, float]]
    speculative: list[UtteranceSegment]
    chunk_backlogs: dict[str, Backlog]
    allows_skipping: bool
    is_last: bool


class Heartbeat(Struct):
    """A worker's queue. `received_bytes` sums the sizes of all chunks that it has received."""

    is_ready: bool
    backlogs: dict[str, Backlog]
    received_bytes: int = 0


class Events(Struct):
    events: list[Event]


class Loss(Struct):
    """A record that is not analysed. `detail` is the error of a reject, or the conversation of a skip."""

    kind: Literal["reject", "skip"]
    detail: str


class Exit(Struct):
    """A worker's last report: it has drained its input, unless there is an `error`."""

    error: ErcError | None = None


type Report = Heartbeat | Events | Loss | Exit


class Sender[Message]:
    """The thread-safe sending end of a channel. A message to a receiver that is gone is discarded."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._lock = connection, Lock()

    def __reduce__(self) -> tuple[type, tuple[Connection]]:
        return Sender, (self._connection,)

    def send(self, message: Message) -> None:
        """Send `message`, and block while the channel is full."""
        with self._lock, suppress(OSError):
            self._connection.send(message)

    def close(self) -> None:
        with self._lock:
            self._connection.close()


class Receiver[Message]:
    """The receiving end of a channel, for one thread. Iteration ends when the sender closes or dies."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __iter__(self) -> Iterator[Message]:
        with self._connection, suppress(EOFError, OSError):
            while True:
                yield self._connection.recv()

    def close(self) -> None:
        self._connection.close()


def create_channel() -> tuple[Sender[Any], Receiver[Any]]:
    """Return the ends of a new channel. Either can be an argument of a child process."""
    sending_end, receiving_end = Pipe()  # duplex, since a socket has a larger buffer than a pipe
    return Sender(sending_end), Receiver(receiving_end)
