"""Chunks generated from the JSON Schema, in any order and with ticks, through both stages."""

import json
from base64 import b64encode
from io import BytesIO
from types import SimpleNamespace

import msgspec
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from PIL import Image

from erc_stream import InputError
from erc_stream.media.audio import resample, to_samples
from erc_stream.models.turns import Node, Prediction
from erc_stream.pipeline.analyse.features import TurnFeatures
from erc_stream.pipeline.analyse.stage import AnalyseStage
from erc_stream.pipeline.segment.inputs import Arrival, Tick
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.pipeline.stage import Reject
from erc_stream.records.chunks import EndChunk, decode_chunk
from erc_stream.records.events import Event
from erc_stream.records.fields import MAX_MEDIA_SECONDS
from erc_stream.records.schemas import render_schemas
from erc_stream.records.segments import Segment, StatusSegment, UtteranceSegment
from tests.support.audio import TEST_SAMPLE_RATE, concatenate_audio
from tests.support.output_filters import filter_by_type

DEFINITIONS = json.loads(render_schemas()["chunk.schema.json"])["$defs"]
SPEECH = resample(to_samples(concatenate_audio("thank-you", 0.6)), TEST_SAMPLE_RATE, 8_000)
PAUSED_MARKER = "sent during a pause"


class ScriptedPredictor:
    """Every turn is angry and its own cause, so that alerts are raised."""

    name = fingerprint = "scripted"
    window = 4
    languages = ("en",)

    def memoize_text_vectors(self):
        return self

    def predict(self, batch):
        scores = {"anger": 0.9, "neutral": 0.1}
        return [
            [Prediction(Node(turn.speaker, b"0"), "anger", scores, [(0, 0.9)], ("text",)) for turn in turns]
            for _, turns in batch
        ]


def extract_features(segments, speculative):
    return [TurnFeatures(segment.text or "That is not acceptable at all.") for segment in segments]


def encode_base64(data):
    return b64encode(data).decode()


def create_image():
    output = BytesIO()
    Image.new("L", (8, 8)).save(output, "PNG")
    return output.getvalue()


TIMES = st.sampled_from([0, 0.1, 1, 2.5, 70, 3_000, MAX_MEDIA_SECONDS - 1, MAX_MEDIA_SECONDS])
EXTRA_VALUES = {
    "speaker": st.sampled_from(["caller", "desk", "x" * 256]),
    "start": TIMES,
    "end": TIMES,
    "text": st.sampled_from(["How dare you!", "4111 1111", "x " * 10_000]),
    "rate": st.sampled_from([8_000, 8_000, 8_001, 192_000]),
    "encoding": st.just("pcm16"),
    "tags": st.dictionaries(st.text(max_size=2), st.sampled_from([2**64, -(2**63) - 1, 1e308]), max_size=2),
    "started_at": st.sampled_from(["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59.999999Z"]),
}
# The schema's base64 encoding is an annotation, which the generator does not follow.
FIXED_VALUES = {
    "conversation": st.just("call"),
    "data": st.one_of(st.sampled_from([SPEECH.tobytes(), create_image()]), st.binary()).map(encode_base64),
}


def build_chunk_strategy(definition):
    """Each field comes from its schema, or from values at its bounds and values that make chunks collide."""
    fields = {}
    for name, schema in definition["properties"].items():
        values = FIXED_VALUES[name] if name in FIXED_VALUES else from_schema(schema)
        if name == "started_at":
            values = st.datetimes().map(lambda time: f"{time.isoformat()}-05:00")
        fields[name] = st.one_of(EXTRA_VALUES[name], values) if name in EXTRA_VALUES else values
    required = {name: fields.pop(name) for name in definition["required"]}
    return st.fixed_dictionaries(required, optional=fields)


