"""Build utterance segments from candidate utterances and supplied text, after VAD and crosstalk checks."""

from dataclasses import dataclass
from math import inf

import numpy as np

from erc_stream.media.audio import Samples, decode_samples, resample
from erc_stream.pipeline.segment.audio_frames import (
    FRAME_SECONDS,
    LEVEL_ROW,
    NARROWBAND_RATE,
    FrameHistory,
    LevelRows,
)
from erc_stream.pipeline.segment.context import StageContext
from erc_stream.pipeline.segment.crosstalk import classify_crosstalk
from erc_stream.pipeline.segment.echo import EchoSuppressor
from erc_stream.pipeline.segment.emitter import SegmentEmitter
from erc_stream.pipeline.segment.endpointing import SPEECH_PAD_SECONDS, analyse_pending_frames
from erc_stream.pipeline.segment.highpass import remove_rumble
from erc_stream.pipeline.segment.media_buffer import MediaBuffer
from erc_stream.pipeline.segment.state import CandidateUtterance, PendingText, SegmentState
from erc_stream.pipeline.segment.text_alignment import is_text_ready
from erc_stream.records.fields import find_shared_roles
from erc_stream.records.segments import MAX_SEGMENT_SECONDS, SAMPLE_RATE

_MIN_SPEECH_SECONDS = 0.09
_MIN_TRIM_SECONDS = 0.5  # Silero's boundaries are imprecise, so it trims only what is longer than this
_BACKGROUND_SPEECH_MAX_SECONDS = 1.0
_BACKGROUND_SPEECH_UNDER_VOICE_DB = 38.0
_MAX_SAMPLE_COUNT = int(MAX_SEGMENT_SECONDS * SAMPLE_RATE)


@dataclass(frozen=True)
class _Speech:
    """Speech at `rate` Hz. `copies` lists the other speakers whose tracks carry the same audio."""

    start: float
    end: float
    samples: Samples
    rate: int
    copies: list[str]


