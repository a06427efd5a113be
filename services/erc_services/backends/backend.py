"""The backend protocol, and the admission check that its implementations share."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Protocol

from erc_services.errors import BusyError
from erc_stream.pipeline.scheduling.overload import has_queue_space
from erc_stream.records.chunks import Chunk, EndChunk, PauseChunk, ResumeChunk
from erc_stream.records.events import Event

MAX_BACKLOG_BYTES = 256 << 20


@dataclass(frozen=True)
class MissedEvents:
    """Replaces `count` events that were dropped because a subscriber was too slow."""

    count: int


class Backend(Protocol):
    """Accepts chunks, and publishes the events that they cause."""

    @property
    def ready(self) -> bool:
        """False while the models load, or Kafka does not answer. Chunks are still accepted."""

    async def send(self, chunk: Chunk) -> None:
        """Queue a valid chunk without waiting, or raise `BusyError` if the queue is full."""

    def subscribe_events(self) -> AsyncIterator[Event | MissedEvents]:
        """Return every event from now until `drain`. No subscriber blocks the backend or another one."""

    async def drain(self) -> None:
        """Refuse further chunks, process the accepted ones, and end every subscription."""


def require_queue_space(
    chunk: Chunk, backlog_bytes: int, limit_bytes: int, *, draining: bool, conversation_bytes: int = 0
) -> None:
    """Raise `BusyError` unless `chunk` may be queued.

    Control chunks have a reserve: a lost `pause` would let a card number through.

    Args:
        chunk: The chunk to queue.
        backlog_bytes: The bytes that all conversations have queued.
        limit_bytes: The capacity of the queue, in bytes.
        draining: Whether the server is stopping.
        conversation_bytes: The bytes that the chunk's conversation has queued.
    """
    if draining:
        raise BusyError("the server is stopping")
    if has_queue_space(conversation_bytes, backlog_bytes, limit_bytes):
        return
    is_control = isinstance(chunk, PauseChunk | ResumeChunk | EndChunk)
    if not (is_control and has_queue_space(conversation_bytes, backlog_bytes, int(limit_bytes * 1.25))):
        raise BusyError(f"{backlog_bytes / 2**20:.3g} MiB of chunks are queued already: retry shortly")
