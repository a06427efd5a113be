"""Frames are analysed in blocks. Neither that nor the batching of inputs changes or delays an output."""

import random
from itertools import chain, pairwise

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from erc_stream import AudioChunk
from erc_stream.media.audio import decode_samples, resample
from erc_stream.pipeline.segment.inputs import Arrival
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.pipeline.segment.state import SegmentState
from erc_stream.records.segments import SAMPLE_RATE, UtteranceSegment
from tests.pipeline.segment.driver import END, PAUSE, RESUME, TWO_UTTERANCES, create_live_arrivals, run_stage
from tests.support.audio import add_noise, concatenate_audio, create_audio_chunks, create_music
from tests.support.output_filters import filter_by_type


def create_random_call(seed):
    """Two tracks with long and short turns, silences, echo, loss, delay, resends and a pause."""
    rng = random.Random(seed)
    clips, gaps = ["sentence", "reply", "no", "monologue"], [0.1, 0.3, 0.5, 0.6, 2, 4.9, 7]
    customer, agent = (
        concatenate_audio(*(rng.choice(parts) for _ in range(8) for parts in (gaps, clips)), 20)[
            : 20 * SAMPLE_RATE
        ]
        for _ in range(2)
    )
    if seed % 3 == 0:
        customer += 0.2 * np.roll(agent, SAMPLE_RATE // 8)
    arrivals = []
    for speaker, waveform in ("customer", add_noise(customer)), ("agent", agent):
        rate, chunk_seconds = rng.choice([8_000, 11_025, 16_000]), rng.choice([0.02, 0.033, 0.1, 0.25])
        track = create_audio_chunks(waveform, speaker, speaker, rate=rate, chunk_seconds=chunk_seconds)
        for item in create_live_arrivals(track):
            [delays] = rng.choices([[0], [], [0.2], [0, 1]], [96, 1, 1, 2])
            arrivals += [Arrival(item.chunk, item.at + delay) for delay in delays]
    pause_time = rng.uniform(0, 40)
    arrivals += [Arrival(PAUSE, pause_time), Arrival(RESUME, pause_time + 1), Arrival(END, 42)]
    return sorted(arrivals, key=lambda item: item.at)


def copy_state(state):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=SegmentState)


@pytest.mark.parametrize("seed", range(6))
def test_random_batches_give_the_outputs_of_analysing_every_chunk_at_once(seed):
    arrivals, stage = create_random_call(seed), SegmentStage()
    state, expected = stage.create_state("call", 7), []
    for item in arrivals:
        expected.append(run_stage([item], stage, state))
        if isinstance(item.chunk, AudioChunk):
            stage.peek_utterance(state, item.chunk.speaker, 0)  # analyses the pending frames
    assert len(filter_by_type(UtteranceSegment, chain.from_iterable(expected))) >= 2

    stage = SegmentStage()
    state = stage.create_state("call", 7)
    boundaries = sorted(random.Random(seed).sample(range(1, len(arrivals)), len(arrivals) // 3))
    for first, last in pairwise([0, *boundaries, len(arrivals)]):
        state = copy_state(state)
        assert run_stage(arrivals[first:last], stage, state) == list(
            chain.from_iterable(expected[first:last])
        )


def test_a_peeked_utterance_equals_the_one_that_is_emitted():
    stage, peeked, emitted = SegmentStage(), [], []
    state = stage.create_state("call", 7)
    for chunk in create_audio_chunks(TWO_UTTERANCES):
        emitted += run_stage([chunk], stage, state)
        peeked.append(stage.peek_utterance(state, chunk.speaker, chunk.duration))
    assert len(emitted) == 2
    assert all(segment in peeked for segment in emitted)


def test_timestamps_that_are_rounded_to_milliseconds_change_nothing():
    track = create_audio_chunks(TWO_UTTERANCES, rate=11_025, chunk_seconds=0.033)
    assert run_stage([replace(chunk, start=round(chunk.start, 3)) for chunk in track]) == run_stage(track)


def test_a_state_that_was_stored_without_a_frame_grid_continues_its_utterance():
    track, stage = create_audio_chunks(TWO_UTTERANCES, chunk_seconds=0.033), SegmentStage()
    state = stage.create_state("call", 7)
    run_stage(track[:70], stage, state)
    stage.peek_utterance(state, "caller", 0)
    stored = msgspec.msgpack.decode(msgspec.msgpack.encode(state))
    speaker = stored["tracks"]["caller"]
    assert "speech_start" in speaker
    stored["tracks"]["caller"] = {
        name: value for name, value in speaker.items() if not name.startswith("grid_")
    }
    assert run_stage(track[70:], stage, msgspec.convert(stored, SegmentState)) == run_stage(track)


@pytest.mark.parametrize(("rate", "expected_rates"), [(8_000, [16_000, 8_000]), (22_050, [16_000, 16_000])])
def test_narrowband_segments_resample_to_the_default_segments(rate, expected_rates):
    waveform = add_noise(concatenate_audio(create_music(2), "sentence", 1, "reply", 1))  # music is trimmed
    track = create_audio_chunks(waveform, rate=rate)
    segments = run_stage(track, SegmentStage(keep_narrowband=True))
    assert [segment.rate for segment in segments] == expected_rates
    assert run_stage(track) == [
        replace(
            segment,
            audio=resample(decode_samples(segment.audio), segment.rate, SAMPLE_RATE).tobytes(),
            rate=SAMPLE_RATE,
        )
        for segment in segments
    ]
