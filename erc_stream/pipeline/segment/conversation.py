"""Apply inputs to one conversation: its lifecycle, its timers, and recovery from a failed input."""

from collections.abc import Callable
from math import inf

from msgspec.structs import replace

from erc_stream.errors import InputError
from erc_stream.media.images import encode_frame, open_image
from erc_stream.pipeline.segment.audio_frames import FrameHistory
from erc_stream.pipeline.segment.audio_pipeline import AudioPipeline
from erc_stream.pipeline.segment.context import StageContext
from erc_stream.pipeline.segment.deduplication import (
    PAUSED_CHUNKS_KEY,
    check_and_record_id,
    check_and_record_paused,
)
from erc_stream.pipeline.segment.emitter import SegmentEmitter, clamp_time
from erc_stream.pipeline.segment.inputs import Arrival, Tick
from erc_stream.pipeline.segment.media_buffer import MediaBuffer
from erc_stream.pipeline.segment.metadata import update_metadata
from erc_stream.pipeline.segment.recovery import discard_media
from erc_stream.pipeline.segment.silence import advance_silence_timer, get_silence_deadlines
from erc_stream.pipeline.segment.silero_vad import check_silero_vad
from erc_stream.pipeline.segment.state import STATE_VERSION, PendingText, SegmentState, SpeakerState
from erc_stream.pipeline.segment.text_alignment import get_text_deadline
from erc_stream.pipeline.segment.utterances import UtteranceBuilder
from erc_stream.pipeline.stage import Reject
from erc_stream.records.chunks import (
    AudioChunk,
    Chunk,
    EndChunk,
    PauseChunk,
    ResumeChunk,
    TextChunk,
    VideoChunk,
)
from erc_stream.records.fields import allows_voice_and_face
from erc_stream.records.segments import Segment

MAX_SPEAKERS = 256
MAX_REASON_LENGTH = 500