class UtteranceBuilder:
    """Validates one conversation's candidate utterances and pending texts, and emits them."""

    def __init__(self, state: SegmentState, emitter: SegmentEmitter, context: StageContext) -> None:
        self._state, self._emitter, self._context = state, emitter, context

    def emit_candidate(self, speaker: str, candidate: CandidateUtterance) -> None:
        """Emit the speaker's own speech in `candidate`, which may be none or several utterances."""
        analyse_pending_frames(self._state, self._context.get_vad)
        for speech in self._find_speech(speaker, candidate):
            start, end, audio = speech.start, speech.end, speech.samples.tobytes()
            if speech.copies:
                name = self._report_copies(speaker, speech.copies, "it is read as one shared channel")
                tracks = [self._state.tracks[copy] for copy in (speaker, *speech.copies)]
                roles = find_shared_roles(sorted(track.role for track in tracks if track.role != "unknown"))
                roles = tracks[0].shared_roles or roles
                self._emitter.emit_utterance(
                    name, "unknown", start, end, audio=audio, rate=speech.rate, shared_roles=roles
                )
            else:
                frames = MediaBuffer(self._state, speaker).select_frames(start, end)
                role = self._state.tracks[speaker].role
                self._emitter.emit_utterance(
                    speaker, role, start, end, audio=audio, rate=speech.rate, frames=frames
                )

    def emit_ready_texts(self, time: float) -> None:
        """Emit the pending texts that need not wait at `time`, each with the voice and frames of its span."""
        state = self._state
        while state.pending_texts and is_text_ready(state, time):
            text = state.pending_texts[0]
            audio = self._extract_voice(text) if text.end > text.start else b""
            frames = MediaBuffer(state, text.speaker).select_frames(text.start, text.end)
            role = state.tracks[text.speaker].role
            self._emitter.emit_utterance(
                text.speaker, role, text.start, text.end, text=text.text, audio=audio, frames=frames
            )
            del state.pending_texts[0]  # last, so that the text survives an exception

    def _extract_voice(self, text: PendingText) -> bytes:
        """The speech in a text's span, from the media buffer. It passes the same checks as any utterance."""
        analyse_pending_frames(self._state, self._context.get_vad)
        start, end = text.start - SPEECH_PAD_SECONDS, text.end + SPEECH_PAD_SECONDS
        samples = MediaBuffer(self._state, text.speaker).get_audio(start, end)
        rows = FrameHistory(self._state, text.speaker).level_rows
        # The buffer may have evicted the start of the span, so the rows are aligned at the end.
        frame_count = round(len(samples) / SAMPLE_RATE / FRAME_SECONDS)
        if not frame_count:
            return b""
        rows = rows[(rows["time"] >= start) & (rows["time"] < end)][-frame_count:]
        candidate = CandidateUtterance(start, end, samples.tobytes(), SAMPLE_RATE, rows.tobytes())
        parts = self._find_speech(text.speaker, candidate)
        if parts and parts[0].copies:
            self._report_copies(text.speaker, parts[0].copies, "no voice is read from it")
            return b""
        return b"".join(part.samples.tobytes() for part in parts)[: 2 * _MAX_SAMPLE_COUNT]

    def _find_speech(self, speaker: str, candidate: CandidateUtterance) -> list[_Speech]:
        """Empty for noise, for another speaker's echo, and for a copy of an utterance already emitted."""
        state, rows = self._state, np.frombuffer(candidate.level_rows, LEVEL_ROW)
        if candidate.end - candidate.start < _MIN_SPEECH_SECONDS or not len(rows):
            return []
        crosstalk = {
            name: classify_crosstalk(rows, FrameHistory(state, name).level_rows)
            for name in state.tracks
            if name != speaker
        }
        copies = [name for name, kind in crosstalk.items() if kind == "copy"]
        if any((candidate.start + candidate.end) / 2 < state.tracks[name].published_until for name in copies):
            return []

        parts = None if copies else EchoSuppressor(state, speaker).remove_echo(candidate)
        if parts is not None:
            self._report_echo(speaker)
        elif "leak" in crosstalk.values():
            return []
        trimmed_parts = (
            self._trim_to_speech(speaker, part, copies) for part in ([candidate] if parts is None else parts)
        )
        return [speech for speech in trimmed_parts if speech is not None]

    def _trim_to_speech(
        self, speaker: str, candidate: CandidateUtterance, copies: list[str]
    ) -> _Speech | None:
        rows = np.frombuffer(candidate.level_rows, LEVEL_ROW)
        # Trimming only shortens a candidate, so this check can precede the costly steps, and follow them.
        if self._is_background_speech(speaker, candidate.end - candidate.start, rows):
            return None
        original = decode_samples(candidate.pcm)
        resampled = resample(original, candidate.rate, SAMPLE_RATE)
        samples = remove_rumble(
            resampled if len(resampled) <= _MAX_SAMPLE_COUNT else resampled[:_MAX_SAMPLE_COUNT]
        )
        # Speech that reaches this frame leaves the end untrimmed, so later audio need not be evaluated.
        frame_index = int(rows["time"].searchsorted(candidate.end - _MIN_TRIM_SECONDS))
        sufficient_end = (frame_index + 0.5) * FRAME_SECONDS if frame_index < len(rows) else inf
        if (bounds := self._context.silero_vad(samples, sufficient_end)) is None:
            return None

        start, end = (float(rows["time"][min(int(bound / FRAME_SECONDS), len(rows) - 1)]) for bound in bounds)
        first, last = 0, len(samples)
        if start > candidate.start + _MIN_TRIM_SECONDS:
            first = max(int((bounds[0] - SPEECH_PAD_SECONDS) * SAMPLE_RATE), 0)
        else:
            start = candidate.start
        if end < candidate.end - _MIN_TRIM_SECONDS:
            last = int((bounds[1] + SPEECH_PAD_SECONDS) * SAMPLE_RATE)
        else:
            end = candidate.end
        if self._is_background_speech(speaker, end - start, rows):
            return None
        self._state.tracks[speaker].published_until = end
        is_unmodified = samples is resampled and first == 0 and last >= len(samples)
        if self._context.keep_narrowband and candidate.rate == NARROWBAND_RATE and is_unmodified:
            return _Speech(start, end, original, NARROWBAND_RATE, copies)
        return _Speech(start, end, samples[first:last], SAMPLE_RATE, copies)

    def _is_background_speech(self, speaker: str, duration: float, rows: LevelRows) -> bool:
        """Background speech in the speaker's room passes both VADs, and Whisper hallucinates words for it."""
        if duration >= _BACKGROUND_SPEECH_MAX_SECONDS:
            return False
        voice_level = FrameHistory(self._state, speaker).estimate_voice_level_db()
        return bool(rows["level"].max() < voice_level - _BACKGROUND_SPEECH_UNDER_VOICE_DB)

    def _report_echo(self, speaker: str) -> None:
        track = self._state.tracks[speaker]
        if not track.echo_reported:
            track.echo_reported = True
            message = f"{speaker} carries an echo of {' and '.join(track.echo_paths)}, which is removed"
            self._emitter.emit_status("echo_detected", message, speaker)

    def _report_copies(self, speaker: str, copies: list[str], consequence: str) -> str:
        """Emit `channels_copied` once in a conversation. Returns the first of the speakers."""
        names = [name for name in self._state.tracks if name == speaker or name in copies]
        if not self._state.copies_reported:
            self._state.copies_reported = True
            message = f"{' and '.join(names)} carry the same audio: {consequence}"
            self._emitter.emit_status("channels_copied", message, names[0])
        return names[0]
