"""Tags and start times."""

import msgspec
import pytest

from erc_stream import PauseChunk
from erc_stream.records.chunks import decode_chunk
from erc_stream.records.segments import Segment
from tests.pipeline.segment.driver import PAUSE, RESUME, create_text_chunk, run_stage
from tests.support.output_filters import get_status_codes


def test_a_changed_tag_holds_although_another_speaker_repeats_the_old_value():
    caller = create_text_chunk("a", speaker="caller", tags={"queue": "billing", "tier": "gold"})
    outputs = run_stage(
        [caller, create_text_chunk("b", speaker="second agent", tags={"queue": "technical"}), caller]
    )
    assert [segment.tags for segment in outputs[1:]] == [{"queue": "technical", "tier": "gold"}] * 2


def test_lists_are_merged_and_become_true_values_among_keys():
    outputs = run_stage(
        [
            create_text_chunk("a", tags=["vip"]),
            create_text_chunk("b", tags=["new"]),
            create_text_chunk("c", tags={"queue": "x"}),
        ]
    )
    assert [s.tags for s in outputs] == [["vip"], ["vip", "new"], {"vip": True, "new": True, "queue": "x"}]


def test_the_32_most_recently_changed_tags_are_retained():
    outputs = run_stage([create_text_chunk("a", tags={str(number): number}) for number in range(40)])
    assert outputs[-1].tags == {str(number): number for number in range(8, 40)}


def test_tags_sent_during_a_pause_are_dropped():
    assert run_stage([PAUSE, create_text_chunk("a", tags={"card": "4111"}), RESUME])[-1].tags is None


@pytest.mark.parametrize("value", ["89014103211118510720", "-1" + "0" * 30, "1e999", "null", '{"a":[1]}'])
def test_a_tag_that_cannot_be_encoded_as_it_is_becomes_text(value):
    [segment] = run_stage(
        [decode_chunk('{"type":"pause","conversation":"call","tags":{"n":1,"x":' + value + "}}")]
    )
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(segment), type=Segment).tags == {"n": 1, "x": value}


@pytest.mark.parametrize("fields", [{"tags": "x"}, {"tags": ["x"] * 33}, {"started_at": "yesterday"}])
def test_a_pause_is_not_refused_for_an_optional_field(fields):
    raw = msgspec.json.encode({"type": "pause", "conversation": "call"} | fields)
    assert decode_chunk(raw) == PauseChunk(conversation="call")


def test_a_start_time_that_is_out_of_range_in_utc_is_ignored():
    outputs = run_stage(
        [decode_chunk('{"type":"pause","conversation":"call","started_at":"0001-01-01T00:00:00+14:00"}')]
    )
    assert (get_status_codes(outputs), outputs[0].started_at) == (["paused"], None)