CHUNKS = {name: build_chunk_strategy(definition) for name, definition in DEFINITIONS.items()}
SPEECH_FIELDS = {
    "type": "audio",
    "conversation": "call",
    "speaker": "caller",
    "encoding": "pcm16",
    "rate": 8_000,
}
SPEECH_FIELDS["data"] = encode_base64(SPEECH.tobytes())
SPEECH_CHUNKS = st.fixed_dictionaries({"speaker": EXTRA_VALUES["speaker"], "start": TIMES}).map(
    SPEECH_FIELDS.__or__
)
INPUTS = st.tuples(
    st.sampled_from([0, 0, 0, 0, 0.1, 1, 11, 40, 600]), st.one_of(SPEECH_CHUNKS, *CHUNKS.values(), st.none())
)
SEGMENT_STAGE = SegmentStage()
ANALYSE_STAGE = AnalyseStage(ScriptedPredictor(), SimpleNamespace(extract_features=extract_features))


def assert_round_trip(value, codec, value_type):
    decoded = codec.decode(codec.encode(value), type=value_type)
    assert decoded == value
    return decoded


def run_serialized_step(stage, state, inputs, codec, output_type):
    """One step, with the state and the outputs encoded and decoded as on Redis and Kafka."""
    [(state, outputs)] = stage([(state, inputs)])
    assert not any("failed" in reject.reason for reject in filter_by_type(Reject, outputs))
    outputs = [assert_round_trip(o, codec, output_type) for o in outputs if not isinstance(o, Reject)]
    return assert_round_trip(state, msgspec.msgpack, type(state)), outputs


def generate_inputs(steps):
    """Yields each input up to the first `end`, and whether it arrives during a pause."""
    time, is_paused = 1.0, False
    for delay, fields in steps:
        time += delay
        if fields is None:
            yield Tick(time), is_paused
            continue
        if is_paused and fields["type"] in ("text", "audio", "video"):
            fields = fields | {"text": PAUSED_MARKER, "tags": [PAUSED_MARKER]}
        try:
            chunk = decode_chunk(json.dumps(fields))
        except InputError:  # the schema cannot express every constraint, such as `start` <= `end`
            continue
        yield Arrival(chunk, time), is_paused
        if fields["type"] == "end":
            return
        is_paused = {"pause": True, "resume": False}.get(fields["type"], is_paused)
    yield Arrival(EndChunk(conversation="call"), time), is_paused


@settings(max_examples=120, suppress_health_check=list(HealthCheck))
@given(st.lists(st.lists(INPUTS, min_size=4, max_size=12), min_size=1, max_size=2))
@example(
    [[(0, SPEECH_FIELDS | {"start": MAX_MEDIA_SECONDS}), (600, None), (0, SPEECH_FIELDS | {"start": 0})]]
)
def test_any_valid_chunks_give_encodable_results_and_nothing_from_a_pause(conversations):
    segment_state, analyse_state = (
        SEGMENT_STAGE.create_state("call", 1),
        ANALYSE_STAGE.create_state("call", 1),
    )
    for index, steps in enumerate(conversations):  # the id is reused after the late window
        for item, is_paused in generate_inputs([(index * 100_000, None), *steps]):
            segment_state, segments = run_serialized_step(
                SEGMENT_STAGE, segment_state, [item], msgspec.msgpack, Segment
            )
            analyse_state, events = run_serialized_step(
                ANALYSE_STAGE, analyse_state, segments, msgspec.json, Event
            )
            assert PAUSED_MARKER.encode() not in msgspec.msgpack.encode([segments, events, segment_state])
            if is_paused:
                assert filter_by_type(UtteranceSegment, segments) == []
                assert not any(
                    key.startswith(("audio:", "kept:", "filter:", "bands:")) for key in segment_state.buffers
                )
                assert not any(track.held_chunks or track.deferred for track in segment_state.tracks.values())
            assert all(
                0 <= s.start <= s.end <= MAX_MEDIA_SECONDS for s in filter_by_type(UtteranceSegment, segments)
            )
            assert all(0 <= s.time <= MAX_MEDIA_SECONDS for s in filter_by_type(StatusSegment, segments))
