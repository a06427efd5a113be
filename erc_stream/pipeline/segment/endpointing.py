"""Endpointing: buffer one speaker's audio, and split it into candidate utterances.

An array operation costs about as much for 25 frames as for one, so frames stay pending until one of them
could be an endpoint. That delays no utterance. Code that reads a track's frame history or its open utterance
must first call `analyse_pending_frames`. Calling it earlier or more often changes no output.
"""

import numpy as np

from erc_stream.media.audio import decode_samples
from erc_stream.pipeline.segment.audio_frames import FRAME_SECONDS, FrameHistory, LevelRows, get_frame_length
from erc_stream.pipeline.segment.state import CandidateUtterance, SegmentState
from erc_stream.pipeline.segment.vad import VadProvider
from erc_stream.records.segments import MAX_SEGMENT_SECONDS

ENDPOINT_SILENCE_SECONDS = 0.5
SPEECH_PAD_SECONDS = 0.2  # kept on both sides of the speech, for soft consonants
# (duration, silence): a long utterance ends at a shorter silence, so that it is seldom split in mid-phrase.
_LONG_UTTERANCE_SILENCES = ((11.0, 0.14), (8.0, 0.24))
_MAX_SPEECH_SECONDS = MAX_SEGMENT_SECONDS - 2 * SPEECH_PAD_SECONDS - 2 * FRAME_SECONDS
_SPLIT_SEARCH_SECONDS = 4.0
_DYNAMIC_RANGE_DB = 38.0  # anything further under the utterance's peak is its reverberation
_EPSILON_SECONDS = FRAME_SECONDS / 4  # keeps rounding in sums of times from deciding a comparison
_GRID_TOLERANCE_SECONDS = 0.001  # senders round their timestamps
_PAD_FRAME_COUNT = round(SPEECH_PAD_SECONDS / FRAME_SECONDS)
# Speech that begins in the first of this many frames cannot reach an endpoint before the last.
_MAX_IDLE_PENDING_FRAME_COUNT = round(ENDPOINT_SILENCE_SECONDS / FRAME_SECONDS)


