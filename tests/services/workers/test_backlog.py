"""A simulated worker on one partition. A unit of cost takes it 0.05 s."""

from collections import defaultdict

from erc_services.kafka.serialization import InputRecord
from erc_services.workers.backlog import Backlog, BacklogLimits
from erc_services.workers.stage_adapter import DecodedRecord
from erc_stream.pipeline.scheduling.scheduler import SchedulingPolicy

SECONDS_PER_COST = 0.05
TURN_COST = 4.0
VALUE_BYTES = 10_000


def build_record(offset, timestamp, conversation="call", partition=0):
    return InputRecord("topic", partition, offset, timestamp, conversation.encode(), bytes(VALUE_BYTES))


def build_backlog(**limits):
    return Backlog("topic", {0: 0, 1: 0}, SchedulingPolicy(max_batch_size=16), BacklogLimits(5, **limits))


def simulate_worker(arrivals, value_bytes):
    """Return each conversation's delays, and the delay at which it was first marked."""
    records = [build_record(offset, *arrival) for offset, arrival in enumerate(sorted(arrivals))]
    backlog, now, position = build_backlog(value_bytes=value_bytes), 0.0, 0
    delays, marked, unapplied, applied = defaultdict(list), {}, set(), defaultdict(list)
    while position < len(records) or backlog.record_count:
        while position < len(records) and records[position].timestamp <= now:
            backlog.add_record(records[position], records[position].key.decode(), TURN_COST, now)
            unapplied.add(position)
            position += 1
        assert backlog.value_bytes <= value_bytes + 2 * VALUE_BYTES
        batch = backlog.take_batch(now)
        for name in backlog.take_delay_checks(now, {}):
            marked.setdefault(name, now - backlog.get_queue_status(name).next_record.ingest_timestamp)
        seconds = len(batch) * TURN_COST * SECONDS_PER_COST
        now += seconds or 0.05
        for queued in batch:
            backlog.restore_value(records[queued.offset])
            assert queued.record == records[queued.offset]
            unapplied.remove(queued.offset)
            applied[queued.conversation].append(queued.offset)
            delays[queued.conversation].append(now - queued.timestamp)
        for offset in backlog.complete_batch([], seconds, {}).values():
            assert offset == min(unapplied, default=position)
    assert not unapplied and backlog.value_bytes == 0
    assert all(offsets == sorted(offsets) for offsets in applied.values())
    return delays, marked


def test_a_file_does_not_delay_a_live_call_behind_it_and_is_analysed_whole():
    arrivals = [(index / 1_000, "file") for index in range(500)] + [(1 + 4 * n, "live") for n in range(20)]
    delays, marked = simulate_worker(arrivals, value_bytes=200_000)

    assert max(delays["live"]) < 1
    assert len(delays["file"]) == 500
    assert marked.keys() == {"file"}


def test_at_twice_the_capacity_many_calls_stay_on_time_and_the_others_are_marked():
    call_count = 40  # 20 fit
    arrivals = [(4 * turn + call / 10, f"call-{call}") for turn in range(30) for call in range(call_count)]
    delays, marked = simulate_worker(arrivals, value_bytes=1_000_000)

    assert sum(max(values) < 2 for values in delays.values()) >= 0.4 * call_count
    assert all(marked[name] <= 5.5 for name, values in delays.items() if max(values) > 6)


def test_a_record_is_held_until_every_partition_is_read_past_it_or_the_hold_expires():
    backlog = build_backlog(hold_seconds=10)
    backlog.add_record(build_record(0, 100.0), "call", 0.0, 101.0)
    backlog.add_record(build_record(1, 100.5), "call", 0.0, 101.0)
    assert backlog.take_batch(101.0, read_watermark=100.0) == []

    backlog.add_record(build_record(0, 99.0, partition=1), "call", 0.0, 101.0)
    assert [queued.timestamp for queued in backlog.take_batch(101.0, read_watermark=100.2)] == [99.0, 100.0]
    backlog.complete_batch([], 0.0, {})
    assert [queued.timestamp for queued in backlog.take_batch(111.0, read_watermark=100.2)] == [100.5]


def test_a_postponed_record_is_not_acknowledged_and_keeps_its_order():
    backlog = build_backlog()
    backlog.add_record(build_record(0, 1.0), "call", 0.0, 1.0)
    assert backlog.complete_batch([queued.record for queued in backlog.take_batch(1.0)], 0.0, {}) == {0: 0}

    backlog.add_record(build_record(1, 1.0), "call", 0.0, 1.0)
    assert backlog.take_batch(1.01) == []
    assert [queued.offset for queued in backlog.take_batch(2.0)] == [0, 1]
    assert backlog.complete_batch([], 0.0, {}) == {0: 2}


def test_a_record_whose_value_is_dropped_keeps_no_decoded_copy():
    backlog, taken = build_backlog(value_bytes=10 * VALUE_BYTES), []
    for offset in range(100):
        record = build_record(offset, 1.0)
        backlog.add_record(record, "call", 0.0, 1.0, DecodedRecord(record, "call"))
    while backlog.record_count:
        taken += backlog.take_batch(1.0)
        backlog.complete_batch([], 0.0, {})

    assert [queued.offset for queued in taken if queued.decoded] == list(range(8))
