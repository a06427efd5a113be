import numpy as np
import pytest

from erc_stream.media.audio import decode_samples, resample, to_samples, to_waveform
from erc_stream.pipeline.segment.audio_frames import compute_levels_db, preprocess_frames
from erc_stream.pipeline.segment.highpass import remove_rumble
from erc_stream.records.segments import UtteranceSegment
from tests.pipeline.segment.driver import (
    END,
    TWO_UTTERANCE_SPANS,
    TWO_UTTERANCES,
    approx_spans,
    get_spans,
    run_stage,
)
from tests.support.audio import (
    TEST_SAMPLE_RATE,
    add_noise,
    concatenate_audio,
    create_audio_chunks,
    create_noise,
    load_speech,
)
from tests.support.output_filters import filter_by_type

WITH_RUMBLE = 0.2 * TWO_UTTERANCES + create_noise(len(TWO_UTTERANCES) / TEST_SAMPLE_RATE, -15, band=(15, 120))


@pytest.mark.parametrize("rate", [8_000, 16_000, 44_100])
@pytest.mark.parametrize(("hertz", "min_db", "max_db"), [(50, -200, -40), (100, -200, -30), (300, -1, 1)])
def test_the_frequency_response(rate, hertz, min_db, max_db):
    samples = to_samples(0.5 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate))
    gains = compute_levels_db(preprocess_frames(samples, rate))[1:] - 20 * np.log10(samples.std())
    assert min_db < gains.min() <= gains.max() < max_db


@pytest.mark.parametrize("rate", [8_000, 48_000])
def test_speech_under_louder_rumble_is_found_and_filtered(rate):
    outputs = run_stage([*create_audio_chunks(WITH_RUMBLE, rate=rate), END])
    assert get_spans(outputs) == approx_spans(TWO_UTTERANCE_SPANS, 0.3)
    assert all(
        to_waveform(decode_samples(s.audio)).std() < 0.04 for s in filter_by_type(UtteranceSegment, outputs)
    )


def test_the_filter_does_not_depend_on_chunk_length_and_a_resend_is_no_restart():
    expected = run_stage(create_audio_chunks(WITH_RUMBLE))
    assert (
        run_stage(
            [
                *create_audio_chunks(WITH_RUMBLE, chunk_seconds=0.013),
                *create_audio_chunks(WITH_RUMBLE, chunk_seconds=0.07),
            ]
        )
        == expected
    )


def test_a_low_voice_is_found_and_passed_on_unfiltered():
    lowered = to_waveform(
        resample(to_samples(load_speech("reply")), TEST_SAMPLE_RATE, TEST_SAMPLE_RATE * 3 // 2)
    )
    sound = add_noise(concatenate_audio(1, lowered, 1))
    [segment] = run_stage(create_audio_chunks(sound))
    assert get_spans([segment]) == approx_spans([(1, 1 + len(lowered) / TEST_SAMPLE_RATE)], 0.25)
    assert segment.audio in to_samples(sound).tobytes()


def test_audio_shorter_than_the_analysis_window_is_unchanged():
    assert remove_rumble(np.arange(100, dtype=np.int16)).tolist() == list(range(100))
