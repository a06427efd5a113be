"""One conversation's state in the gateway, shared by all of its sockets and requests."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Literal, Protocol

from erc_services.backends.backend import Backend
from erc_services.errors import BusyError
from erc_services.gateway import metrics
from erc_services.gateway.pause_filter import PauseFilter
from erc_stream.records.chunks import Chunk, EndChunk, PauseChunk, ResumeChunk
from erc_stream.records.lifecycle import Lifecycle

Clock = Callable[[], float]
"""Returns the time in seconds."""
CloseReason = Literal["dropped", "closed", "ended"]
"""`dropped`: the socket broke. `closed`: the sender closed it. `ended`: the sender ended the call."""

REQUEST_SOURCE = "request"
"""The source of a pause by HTTP. The source of a pause on a socket is that socket's stream key."""
RESTORED_SOURCE = "restored"
"""The source of a pause from before a restart. The real source is unknown, and may be a request."""

_log = logging.getLogger(__name__)


class ChunkBuffer(Protocol):
    """Buffers input of a call until it forms a chunk."""

    async def tick(self, now: float) -> None:
        """Send the input that has timed out at clock time `now`."""

    async def flush(self, *, is_ending: bool) -> None:
        """Send the complete input, or all of it if `is_ending`. It never raises `BusyError`."""


class CallSession:
    """Forwards a call's chunks unless its `lifecycle` is paused or ended.

    Attributes:
        sender_id: The id that the sender uses.
        conversation_id: The published id, which has a suffix `~generation` from the second generation on.
        aliases: Other ids by which a control request may name the call.
        open_streams: The number of open sockets by stream key. A reconnection has its predecessor's key.
        dropped_streams: The keys of the streams that broke and have not reconnected.
        disconnection: When and why the last socket closed, while none is open.
        audio_origin: The clock time of media time 0.
        media_end: The media time at which the closed sockets stopped.
        has_input: Whether anything but a control request has arrived.
        is_published: Whether the backend has received a chunk of it.
    """

    def __init__(self, sender_id: str, generation: int, backend: Backend, clock: Clock) -> None:
        self.sender_id, self.generation, self.clock, self._backend = sender_id, generation, clock, backend
        self.conversation_id = f"{sender_id}~{generation}" if generation > 1 else sender_id
        self.lifecycle = Lifecycle(last_arrival_time=clock())
        self.aliases: set[str] = set()
        self.buffers: dict[Hashable, ChunkBuffer] = {}
        self.open_streams: Counter[Hashable] = Counter()
        self.dropped_streams: set[Hashable] = set()
        self.disconnection: tuple[float, CloseReason] | None = None
        self.audio_origin: float | None = None
        self.media_end = 0.0
        self.has_input = self.is_published = self.is_closed = False
        self.pause_sources: set[Hashable] = set()
        self.pause_filter = PauseFilter()
        self._pending_controls: dict[Hashable, Literal["pause", "resume"]] = {}
        self._has_dropped_chunks = False

    @property
    def is_paused(self) -> bool:
        return self.lifecycle.paused

    async def send(self, chunk: Chunk) -> None:
        """Forward a media or text chunk, unless the call is paused or closed. It may raise `BusyError`."""
        if self.is_closed:
            return
        self.has_input = True
        self.lifecycle.apply_chunk(chunk, self.clock())
        if not self.is_paused:
            await self._forward_chunk(chunk)

    async def send_or_drop(self, chunk: Chunk) -> None:
        """Like `send`, for input that the sender cannot repeat. A drop makes the call's end incomplete."""
        try:
            await self.send(chunk)
        except BusyError as error:
            self._has_dropped_chunks = True
            metrics.DROPPED_CHUNKS.inc()
            _log.warning("chunk dropped", extra={"conversation": self.conversation_id, "reason": str(error)})

    def start_local_pause(self, source: Hashable) -> None:
        """Stop forwarding, on behalf of `source`. `send_pending_controls` sends the `pause` chunk."""
        self.pause_sources.add(source)
        self._pending_controls[source] = "pause"
        self.pause_filter.start_pause(self.clock())
        self.lifecycle.apply_chunk(PauseChunk(conversation=self.conversation_id), self.clock())

    async def pause(self, source: Hashable) -> None:
        """Pause until `source` resumes. After a `BusyError` the pause holds, and `tick` forwards it."""
        await self.flush(is_ending=False)
        self.start_local_pause(source)
        await self._forward_chunk(PauseChunk(conversation=self.conversation_id))
        self._pending_controls.pop(source, None)

    async def resume(self, source: Hashable) -> None:
        """Lift the pause of `source`. After a `BusyError` the call stays paused, and `tick` retries.

        The call resumes when every source has: the end of a hold must not end a payment's pause. A request
        also lifts the pauses of streams that are not connected, since they cannot. A restored pause is lifted
        by a request, or by a stream's explicit `resume` that matches no pause of that stream.
        """
        lifted = {source} if source in self.pause_sources else {source, RESTORED_SOURCE}
        if source == REQUEST_SOURCE:
            lifted |= self.pause_sources - self.open_streams.keys()
        if self.pause_sources <= lifted:  # also if it is not paused here: the segment stage may be
            if self.is_paused:
                await self.flush(is_ending=False)  # discards what was buffered during the pause
            chunk = ResumeChunk(conversation=self.conversation_id)
            self._pending_controls[source] = "resume"
            await self._forward_chunk(chunk)
            self.lifecycle.apply_chunk(chunk, self.clock())
            self.pause_filter.end_pause(self.clock())
        self.pause_sources -= lifted
        for lifted_source in lifted:
            self._pending_controls.pop(lifted_source, None)

    async def send_pending_controls(self) -> None:
        """Retry each `pause` and `resume` that the backend has not accepted yet."""
        with suppress(BusyError):
            while self._pending_controls:
                source, action = next(iter(self._pending_controls.items()))
                await (self.pause if action == "pause" else self.resume)(source)

    async def tick(self, now: float) -> None:
        """Send the controls and buffered input that are due at clock time `now`. It may raise `BusyError`."""
        await self.send_pending_controls()
        for buffer in list(self.buffers.values()):
            await buffer.tick(now)

    async def flush(self, *, is_ending: bool) -> None:
        """Flush every buffer; see `ChunkBuffer.flush`."""
        for buffer in list(self.buffers.values()):
            await buffer.flush(is_ending=is_ending)

    async def end(self, incomplete: str | None = None) -> None:
        """Flush, forward `end` and close. `incomplete` is the sender's reason why input is missing."""
        await self.send_pending_controls()
        await self.flush(is_ending=True)
        if self.dropped_streams:
            incomplete = incomplete or "a connection to the gateway broke before its stream ended"
        if self._has_dropped_chunks:
            incomplete = incomplete or "the gateway dropped input while its backlog was full"
        chunk = EndChunk(conversation=self.conversation_id, incomplete=incomplete)
        if self.is_published:
            await self._forward_chunk(chunk)
        self.lifecycle.apply_chunk(chunk, self.clock())
        self.is_closed = True

    async def _forward_chunk(self, chunk: Chunk) -> None:
        if not self.is_closed:
            await self._backend.send(chunk)
            self.is_published = True
            metrics.FORWARDED_CHUNKS.inc()
