"""A conversation's audio pipeline: jitter buffer, timeline alignment, VAD, endpointing, utterance output."""

from functools import partial
from math import inf

from erc_stream.media.audio import decode_samples
from erc_stream.pipeline.segment.audio_frames import FrameHistory, LevelRows
from erc_stream.pipeline.segment.deduplication import check_and_record_paused
from erc_stream.pipeline.segment.echo import EchoSuppressor, is_endpoint_check_due
from erc_stream.pipeline.segment.emitter import SegmentEmitter, clamp_time
from erc_stream.pipeline.segment.endpointing import (
    ENDPOINT_SILENCE_SECONDS,
    Endpointer,
    analyse_pending_frames,
)
from erc_stream.pipeline.segment.jitter_buffer import JitterBuffer, get_release_time
from erc_stream.pipeline.segment.media_buffer import RETENTION_SECONDS, MediaBuffer
from erc_stream.pipeline.segment.metadata import update_metadata
from erc_stream.pipeline.segment.state import SegmentState
from erc_stream.pipeline.segment.timeline import AlignedAudio, align_chunk, shift_clock
from erc_stream.pipeline.segment.utterances import UtteranceBuilder
from erc_stream.pipeline.segment.vad import VadProvider
from erc_stream.records.chunks import AudioChunk
from erc_stream.records.fields import Role, allows_voice_and_face

_NO_AUDIO_TIMEOUT_SECONDS = 10.0
_LOSS_REPORT_INTERVAL_SECONDS = 10.0
_MAX_TRACK_SKEW_SECONDS = 1.0  # a track that is further behind has stopped, and is not waited for
_DEFERRAL_TIMEOUT_SECONDS = 0.5


