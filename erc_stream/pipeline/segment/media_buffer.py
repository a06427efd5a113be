"""Buffer one speaker's recent video frames and untranscribed audio, until a turn is matched to them."""

import numpy as np

from erc_stream.media.audio import Samples, decode_samples, resample
from erc_stream.pipeline.segment.state import BufferEntry, SegmentState
from erc_stream.records.segments import MAX_FRAME_COUNT, SAMPLE_RATE

RETENTION_SECONDS = 30.0
FRAME_INTERVAL_SECONDS = 0.5
MAX_BUFFER_BYTES = 24_000_000  # for all the speakers of a conversation
_BLOCK_SECONDS = 2
_MAX_BLOCK_COUNT = 400  # every gap starts one
_CONTINUITY_TOLERANCE_SECONDS = 0.015
_FRAME_SEARCH_SECONDS = 0.75


class MediaBuffer:
    """A view of one speaker's part of the state.

    Every frame and block of audio is a buffer of its own, so a store adds and deletes, and rewrites little.
    """

    def __init__(self, state: SegmentState, speaker: str) -> None:
        self._state, self._track = state, state.tracks[speaker]

    def add_audio(self, samples: Samples, rate: int, start: float) -> None:
        """Append `samples` at `rate` Hz, which begin at media time `start`, and evict expired blocks."""
        blocks, buffers = self._track.blocks, self._state.buffers
        while len(samples):
            if not self._continues_last_block(rate, start):
                self._downsample_last_block()
                self._add_entry(blocks, start, b"", rate)
            block = blocks[-1]
            capacity = _BLOCK_SECONDS * rate - len(buffers[block.key]) // 2
            part, samples = samples[:capacity], samples[capacity:]
            buffers[block.key] += part.tobytes()
            block.end = start = start + len(part) / rate
        stale = sum(block.end < start - RETENTION_SECONDS for block in blocks)
        self._remove_entries(blocks, blocks[: max(stale, len(blocks) - _MAX_BLOCK_COUNT)])

    def get_audio(self, start: float, end: float) -> Samples:
        """Return the buffered audio from `start` to `end`, at 16 kHz. Gaps are not filled."""
        runs: list[tuple[int, list[Samples]]] = []
        for block in self._track.blocks:
            first, last = (max(round((time - block.start) * block.rate), 0) for time in (start, end))
            if len(part := decode_samples(self._state.buffers[block.key])[first:last]):
                if not runs or runs[-1][0] != block.rate:
                    runs.append((block.rate, []))
                runs[-1][1].append(part)
        resampled = [resample(np.concatenate(parts), rate, SAMPLE_RATE) for rate, parts in runs]
        return np.concatenate([decode_samples(b""), *resampled])

    def needs_frame(self, time: float) -> bool:
        """Return whether to buffer a frame at `time`. One is kept per interval, which drops resends."""
        if (paused_range := self._track.paused_frame_range) and paused_range[0] <= time <= paused_range[1]:
            return False
        return all(
            frame.start // FRAME_INTERVAL_SECONDS != time // FRAME_INTERVAL_SECONDS
            for frame in self._track.frames
        )

    def record_paused_frame(self, time: float) -> None:
        """Record that a frame at `time` arrived during a pause, so that a resend of it is dropped."""
        times = (time, *(self._track.paused_frame_range or ()))
        self._track.paused_frame_range = min(times), max(times)

    def add_frame(self, frame: bytes, time: float) -> None:
        """Buffer the JPEG `frame` at media time `time`, and evict frames that no turn can use."""
        track, oldest = self._track, time - RETENTION_SECONDS
        if track.clock is not None and track.transcribed:  # only the open utterance can still use them
            oldest = max(oldest, (track.clock if track.speech_start is None else track.speech_start) - 1.0)
        if track.deferred:
            oldest = max(time - RETENTION_SECONDS, min(oldest, track.deferred[0].start - 1.0))
        # Frames far ahead of this one are from before the sender's clock restarted.
        stale = [entry for entry in track.frames if not oldest <= entry.start <= time + RETENTION_SECONDS]
        self._remove_entries(track.frames, stale)
        self._add_entry(track.frames, time, frame)

    def select_frames(self, start: float, end: float) -> tuple[bytes, ...]:
        """Return up to `MAX_FRAME_COUNT` frames spread from `start` to `end`, or else the adjacent ones."""
        ordered = sorted(self._track.frames, key=lambda frame: frame.start)
        candidates = [frame for frame in ordered if start <= frame.start <= end] or [
            frame
            for frame in ordered
            if start - _FRAME_SEARCH_SECONDS <= frame.start <= end + _FRAME_SEARCH_SECONDS
        ]
        count = min(len(candidates), MAX_FRAME_COUNT)
        return tuple(
            self._state.buffers[candidates[int((index + 0.5) * len(candidates) / count)].key]
            for index in range(count)
        )

    def clear(self) -> None:
        for entries in (self._track.blocks, self._track.frames):
            self._remove_entries(entries, entries[:])

    def _continues_last_block(self, rate: int, start: float) -> bool:
        if not self._track.blocks:
            return False
        last = self._track.blocks[-1]
        is_full = len(self._state.buffers[last.key]) // 2 >= _BLOCK_SECONDS * rate
        return last.rate == rate and abs(start - last.end) <= _CONTINUITY_TOLERANCE_SECONDS and not is_full

    def _downsample_last_block(self) -> None:
        """No model uses more than 16 kHz. Resampling whole blocks limits the boundary artefacts."""
        buffers = self._state.buffers
        for block in self._track.blocks[-1:]:
            if block.rate > SAMPLE_RATE:
                buffers[block.key] = resample(
                    decode_samples(buffers[block.key]), block.rate, SAMPLE_RATE
                ).tobytes()
                block.rate = SAMPLE_RATE

    def _add_entry(self, entries: list[BufferEntry], start: float, data: bytes, rate: int = 0) -> None:
        """Past the conversation's limit, its oldest entries are evicted, whichever speaker has them."""
        state = self._state
        entry_lists = [
            speaker_entries
            for track in state.tracks.values()
            for speaker_entries in (track.blocks, track.frames)
        ]
        size = len(data) + sum(
            len(state.buffers[entry.key]) for speaker_entries in entry_lists for entry in speaker_entries
        )
        while size > MAX_BUFFER_BYTES:
            oldest = min(filter(None, entry_lists), key=lambda speaker_entries: speaker_entries[0].number)
            size -= len(state.buffers.pop(oldest.pop(0).key))
        state.entry_count += 1
        entries.append(BufferEntry(state.entry_count, start, start, rate))
        state.buffers[entries[-1].key] = data

    def _remove_entries(self, entries: list[BufferEntry], stale: list[BufferEntry]) -> None:
        for entry in stale:
            entries.remove(entry)
            del self._state.buffers[entry.key]
