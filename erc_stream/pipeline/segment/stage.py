"""The segment stage."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache

from erc_stream.config import DEFAULT_IDLE_TIMEOUT_SECONDS
from erc_stream.pipeline.segment.context import StageContext
from erc_stream.pipeline.segment.conversation import ConversationSegmenter
from erc_stream.pipeline.segment.endpointing import Endpointer, analyse_pending_frames
from erc_stream.pipeline.segment.inputs import Arrival, Tick
from erc_stream.pipeline.segment.silero_vad import SileroVad
from erc_stream.pipeline.segment.state import STATE_VERSION, SegmentState
from erc_stream.pipeline.segment.vad import WebRtcVad
from erc_stream.pipeline.stage import Reject
from erc_stream.records.segments import Segment, UtteranceSegment


class SegmentStage:
    """Converts chunks and ticks to segments. See `erc_stream.pipeline.stage.Stage` for the contract.

    Args:
        idle_timeout: Seconds without a chunk after which a conversation times out.
        silero_vad: The utterance-level VAD. None loads the bundled model.
        keep_narrowband: Emit an 8 kHz utterance at 8 kHz where resampling it gives the same 16 kHz audio.
    """

    def __init__(
        self,
        idle_timeout: float = DEFAULT_IDLE_TIMEOUT_SECONDS,
        silero_vad: SileroVad | None = None,
        *,
        keep_narrowband: bool = False,
    ) -> None:
        get_vad = lru_cache(8_192)(lambda conversation, epoch, speaker: WebRtcVad())
        self._context = StageContext(silero_vad or SileroVad(), get_vad, idle_timeout, keep_narrowband)

    def create_state(
        self, conversation: str, epoch: int, *, lost: bool = False, paused: bool = False
    ) -> SegmentState:
        """Create the state of a new epoch.

        Args:
            conversation: The conversation's id.
            epoch: Greater than every earlier epoch of that id.
            lost: The conversation was open before. The first input emits `state_reset`.
            paused: The conversation was paused before. The first input emits `paused`.
        """
        return SegmentState(
            STATE_VERSION, conversation, epoch, lost=lost, paused=paused, pause_inherited=paused
        )

    def __call__(
        self, batch: Sequence[tuple[SegmentState, Sequence[Arrival | Tick]]]
    ) -> list[tuple[SegmentState, list[Segment | Reject]]]:
        """An input that fails, even a tick, gives a `Reject`. Only a broken model raises: `ModelError`."""
        results = []
        for state, inputs in batch:
            segmenter = ConversationSegmenter(state, self._context)
            for index, item in enumerate(inputs):
                segmenter.process_input(index, item)
            results.append((segmenter.state, segmenter.outputs))
        return results

    def peek_utterance(
        self, state: SegmentState, speaker: str, new_seconds: float
    ) -> UtteranceSegment | None:
        """Return the utterance that would close if the current silence continued, for speculative ASR.

        Args:
            state: The conversation's state. Its pending frames are analysed, which changes no later output.
            speaker: Whose utterance to return.
            new_seconds: The duration of that speaker's audio in the last batch. The result is None unless
                this audio completed the trailing padding of the open utterance.
        """
        get_vad = self._context.get_vad
        if speaker not in state.tracks:
            return None
        if not Endpointer(state, speaker, get_vad).is_padding_just_complete(new_seconds):
            return None
        analyse_pending_frames(state, get_vad)  # the copy must not advance the tracks' VADs
        segmenter = ConversationSegmenter(deepcopy(state), self._context)
        with suppress(Exception):  # it recurs, and is reported, when the utterance closes
            segmenter.close_utterance(speaker)
        return next((output for output in segmenter.outputs if isinstance(output, UtteranceSegment)), None)
