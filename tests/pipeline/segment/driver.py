"""Inputs and helpers for running the segment stage in tests."""

import numpy as np
import pytest

from erc_stream import EndChunk, PauseChunk, ResumeChunk, TextChunk
from erc_stream.pipeline.segment.inputs import Arrival, Tick
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.records.segments import UtteranceSegment
from tests.support.audio import (
    add_noise,
    concatenate_audio,
)
from tests.support.output_filters import filter_by_type

END = EndChunk(conversation="call")
PAUSE = PauseChunk(conversation="call")
RESUME = ResumeChunk(conversation="call")
TWO_UTTERANCES = add_noise(concatenate_audio(1, "sentence", 1.5, "reply", 1))
TWO_UTTERANCE_SPANS = [(1.0, 4.1), (5.6, 8.78)]


def run_stage(inputs, stage=None, state=None):
    """Return the outputs for `inputs`. A bare chunk arrives at time 0, as from a file."""
    stage = stage or SegmentStage()
    inputs = [item if isinstance(item, Arrival | Tick) else Arrival(item) for item in inputs]
    return stage([(state or stage.create_state("call", 7), inputs)])[0][1]


def create_live_arrivals(track, delay=0.0):
    """Return each chunk of `track` as arriving `delay` seconds after its end."""
    return [Arrival(chunk, chunk.start + chunk.duration + delay) for chunk in track]


def create_text_chunk(words, **fields):
    return TextChunk(conversation="call", text=words, **fields)


def get_spans(outputs):
    return np.array([(segment.start, segment.end) for segment in filter_by_type(UtteranceSegment, outputs)])


def approx_spans(expected, tolerance_seconds=0.15):
    return pytest.approx(np.array(expected), abs=tolerance_seconds)


def get_texts(outputs):
    return [segment.text for segment in filter_by_type(UtteranceSegment, outputs)]
