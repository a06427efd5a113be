"""Rechunk a stream of audio bytes into blocks of 100 ms, and interleaved audio into chunks."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from erc_stream.records.chunks import AudioChunk
from erc_stream.records.fields import Role, SharedRoles

CHUNKS_PER_SECOND = 10

Speaker = tuple[str, Role | None]


class AudioBlock(NamedTuple):
    """Audio `data` that begins at media time `start`, in seconds."""

    start: float
    data: bytes


class AudioByteStream:
    """Buffers audio of any encoding and returns it in 100 ms blocks. Times are sample counts, so never drift.

    Args:
        rate: The sample rate in Hz.
        frame_bytes: The size of one sample of all channels.
        origin: The media time of the first sample, in seconds.
    """

    def __init__(self, rate: int, frame_bytes: int, origin: float = 0.0) -> None:
        self._rate, self._frame_bytes, self._origin = rate, frame_bytes, origin
        self._block_bytes = rate // CHUNKS_PER_SECOND * frame_bytes
        self._buffer = bytearray()
        self._sample_offset = 0  # of the buffer's first sample

    @property
    def end(self) -> float:
        """The media time after the last sample, including the buffered ones."""
        return self._origin + (self._sample_offset + len(self._buffer) // self._frame_bytes) / self._rate

    def push(self, data: bytes | memoryview) -> list[AudioBlock]:
        """Append `data`, and return the blocks that it completes."""
        self._buffer += data
        return [self._pop_block() for _ in range(len(self._buffer) // self._block_bytes)]

    def peek(self) -> AudioBlock | None:
        """Return the incomplete block, if any, and leave it buffered."""
        return self._get_first_block() if self._buffer else None

    def flush(self) -> list[AudioBlock]:
        """Remove and return the incomplete block, if any."""
        return [self._pop_block()] if self._buffer else []

    def skip_to(self, time: float) -> list[AudioBlock]:
        """Flush, and continue at media time `time` if that is later than `end`."""
        blocks = self.flush()
        self._sample_offset = max(self._sample_offset, round((time - self._origin) * self._rate))
        return blocks

    def _get_first_block(self) -> AudioBlock:
        start = self._origin + self._sample_offset / self._rate
        return AudioBlock(start, bytes(self._buffer[: self._block_bytes]))

    def _pop_block(self) -> AudioBlock:
        block = self._get_first_block()
        del self._buffer[: self._block_bytes]
        self._sample_offset += len(block.data) // self._frame_bytes
        return block


class AudioChunker:
    """Deinterleaves 16-bit PCM into one `AudioChunk` per channel and block.

    Args:
        conversation: The conversation's id.
        speakers: The name and role of each channel's speaker.
        rate: The sample rate in Hz.
        shared_roles: The `roles` of every chunk.
    """

    def __init__(
        self,
        conversation: str,
        speakers: Sequence[Speaker],
        rate: int,
        shared_roles: SharedRoles | None = None,
    ) -> None:
        self._shared_roles = shared_roles
        self._conversation, self._speakers, self._rate = conversation, speakers, rate
        self._stream = AudioByteStream(rate, 2 * len(speakers))

    @property
    def end(self) -> float:
        """The media time after the last sample, including the buffered ones."""
        return self._stream.end

    def add_audio(self, interleaved: bytes | memoryview) -> list[AudioChunk]:
        """Append `interleaved` samples, and return the chunks that they complete."""
        return self._build_chunks(self._stream.push(interleaved))

    def skip_to(self, time: float) -> list[AudioChunk]:
        """Leave a gap until media time `time`, and return the incomplete chunks before it."""
        return self._build_chunks(self._stream.skip_to(time))

    def flush(self) -> list[AudioChunk]:
        """Return the incomplete chunks, if any."""
        return self._build_chunks(self._stream.flush())

    def _build_chunks(self, blocks: Iterable[AudioBlock]) -> list[AudioChunk]:
        return [
            AudioChunk(
                conversation=self._conversation,
                speaker=speaker,
                role=role,
                roles=self._shared_roles,
                start=start,
                encoding="pcm16",
                rate=self._rate,
                data=samples.tobytes(),
            )
            for start, data in blocks
            for samples, (speaker, role) in zip(self._deinterleave_samples(data), self._speakers, strict=True)
        ]

    def _deinterleave_samples(self, data: bytes) -> NDArray[np.int16]:
        """Return [channels, samples]. `tobytes` is several times slower on a strided view than `copy` is."""
        samples = np.frombuffer(data, np.int16)
        return samples.reshape(-1, len(self._speakers)).T.copy()