class AudioPipeline:
    """Processes the audio tracks of one epoch. Each `time` argument is on the runner clock."""

    def __init__(
        self, state: SegmentState, emitter: SegmentEmitter, utterances: UtteranceBuilder, get_vad: VadProvider
    ) -> None:
        self._state, self._emitter, self._utterances, self._get_vad = state, emitter, utterances, get_vad

    def process_chunk(self, chunk: AudioChunk, time: float) -> None:
        """Pass `chunk`, which arrived at `time`, to its jitter buffer.

        A paused chunk only advances the clock.
        """
        state, speaker = self._state, chunk.speaker
        track = state.tracks[speaker]
        if not state.paused:
            track.expected_arrival_time = time + chunk.duration
        if not check_and_record_paused(state, chunk):
            self._get_jitter_buffer(speaker, time).push_chunk(chunk, time)
        else:
            # The clock advances over paused audio too, so that a resend of it is behind the clock.
            self._get_jitter_buffer(speaker, time).flush()
            if aligned := align_chunk(state, chunk, self._read_level_rows):
                self.close_utterance(speaker)
                self.set_role(speaker, chunk.role)
                track.gap_expected = True
                track.arrivals = None
                if aligned.restarted and not state.paused:
                    self._report_restart(speaker, aligned)
        self._emit_deferred(time)

    def process_timers(self, time: float) -> None:
        """Fire the jitter-buffer, deferral, endpoint and `no_audio` timers that have expired at `time`."""
        for speaker, track in self._state.tracks.items():
            if track.held_chunks:
                self._get_jitter_buffer(speaker, time).release_chunks(time)
        self._emit_deferred(time)
        for speaker, track in self._state.tracks.items():
            if track.expected_arrival_time is None:
                continue
            if time >= track.expected_arrival_time + ENDPOINT_SILENCE_SECONDS:
                self.analyse_pending_frames()
                if track.speech_start is not None:
                    self.close_utterance(speaker)
            if time >= track.expected_arrival_time + _NO_AUDIO_TIMEOUT_SECONDS:
                self.close_utterance(speaker)
                track.expected_arrival_time, track.no_audio_reported = None, True
                message = f"no audio has arrived for {_NO_AUDIO_TIMEOUT_SECONDS:g} s"
                self._emitter.emit_status("no_audio", message, speaker)

    def get_deadlines(self) -> list[float]:
        """The times at which `process_timers` has work."""
        deadlines = []
        for track in self._state.tracks.values():
            if track.expected_arrival_time is not None:
                may_have_speech = track.speech_start is not None or (
                    track.pending_frame_count and track.transcribed
                )
                timeout = ENDPOINT_SILENCE_SECONDS if may_have_speech else _NO_AUDIO_TIMEOUT_SECONDS
                deadlines.append(track.expected_arrival_time + timeout)
            if track.held_chunks:
                deadlines.append(get_release_time(track))
            if track.deferred:
                deadlines.append(track.deferred_until)
        return deadlines

    def analyse_pending_frames(self) -> None:
        """Bring every track's frame history and open utterance up to date."""
        analyse_pending_frames(self._state, self._get_vad)

    def set_role(self, speaker: str, role: Role | None) -> None:
        """Set `speaker`'s `role`, after emitting or discarding all that arrived under the previous role."""
        state, track = self._state, self._state.tracks[speaker]
        if role and role != track.role:
            try:
                if any(text.speaker == speaker for text in state.pending_texts):
                    self._utterances.emit_ready_texts(inf)
                self.close_utterance(speaker)
                MediaBuffer(state, speaker).clear()
            finally:
                track.role = role

    def flush_jitter_buffer(self, speaker: str, time: float) -> None:
        """Process all of `speaker`'s held chunks at `time`, without waiting for missing ones."""
        self._get_jitter_buffer(speaker, time).flush()

    def close_utterance(self, speaker: str) -> None:
        """Emit the speaker's deferred and open utterances now."""
        track = self._state.tracks[speaker]
        Endpointer(self._state, speaker, self._get_vad).close_utterance()
        while track.deferred:
            self._utterances.emit_candidate(speaker, track.deferred.pop(0))

    def report_loss(self, speaker: str) -> None:
        """Emit `audio_lost` for the gaps that have not been reported yet, if any."""
        track = self._state.tracks[speaker]
        if track.lost_seconds:
            message = f"{track.lost_seconds:.2f} s of audio did not arrive"
            self._emitter.emit_status("audio_lost", message, speaker, round(track.lost_seconds, 2))
            track.lost_seconds = 0.0

    def _get_jitter_buffer(self, speaker: str, time: float) -> JitterBuffer:
        deliver, reanchor = partial(self._process_ordered_chunk, time), partial(self._reanchor_clock, speaker)
        return JitterBuffer(self._state.tracks[speaker], deliver, reanchor)

    def _read_level_rows(self, speaker: str) -> LevelRows:
        self.analyse_pending_frames()
        return FrameHistory(self._state, speaker).level_rows

    def _reanchor_clock(self, speaker: str, missed_seconds: float) -> None:
        self.close_utterance(speaker)
        shift_clock(self._state, self._state.tracks[speaker], missed_seconds)
        message = f"the sender's clock stalled for {missed_seconds:.1f} s; its later times are moved by that"
        self._emitter.emit_status("clock_restarted", message, speaker)

    def _process_ordered_chunk(self, time: float, chunk: AudioChunk) -> None:
        state, speaker, rate = self._state, chunk.speaker, chunk.rate
        if (aligned := align_chunk(state, chunk, self._read_level_rows)) is None:
            return
        track = state.tracks[speaker]
        self.set_role(speaker, chunk.role)
        update_metadata(state, chunk, track)
        format_changed = (rate, chunk.transcribe) != (track.rate, track.transcribed)
        if aligned.restarted or aligned.gap_seconds >= ENDPOINT_SILENCE_SECONDS or format_changed:
            self.close_utterance(speaker)
            track.rate, track.transcribed = rate, chunk.transcribe
        self._report_gaps(speaker, aligned)
        track.last_chunk_start = aligned.start

        endpointer = Endpointer(state, speaker, self._get_vad)
        for first in range(0, len(aligned.pcm), 2 * rate):  # one second at a time bounds the buffers
            pcm, start = aligned.pcm[first : first + 2 * rate], aligned.start + first / 2 / rate
            deferred_count = len(track.deferred)
            endpointer.add_audio(pcm, start)
            if not chunk.transcribe:
                if allows_voice_and_face(track.role):
                    MediaBuffer(state, speaker).add_audio(decode_samples(pcm), rate, start)
                    self._utterances.emit_ready_texts(time)
                continue
            if len(track.deferred) > deferred_count:
                self._start_deferral(speaker, deferred_count, time)
            if track.echo_paths and is_endpoint_check_due(start, start + len(pcm) / 2 / rate):
                self._split_at_echo(speaker, endpointer, time)

    def _split_at_echo(self, speaker: str, endpointer: Endpointer, time: float) -> None:
        """Echo holds the VAD on, so the end of the speaker's own speech is found separately."""
        if self._state.tracks[speaker].speech_start is None:
            return  # pending frames last less than an endpoint's silence
        self.analyse_pending_frames()
        if endpoint := EchoSuppressor(self._state, speaker).find_endpoint():
            deferred_count = len(self._state.tracks[speaker].deferred)
            endpointer.split_utterance(endpoint)
            self._start_deferral(speaker, deferred_count, time)

    def _start_deferral(self, speaker: str, previous_count: int, time: float) -> None:
        """An utterance waits until the other tracks cover it, because its crosstalk checks need them.

        `previous_count` is the number of the track's candidates that were deferred before the new ones.
        """
        if not previous_count:
            self._state.tracks[speaker].deferred_until = time + _DEFERRAL_TIMEOUT_SECONDS
        self._emit_deferred(time)

    def _emit_deferred(self, time: float) -> None:
        for speaker, track in self._state.tracks.items():
            while track.deferred and (time >= track.deferred_until or not self._awaits_other_track(speaker)):
                self._utterances.emit_candidate(speaker, track.deferred.pop(0))

    def _awaits_other_track(self, speaker: str) -> bool:
        track = self._state.tracks[speaker]
        candidate, earliest = track.deferred[0], track.last_chunk_start - _MAX_TRACK_SKEW_SECONDS
        if candidate.start < (track.clock or 0.0) - RETENTION_SECONDS:
            return False
        clocks = (other.clock for other in self._state.tracks.values() if other is not track)
        return any(clock is not None and earliest <= clock < candidate.end for clock in clocks)

    def _report_gaps(self, speaker: str, aligned: AlignedAudio) -> None:
        track = self._state.tracks[speaker]
        if aligned.restarted:
            self._report_restart(speaker, aligned)
        if track.no_audio_reported:
            self._emitter.emit_status("audio_resumed", "audio is arriving again", speaker)
        elif not track.gap_expected:
            track.lost_seconds += aligned.gap_seconds
        track.no_audio_reported = track.gap_expected = False
        if track.lost_seconds and aligned.start >= track.next_loss_report:
            track.next_loss_report = aligned.start + _LOSS_REPORT_INTERVAL_SECONDS
            self.report_loss(speaker)

    def _report_restart(self, speaker: str, aligned: AlignedAudio) -> None:
        message = f"the sender's clock restarted; its times go on from {clamp_time(aligned.start):.1f} s"
        self._emitter.emit_status("clock_restarted", message, speaker)
