import json

import pytest

from erc_services.kafka.serialization import InputRecord
from erc_services.workers.lifecycle_replay import LifecycleReplay

IDLE_TIMEOUT = 600


def build_recovery_plan(script, position=99, queued_offsets=()):
    """Recover partition 0. `script` has a (timestamp, partition, chunk type) for each record."""
    replay = LifecycleReplay({0: position}, lambda record: record.offset in queued_offsets)
    for offset, (timestamp, partition, chunk_type) in enumerate(script):
        value = json.dumps({"type": chunk_type, "conversation": "call", "text": "Hello."}).encode()
        replay.add_record(InputRecord("chunks", partition, offset, timestamp, b"call", value))
    return replay.build_recovery(IDLE_TIMEOUT, now=5_000)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ([(4_900, 0, "text")], ("open", False)),
        ([(1, 0, "pause"), (4_900, 0, "text")], ("paused", True)),
        ([(1, 0, "text"), (2, 0, "pause")], ("timed_out", True)),
        ([(1, 0, "pause"), (2, 0, "resume"), (4_900, 0, "text")], ("open", False)),
        ([(1, 0, "pause"), (2, 0, "end"), (4_900, 0, "text")], ("open", False)),
        ([(1, 1, "pause"), (4_900, 0, "text")], ("paused", True)),
        ([(1, 1, "pause"), (2, 1, "end"), (4_900, 0, "text")], ("paused", True)),
        ([(1, 0, "pause"), (2, 1, "resume"), (4_900, 0, "text")], ("open", False)),
    ],
)
def test_the_phase_and_the_pause_are_recovered(script, expected):
    lifecycle = build_recovery_plan(script).conversations["call"].lifecycle

    assert (lifecycle.phase, lifecycle.paused) == expected


def test_an_ended_conversation_is_not_recovered_even_with_a_late_chunk():
    assert (
        build_recovery_plan([(4_800, 0, "text"), (4_801, 0, "end"), (4_802, 0, "text")]).conversations == {}
    )


@pytest.mark.parametrize("unapplied", [{"position": 2}, {"queued_offsets": [2]}])
def test_a_resume_that_has_not_been_applied_does_not_count(unapplied):
    recovery = build_recovery_plan([(1, 0, "pause"), (2, 0, "text"), (3, 0, "resume")], **unapplied)

    assert recovery.conversations["call"].lifecycle.phase == "paused"


@pytest.mark.parametrize(
    ("script", "position"),
    [
        ([(1, 0, "text"), (2, 1, "pause")], 99),
        ([(1, 1, "pause"), (2, 0, "text")], 1),
        ([(1, 1, "text"), (2, 0, "pause")], 99),
    ],
)
def test_a_stray_pause_that_may_still_be_needed_is_registered_again(script, position):
    assert [control.paused for control in build_recovery_plan(script, position).controls] == [True]