class ConversationSegmenter:
    """Applies one conversation's inputs in one batch. The results are `state` and `outputs`.

    Media is processed only inside `_run_isolated`, and transitions are made only outside it, so a failure
    cannot prevent a pause or an end.
    """

    def __init__(self, state: SegmentState, context: StageContext) -> None:
        self.outputs: list[Segment | Reject] = []
        self._context, self._idle_timeout = context, context.idle_timeout
        self._input_index, self._time = 0, 0.0
        self._bind_state(state)

    def process_input(self, index: int, item: Arrival | Tick) -> None:
        """Apply the input that is at `index` among the conversation's inputs in the batch."""
        self._input_index, self._time = index, item.at
        self._process_tick()
        if isinstance(item, Arrival):
            self._process_chunk(item.chunk)
        self._run_isolated(self._update_timers)

    def close_utterance(self, speaker: str) -> None:
        self._audio.close_utterance(speaker)

    def _bind_state(self, state: SegmentState) -> None:
        self.state, self._emitter = state, SegmentEmitter(state, self.outputs)
        self._utterances = UtteranceBuilder(state, self._emitter, self._context)
        self._audio = AudioPipeline(state, self._emitter, self._utterances, self._context.get_vad)

    def _run_isolated[*Arguments](self, action: Callable[[*Arguments], None], *arguments: *Arguments) -> None:
        """Call `action`. If it raises, reject the current input and leave a consistent state."""
        try:
            action(*arguments)
        except InputError as error:
            self._reject_input(str(error))
        except Exception as error:
            check_silero_vad(self._context.silero_vad)
            # Only the type is named, because a library's message may quote the input.
            self._reject_input(f"segmenting failed on this input ({type(error).__name__})")
            discard_media(self.state, self._emitter)
            self.state.next_timer_time = (
                None if self.state.ended else self.state.last_arrival_time + self._idle_timeout
            )

    def _reject_input(self, reason: str) -> None:
        self.outputs.append(Reject(self.state.conversation, self._input_index, reason))

    def _process_tick(self) -> None:
        state, time = self.state, self._time
        if state.lost or state.pause_inherited:
            state.last_arrival_time = time
            self._announce_epoch("the conversation's state was lost; it goes on without its past")
        if state.next_timer_time is None or time < state.next_timer_time:
            return
        self._run_isolated(self._utterances.emit_ready_texts, time)
        self._run_isolated(self._audio.process_timers, time)
        if state.apply_timeout(time, self._idle_timeout):
            self._emitter.emit_status(
                "timed_out", f"nothing has arrived for {self._idle_timeout:g} s, and no end"
            )
            self._run_isolated(self._flush_tracks)
            self._end_epoch()

    def _update_timers(self) -> None:
        state = self.state
        if state.pending_texts:
            self._utterances.emit_ready_texts(self._time)
        if span := advance_silence_timer(state, self._time, self._audio.analyse_pending_frames):
            self._emitter.emit_silence(*span)
        deadlines = [*self._audio.get_deadlines(), *get_silence_deadlines(state)]
        deadlines += [get_text_deadline(state)] if state.pending_texts else []
        state.next_timer_time = (
            None if state.ended else min([state.last_arrival_time + self._idle_timeout, *deadlines])
        )

    def _process_chunk(self, chunk: Chunk) -> None:
        match admission := self.state.classify_chunk(chunk, self._time):
            case "ignore":
                return
            case "late":
                self._reject_input("late: the conversation has ended")
                return
            case "continue" | "restart":
                self._start_epoch(is_continuation=admission == "continue")
        if isinstance(chunk, PauseChunk | ResumeChunk | EndChunk):
            self._process_control_chunk(chunk)
            return
        state = self.state
        if chunk.speaker not in state.tracks:
            if len(state.tracks) >= MAX_SPEAKERS:
                self._reject_input(f"a conversation may have {MAX_SPEAKERS} speakers at most")
                return
            state.tracks[chunk.speaker] = SpeakerState(
                role=state.previous_roles.pop(chunk.speaker, "unknown")
            )
        state.apply_chunk(chunk, self._time)
        self._run_isolated(self._process_media_chunk, chunk)

    def _process_control_chunk(self, chunk: PauseChunk | ResumeChunk | EndChunk) -> None:
        state, previous_phase = self.state, self.state.phase
        if not (isinstance(chunk, PauseChunk) and state.paused):
            self._run_isolated(update_metadata, state, chunk)
        if previous_phase == "open" and not isinstance(chunk, ResumeChunk):
            self._run_isolated(self._flush_tracks)
        state.apply_chunk(chunk, self._time)
        match chunk, previous_phase:
            case PauseChunk(), "open":
                for track in state.tracks.values():
                    track.expected_arrival_time = track.paused_frame_range = None
                    track.gap_expected = True
                self._emitter.emit_status("paused", "monitoring is paused")
            case ResumeChunk(), "paused":
                for track in state.tracks.values():
                    is_sending = track.clock is not None and not track.no_audio_reported
                    track.expected_arrival_time = self._time if is_sending else None
                self._emitter.emit_status("resumed", "monitoring has resumed")
            case EndChunk(), "timed_out":
                self._release_state()
            case EndChunk(incomplete=reason), _:
                self._end_epoch(reason)

    def _process_media_chunk(self, chunk: AudioChunk | VideoChunk | TextChunk) -> None:
        state, track = self.state, self.state.tracks[chunk.speaker]
        if not isinstance(chunk, VideoChunk) and chunk.roles and chunk.role != "unknown":
            chunk = replace(chunk, role="unknown")  # no voice or face of a shared channel is read
        if isinstance(chunk, AudioChunk) and chunk.data:
            self._audio.process_chunk(chunk, self._time)
            return
        if isinstance(chunk, TextChunk) and check_and_record_id(state, chunk):
            return
        if chunk.role and chunk.role != track.role:
            self._audio.flush_jitter_buffer(chunk.speaker, self._time)
            self._audio.set_role(chunk.speaker, chunk.role)
        if check_and_record_paused(state, chunk):
            if isinstance(chunk, VideoChunk) and state.paused:
                MediaBuffer(state, chunk.speaker).record_paused_frame(chunk.start + track.offset)
            return
        update_metadata(state, chunk, track)
        if isinstance(chunk, TextChunk) and chunk.text.strip():
            self._queue_text(chunk, track.offset)
        elif isinstance(chunk, VideoChunk) and allows_voice_and_face(track.role):
            image, buffer = open_image(chunk.data), MediaBuffer(state, chunk.speaker)
            if buffer.needs_frame(time := chunk.start + track.offset):
                self._audio.analyse_pending_frames()  # an open utterance retains its video frames
                buffer.add_frame(encode_frame(image), time)

    def _queue_text(self, chunk: TextChunk, offset: float) -> None:
        state = self.state
        times = [time + offset for time in (chunk.start, chunk.end) if time is not None] or [state.media_time]
        start, end = clamp_time(times[0]), clamp_time(times[-1])
        state.media_time = max(state.media_time, end)
        state.pending_texts.append(PendingText(chunk.speaker, start, end, chunk.text.strip(), self._time))

    def _flush_tracks(self) -> None:
        """Emit all that is buffered, and retain no audio or video."""
        state = self.state
        for speaker in state.tracks:
            self._audio.flush_jitter_buffer(speaker, self._time)
        self._utterances.emit_ready_texts(inf)
        self._audio.analyse_pending_frames()
        for speaker in sorted(state.tracks, key=lambda name: state.tracks[name].speech_end):
            self._audio.close_utterance(speaker)
        for speaker in state.tracks:
            MediaBuffer(state, speaker).clear()
            FrameHistory(state, speaker).discard_band_levels()

    def _start_epoch(self, *, is_continuation: bool) -> None:
        previous = self.state
        state = SegmentState(STATE_VERSION, previous.conversation, previous.epoch + 1)
        self._bind_state(state)
        if is_continuation:
            state.lost, state.paused, state.pause_inherited = True, previous.paused, previous.paused
            state.tags, state.started_at = previous.tags, previous.started_at
            state.previous_roles, state.buffers = previous.previous_roles, previous.buffers
            self._announce_epoch("the conversation continues after a timeout, without its past")

    def _announce_epoch(self, reset_message: str) -> None:
        state = self.state
        if state.lost:
            self._emitter.emit_status("state_reset", reset_message)
        if state.pause_inherited:
            self._emitter.emit_status("paused", "monitoring is still paused")
        state.lost = state.pause_inherited = False

    def _end_epoch(self, incomplete_reason: str | None = None) -> None:
        for speaker in self.state.tracks:
            self._audio.report_loss(speaker)
        if incomplete_reason is not None:
            message = incomplete_reason.strip()[:MAX_REASON_LENGTH] or "part of the input was not sent"
            self._emitter.emit_status("input_incomplete", message)
        self._emitter.emit_end()
        self._release_state()

    def _release_state(self) -> None:
        """After a timeout, retain what a continuation needs: the roles, and paused chunks' hashes."""
        state = self.state
        roles = state.previous_roles | {name: track.role for name, track in state.tracks.items()}
        paused_hashes = state.buffers.get(PAUSED_CHUNKS_KEY)
        state.tracks, state.buffers, state.previous_roles = {}, {}, {}
        if state.phase == "timed_out":
            state.previous_roles = dict(list(roles.items())[-MAX_SPEAKERS:])
            state.buffers = {PAUSED_CHUNKS_KEY: paused_hashes} if paused_hashes else {}
