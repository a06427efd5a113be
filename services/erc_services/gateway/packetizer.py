"""Join one speaker's packets into chunks of 100 ms."""

import asyncio
from contextlib import suppress
from itertools import count

from erc_services.errors import BusyError
from erc_services.gateway.metadata import AudioFormat, Metadata, Speaker
from erc_services.gateway.session import CallSession
from erc_stream.errors import InputError
from erc_stream.media.chunker import AudioBlock, AudioByteStream
from erc_stream.records.chunks import AudioChunk
from erc_stream.records.fields import MAX_MEDIA_SECONDS

_FLUSH_TIMEOUT_SECONDS = 0.2
_JITTER_SECONDS = 0.015  # less than a packet, so that a lost one leaves a gap
_STALE_SECONDS = 2.0
_REPLAY_LEAD_SECONDS = 30.0  # a stream this far ahead of real time is a replay, whose sender can wait
_RETRY_INTERVAL_SECONDS = 0.05


class Packetizer:
    """The `ChunkBuffer` of one `speaker` of `session`. `metadata` provides the chunks' tags.

    A chunk never spans a gap, a resend or a reordered packet: the segment stage handles each of those.
    """

    def __init__(self, session: CallSession, speaker: Speaker, metadata: Metadata) -> None:
        self._session, self._speaker, self._metadata = session, speaker, metadata
        self._name = speaker.name
        self._format = AudioFormat("pcm16", 8_000)
        self._stream = AudioByteStream(self._format.rate, self._format.sample_width)
        self._last_arrival_time = self._muted_until = 0.0
        self.end = 0.0

    async def add_packet(
        self, audio_format: AudioFormat, data: bytes, start: float, *, can_block: bool
    ) -> None:
        """Add mono `data` from media time `start`. `can_block` is true only for the socket's reader task."""
        end = start + len(data) / audio_format.byte_rate
        if end > MAX_MEDIA_SECONDS:
            raise InputError(f"the stream's time is over {MAX_MEDIA_SECONDS:g} s")
        session = self._session
        if session.buffers.get(self._name) is not self:
            await self._claim_name()
        self._last_arrival_time, self.end = session.clock(), max(self.end, end)
        if session.is_paused:
            self._muted_until = self.end
            return
        if start < self._muted_until - _JITTER_SECONDS:  # a resend of paused audio
            return

        if audio_format != self._format or abs(start - self._stream.end) > _JITTER_SECONDS:
            await self.flush()
            self._format = audio_format
            self._stream = AudioByteStream(audio_format.rate, audio_format.sample_width, origin=start)
        for block in self._stream.push(data):
            if can_block and self._is_replay(block.start):
                await self._send_with_backpressure(self._build_chunk(block))
            else:
                await session.send_or_drop(self._build_chunk(block))

    async def tick(self, now: float) -> None:
        if now - self._last_arrival_time > _FLUSH_TIMEOUT_SECONDS and (block := self._stream.peek()):
            await self._session.send(self._build_chunk(block))  # after a `BusyError` it is still buffered
            self._stream.flush()

    async def flush(self, *, is_ending: bool = False) -> None:
        for block in self._stream.flush():
            await self._session.send_or_drop(self._build_chunk(block))

    async def release_name(self) -> None:
        """Flush, and let another socket use the speaker's name."""
        await self.flush()
        if self._session.buffers.get(self._name) is self:
            del self._session.buffers[self._name]

    async def _claim_name(self) -> None:
        """Two live sockets never share a speaker name. A stale one, which may be dead, releases it."""
        for number in count(1):
            name = self._speaker.name + (f"~{number}" if number > 1 else "")
            owner = self._session.buffers.get(name)
            if (
                isinstance(owner, Packetizer)
                and owner._speaker == self._speaker
                and self._session.clock() - owner._last_arrival_time > _STALE_SECONDS
            ):
                await owner.release_name()
            if name not in self._session.buffers:
                self._name, self._session.buffers[name] = name, self
                return

    def _is_replay(self, media_time: float) -> bool:
        session = self._session
        return media_time - (session.clock() - (session.audio_origin or 0.0)) > _REPLAY_LEAD_SECONDS

    async def _send_with_backpressure(self, chunk: AudioChunk) -> None:
        """While the backlog is full, stop reading a replay's socket. Live audio cannot wait."""
        session = self._session
        while self._is_replay(chunk.start):
            with suppress(BusyError):
                await session.send(chunk)
                return
            await asyncio.sleep(_RETRY_INTERVAL_SECONDS)
            self._last_arrival_time = session.clock()
        await session.send_or_drop(chunk)

    def _build_chunk(self, block: AudioBlock) -> AudioChunk:
        return AudioChunk(
            conversation=self._session.conversation_id,
            tags=self._metadata.tags,
            speaker=self._name,
            role=self._speaker.role or "unknown",
            roles=self._speaker.shared_roles,
            start=round(block.start, 6),
            encoding=self._format.encoding,
            rate=self._format.rate,
            data=block.data,
            language=self._metadata.language,
            transcribe=self._metadata.transcribe,
        )
