"""Split the utterances of a shared channel where the speaker changes, before they are transcribed."""

from collections.abc import Sequence
from itertools import groupby, islice

from msgspec.structs import replace

from erc_stream.models.speaker.architecture import FRAME_SECONDS
from erc_stream.pipeline.analyse.diarization.clustering import ClusteringParams, SpeakerBeam
from erc_stream.pipeline.analyse.diarization.spans import Part, Span, merge_spans
from erc_stream.records.segments import SAMPLE_RATE, UtteranceSegment

SPAN_PARAMS = ClusteringParams(
    acoustic_scale=40.0, complexity_scale=5.3, prior_weight=2.0, half_weight_seconds=1.5, extra_voice_cost=6.0
)
_CHANGE_COST = 3.3
_CHANGE_COST_PER_DB = 0.18  # a change is likelier at a deep pause
_MIN_CHANGE_COST = 1.0
_BEAM_WIDTH = 16
_STORED_HYPOTHESIS_COUNT = 4
_FRAME_BYTES = 2 * round(FRAME_SECONDS * SAMPLE_RATE)
_PAD_SECONDS = 0.2  # the most audio that precedes an utterance's `start`


def find_parts(utterances: Sequence[Sequence[Span]], stored_beam: bytes) -> tuple[list[list[Part]], bytes]:
    """Cluster the spans of `utterances` jointly, after the speech that `stored_beam` has seen.

    Returns:
        The parts of each utterance, and the new value of `stored_beam`.
    """
    beam = SpeakerBeam(SPAN_PARAMS, _BEAM_WIDTH, stored_beam)
    for spans in utterances:
        for span in spans:
            cost = max(_CHANGE_COST - _CHANGE_COST_PER_DB * span.pause_depth_db, _MIN_CHANGE_COST)
            beam.add_span(span, cost if span.first_frame else 0.0)
    voices = iter(beam.get_best_voices())
    parts = []
    for spans in utterances:
        pairs = zip(islice(voices, len(spans)), spans, strict=True)
        runs = groupby(pairs, key=lambda pair: pair[0] % 2)
        parts.append([Part(merge_spans([span for _, span in run]), speaker) for speaker, run in runs])
    return parts, beam.to_bytes(_STORED_HYPOTHESIS_COUNT)


def split_segment(segment: UtteranceSegment, parts: Sequence[Part]) -> list[UtteranceSegment]:
    """Return one segment for each of `parts`. Together they cover the audio and the times of `segment`."""
    padding_seconds = len(segment.audio) / 2 / SAMPLE_RATE - (segment.end - segment.start)
    audio_start = segment.start - min(max(padding_seconds / 2, 0.0), _PAD_SECONDS)
    frames = [part.span.first_frame for part in parts[1:]]
    inner_times = (round(audio_start + frame * FRAME_SECONDS, 3) for frame in frames)
    times = [segment.start, *(min(max(t, segment.start), segment.end) for t in inner_times), segment.end]
    offsets = [0, *(frame * _FRAME_BYTES for frame in frames), len(segment.audio)]
    return [
        replace(segment, start=times[i], end=times[i + 1], audio=segment.audio[offsets[i] : offsets[i + 1]])
        for i in range(len(parts))
    ]