class Endpointer:
    """A view of one speaker's part of the state. Closed utterances are appended to the track's `deferred`.

    The audio buffer holds the latest frames of the history, unfiltered, then the pending frames, and then an
    incomplete frame.
    """

    def __init__(self, state: SegmentState, speaker: str, get_vad: VadProvider) -> None:
        self._state, self._speaker, self._get_vad = state, speaker, get_vad
        self._track, self._buffers, self._audio_key = state.tracks[speaker], state.buffers, "audio:" + speaker

    @property
    def _history(self) -> FrameHistory:
        return FrameHistory(self._state, self._speaker)

    def is_padding_just_complete(self, within_seconds: float) -> bool:
        """Whether the open utterance's trailing padding was completed in the last `within_seconds`."""
        self.analyse_pending_frames()
        if self._track.speech_start is None:
            return False
        silence: float = self._history.level_rows["time"][-1] + FRAME_SECONDS - self._track.speech_end
        return bool(0 <= silence - SPEECH_PAD_SECONDS + _EPSILON_SECONDS < within_seconds)

    def add_audio(self, pcm: bytes, start: float) -> None:
        """Append 16-bit `pcm` that begins at `start`, and close the utterances that end within it."""
        track, rate = self._track, self._track.rate
        length = get_frame_length(rate)
        incomplete_count = len(self._buffers.get(self._audio_key, b"")) // 2 % length
        first_time = start - incomplete_count / rate
        grid_time = track.grid_origin + (track.grid_frame_count + track.pending_frame_count) * length / rate
        if abs(first_time - grid_time) > _GRID_TOLERANCE_SECONDS:
            self.analyse_pending_frames()
            track.grid_origin, track.grid_frame_count = first_time, 0
        self._buffers[self._audio_key] = self._buffers.get(self._audio_key, b"") + pcm
        track.pending_frame_count += (incomplete_count + len(pcm) // 2) // length
        last_index = track.grid_frame_count + track.pending_frame_count - 1
        if self._may_reach_endpoint(track.grid_origin + last_index * length / rate + FRAME_SECONDS):
            self.analyse_pending_frames()

    def analyse_pending_frames(self) -> None:
        """Add the pending frames to the history and, if the track is transcribed, run the VAD on them."""
        track, frame_count = self._track, self._track.pending_frame_count
        if not frame_count:
            return
        state, history, length = self._state, self._history, get_frame_length(track.rate)
        samples = decode_samples(self._buffers[self._audio_key])
        last = len(samples) // length * length
        indices = np.arange(track.grid_frame_count, track.grid_frame_count + frame_count)
        times, previous_levels = (
            track.grid_origin + indices * length / track.rate,
            history.level_rows["level"],
        )
        frames, rows = history.append_frames(samples[last - frame_count * length : last], track.rate, times)
        track.grid_frame_count, track.pending_frame_count = track.grid_frame_count + frame_count, 0
        if track.transcribed:
            vad = self._get_vad(state.conversation, state.epoch, self._speaker)
            self._find_endpoints(rows, vad.classify_frames(frames, rows["level"], previous_levels))
        if track.speech_start is None:
            self._retain_frames(_PAD_FRAME_COUNT if track.transcribed else 0)

    def split_utterance(self, time: float) -> None:
        """Close the open utterance at `time`. Any speech after that stays open."""
        if time > self._track.speech_end - _EPSILON_SECONDS:
            self._finish_utterance()
        else:
            self._defer_candidate(time, 0.0)
            self._track.speech_start = time

    def close_utterance(self) -> None:
        """End the open utterance, if any, and retain no audio."""
        self.analyse_pending_frames()
        if self._track.speech_start is not None:
            self._finish_utterance()
        self._track.grid_origin, self._track.grid_frame_count = 0.0, 0
        self._buffers.pop(self._audio_key, None)
        self._history.reset_filter()

    def _may_reach_endpoint(self, end: float) -> bool:
        """Whether `_find_endpoints` could close an utterance in the pending frames, up to `end`."""
        track = self._track
        if track.speech_start is None:
            return track.pending_frame_count >= _MAX_IDLE_PENDING_FRAME_COUNT
        duration = end - track.speech_start
        return (
            end - track.speech_end > _get_endpoint_silence(duration)
            or duration > _MAX_SPEECH_SECONDS - _EPSILON_SECONDS
        )

    def _find_endpoints(self, rows: LevelRows, speech_flags: list[bool]) -> None:
        track = self._track
        if track.speech_start is None and not any(speech_flags):
            return
        for (time, level), is_speech in zip(rows.tolist(), speech_flags, strict=True):
            if track.speech_start is not None:
                is_speech = is_speech and level > track.peak_db - _DYNAMIC_RANGE_DB
                silence = (time if is_speech else time + FRAME_SECONDS) - track.speech_end
                if silence > 0 and silence > _get_endpoint_silence(track.speech_end - track.speech_start):
                    self._finish_utterance()
                elif time + FRAME_SECONDS - track.speech_start > _MAX_SPEECH_SECONDS - _EPSILON_SECONDS:
                    self.split_utterance(self._find_quietest_time(time))
            if is_speech:
                if track.speech_start is None:
                    track.speech_start, track.peak_db = max(time, 0.0), level
                track.speech_end, track.peak_db = time + FRAME_SECONDS, max(track.peak_db, level)

    def _retain_frames(self, frame_count: int) -> None:
        audio, frame_bytes = self._buffers[self._audio_key], 2 * get_frame_length(self._track.rate)
        self._buffers[self._audio_key] = audio[
            max(len(audio) // frame_bytes - frame_count, 0) * frame_bytes :
        ]

    def _finish_utterance(self) -> None:
        self._defer_candidate(self._track.speech_end, SPEECH_PAD_SECONDS)
        self._track.speech_start = None

    def _find_quietest_time(self, latest: float) -> float:
        rows = self._history.level_rows
        times = rows["time"]
        rows = rows[
            (times > latest - _SPLIT_SEARCH_SECONDS + _EPSILON_SECONDS) & (times < latest + _EPSILON_SECONDS)
        ]
        # Averaging over 100 ms prefers a gap between words to the closure of a "p" or "t".
        width = min(5, len(rows))
        smoothed = np.convolve(rows["level"], np.ones(width), "valid")
        return float(rows["time"][int(smoothed.argmin()) + width // 2])

    def _defer_candidate(self, end: float, pad_seconds: float) -> None:
        """Move the audio up to `end + pad_seconds` from the buffer to a candidate utterance."""
        track, length = self._track, get_frame_length(self._track.rate)
        assert track.speech_start is not None
        samples = decode_samples(self._buffers[self._audio_key])
        rows = self._history.level_rows
        rows = rows[len(rows) - len(samples) // length :]
        bounds = np.array([track.speech_start - SPEECH_PAD_SECONDS, end + pad_seconds]) - _EPSILON_SECONDS
        first, last = rows["time"].searchsorted(bounds)
        self._buffers[self._audio_key] = samples[last * length :].tobytes()
        pcm = samples[first * length : last * length].tobytes()
        track.deferred.append(
            CandidateUtterance(track.speech_start, end, pcm, track.rate, rows[first:last].tobytes())
        )


def analyse_pending_frames(state: SegmentState, get_vad: VadProvider) -> None:
    """Bring every track's frame history and open utterance up to date."""
    for speaker, track in state.tracks.items():
        if track.pending_frame_count:
            Endpointer(state, speaker, get_vad).analyse_pending_frames()


def _get_endpoint_silence(duration: float) -> float:
    for min_duration, silence in _LONG_UTTERANCE_SILENCES:
        if duration > min_duration - _EPSILON_SECONDS:
            return silence - _EPSILON_SECONDS
    return ENDPOINT_SILENCE_SECONDS - _EPSILON_SECONDS
