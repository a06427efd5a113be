"""An exception discards one conversation's buffered audio, and affects nothing else."""

import pytest

from erc_stream.errors import ModelError
from erc_stream.pipeline.segment.inputs import Arrival, Tick
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.pipeline.stage import Reject
from erc_stream.records.segments import EndSegment, UtteranceSegment
from tests.pipeline.segment.driver import (
    END,
    PAUSE,
    RESUME,
    TWO_UTTERANCE_SPANS,
    TWO_UTTERANCES,
    approx_spans,
    create_live_arrivals,
    create_text_chunk,
    get_spans,
    get_texts,
    run_stage,
)
from tests.support.audio import TEST_SAMPLE_RATE, create_audio_chunks
from tests.support.output_filters import filter_by_type, get_status_codes

OPEN_UTTERANCE = create_audio_chunks(TWO_UTTERANCES[: 3 * TEST_SAMPLE_RATE])


class FailingVad:
    """Takes everything for speech, except that its first `failure_count` calls raise."""

    def __init__(self, failure_count=1):
        self.failure_count = failure_count

    def __call__(self, samples, sufficient_end=None):
        self.failure_count -= 1
        if self.failure_count >= 0:
            raise RuntimeError("4111")
        return 0.0, len(samples) / TEST_SAMPLE_RATE


def test_a_failure_is_rejected_and_reported_and_both_conversations_continue():
    stage = SegmentStage(silero_vad=FailingVad())
    batch = [
        (
            stage.create_state(name, 7),
            create_live_arrivals(create_audio_chunks(TWO_UTTERANCES, conversation=name)),
        )
        for name in ("first", "second")
    ]
    (_, first), (_, second) = stage(batch)
    [reject] = filter_by_type(Reject, first)
    assert (reject.conversation, reject.reason) == ("first", "segmenting failed on this input (RuntimeError)")
    assert (get_status_codes(first), get_spans(first)) == (
        ["analysis_failed"],
        approx_spans(TWO_UTTERANCE_SPANS[1:]),
    )
    assert get_spans(second) == approx_spans(TWO_UTTERANCE_SPANS)


def test_a_pause_holds_although_closing_its_utterance_fails():
    inputs = [*OPEN_UTTERANCE, PAUSE, create_text_chunk("4111"), RESUME, create_text_chunk("b")]
    outputs = run_stage(inputs, SegmentStage(silero_vad=FailingVad()))
    assert get_status_codes(outputs) == ["analysis_failed", "paused", "resumed"]
    assert get_texts(outputs) == ["b"]


@pytest.mark.parametrize("last", [Arrival(END, 3), Tick(700)])
def test_a_conversation_ends_although_closing_its_utterance_fails(last):
    outputs = run_stage([*create_live_arrivals(OPEN_UTTERANCE), last], SegmentStage(silero_vad=FailingVad()))
    assert [reject.index for reject in filter_by_type(Reject, outputs)] == [len(OPEN_UTTERANCE)]
    assert isinstance(outputs[-1], EndSegment)


def test_supplied_text_is_emitted_although_reading_its_voice_fails():
    inputs = [
        *create_audio_chunks(TWO_UTTERANCES, transcribe=False),
        create_text_chunk("hello", speaker="caller", start=1, end=4),
    ]
    [segment] = filter_by_type(UtteranceSegment, run_stage(inputs, SegmentStage(silero_vad=FailingVad())))
    assert (segment.text, segment.role, segment.audio) == ("hello", "customer", b"")


def test_a_vad_that_fails_on_a_known_good_input_is_a_model_error():
    with pytest.raises(ModelError, match="Silero VAD fails on a known-good input"):
        run_stage(create_audio_chunks(TWO_UTTERANCES), SegmentStage(silero_vad=FailingVad(2)))
