"""Restore a consistent state after an exception has interrupted the processing of an input."""

from erc_stream.pipeline.segment.audio_frames import LEVELS_KEY_PREFIX
from erc_stream.pipeline.segment.deduplication import PAUSED_CHUNKS_KEY, TEXT_IDS_KEY
from erc_stream.pipeline.segment.emitter import SegmentEmitter
from erc_stream.pipeline.segment.state import SegmentState, SpeakerState


def discard_media(state: SegmentState, emitter: SegmentEmitter) -> None:
    """Discard all buffered audio and video, emit `analysis_failed`, and emit pending texts without media.

    The lifecycle, the metadata and all that recognises a resend are retained, so a pause still holds.
    """
    emitter.emit_status(
        "analysis_failed", "an input could not be segmented, and buffered audio was discarded"
    )
    for text in state.pending_texts:
        emitter.emit_utterance(
            text.speaker, state.tracks[text.speaker].role, text.start, text.end, text=text.text
        )
    state.pending_texts = []
    retained = (TEXT_IDS_KEY, PAUSED_CHUNKS_KEY, LEVELS_KEY_PREFIX)
    state.buffers = {key: value for key, value in state.buffers.items() if key.startswith(retained)}
    state.tracks = {
        speaker: SpeakerState(
            role=track.role,
            tags=track.tags,
            shared_roles=track.shared_roles,
            language=track.language,
            offset=track.offset,
            sender_origin=track.sender_origin,
            clock=track.clock,
            expected_arrival_time=track.expected_arrival_time,
            no_audio_reported=track.no_audio_reported,
            gap_expected=True,
            echo_paths=track.echo_paths,
            echo_reported=track.echo_reported,
            paused_frame_range=track.paused_frame_range,
        )
        for speaker, track in state.tracks.items()
    }
