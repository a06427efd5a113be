"""A call leg: one socket's audio, aligned to the call's media time."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from math import inf

import numpy as np

from erc_services.errors import BusyError
from erc_services.gateway.gap_detector import GapDetector
from erc_services.gateway.metadata import AudioFormat, Speaker, StreamInfo
from erc_services.gateway.packetizer import Packetizer
from erc_services.gateway.session import CallSession, CloseReason

_MAX_PENDING_BYTES = 1 << 20


class CallLeg:
    """The `ChunkBuffer` of one socket of `session`, which `stream` describes.

    The socket's times start at zero, and are offset to the call's media time at its first audio.
    The transport sets `close_reason` when the sender closes the stream on purpose.
    """

    def __init__(self, session: CallSession, stream: StreamInfo) -> None:
        self.close_reason: CloseReason = "dropped"
        self._session, self._stream = session, stream
        self._reader_task = asyncio.current_task()
        self._connection_time = session.clock()
        self._offset: float | None = None
        self._packetizers: dict[Speaker, Packetizer] = {}
        self._position, self._partial_frame = 0.0, b""
        self._gap_detector = GapDetector()
        self._pending_packets: list[tuple[Sequence[Speaker], AudioFormat, bytes]] = []
        self._pending_byte_count = 0
        session.buffers[self] = self

    async def add_packet(
        self, speaker: Speaker, audio_format: AudioFormat, data: bytes, start: float
    ) -> None:
        """Add mono `data` of `speaker`, in `audio_format`, which begins `start` seconds into the stream."""
        if self._offset is None:
            self._offset = self._compute_offset(start)
        if speaker not in self._packetizers:
            self._packetizers[speaker] = Packetizer(self._session, speaker, self._stream.metadata)
        can_block = asyncio.current_task() is self._reader_task  # not a timer's or a request's flush
        await self._packetizers[speaker].add_packet(
            audio_format, data, self._offset + start, can_block=can_block
        )

    async def add_samples(self, speakers: Sequence[Speaker], audio_format: AudioFormat, data: bytes) -> None:
        """Add `data`, with one interleaved channel for each of `speakers`. It may end within a frame."""
        data, frame_size = self._partial_frame + data, audio_format.sample_width * len(speakers)
        frame_count = len(data) // frame_size
        self._partial_frame = data[frame_count * frame_size :]
        if not frame_count:
            return
        samples = np.frombuffer(data, f"<u{audio_format.sample_width}", frame_count * len(speakers))
        start, self._position = self._position, self._position + frame_count / audio_format.rate
        for channel, speaker in enumerate(speakers):
            await self.add_packet(speaker, audio_format, samples[channel :: len(speakers)].tobytes(), start)

    async def add_untimed_samples(
        self, speakers: Sequence[Speaker], audio_format: AudioFormat, data: bytes
    ) -> None:
        """Like `add_samples`, for a protocol that does not report gaps. They are measured on arrival."""
        if data:
            now = self._session.clock()
            self._gap_detector.record_packet(len(data) / audio_format.byte_rate / len(speakers), now)
            self._pending_packets.append((speakers, audio_format, data))
            self._pending_byte_count += len(data)
            await self._release_packets(now if self._pending_byte_count < _MAX_PENDING_BYTES else inf)

    def skip_to(self, position: float) -> None:
        """Advance the sample count to `position` seconds, past a gap that the sender reported."""
        self._position = max(self._position, position)

    async def pause(self) -> None:
        """Apply the sender's pause. A full backlog delays its chunk, and does not close the socket."""
        with suppress(BusyError):
            await self._session.pause(self._stream.key)

    async def resume(self) -> None:
        """Apply the sender's explicit `resume`, also to a pause from an earlier socket or gateway."""
        with suppress(BusyError):
            await self._session.resume(self._stream.key)

    async def end_hold(self) -> None:
        """Lift only this stream's own pause. A pause of unknown source may be a payment's, so it stays."""
        if self._stream.key in self._session.pause_sources:
            await self.resume()

    async def tick(self, now: float) -> None:
        await self._release_packets(now)

    async def flush(self, *, is_ending: bool) -> None:
        await self._release_packets(inf)
        for packetizer in self._packetizers.values():
            await packetizer.flush()

    async def close(self) -> None:
        """Flush, detach from the session and release the speaker names."""
        await self.flush(is_ending=True)
        del self._session.buffers[self]
        for packetizer in self._packetizers.values():
            await packetizer.release_name()
            self._session.media_end = max(self._session.media_end, packetizer.end)

    def _compute_offset(self, start: float) -> float:
        """Return the media time of the socket's time 0. It may connect while the phone still rings."""
        origin = max(self._connection_time, self._session.clock() - start)
        if self._session.audio_origin is None:
            self._session.audio_origin = origin
        return max(self._session.media_end, origin - self._session.audio_origin)

    async def _release_packets(self, now: float) -> None:
        if self._pending_packets and (gap := self._gap_detector.pop_gap(now)) is not None:
            packets, self._pending_packets, self._pending_byte_count = self._pending_packets, [], 0
            self._position += gap
            for packet in packets:
                await self.add_samples(*packet)
