"""The scheduling policy, on a simulated clock with a simulated stage."""

import random
from collections import defaultdict, deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from erc_stream.pipeline.scheduling.overload import has_queue_space
from erc_stream.pipeline.scheduling.scheduler import FairScheduler, QueueEntry, SchedulingPolicy

THROUGHPUT = 30.0  # cost units per second: the speech of 30 calls


def generate_call(name, start, seconds, speed=1.0):
    """(arrival time, conversation, cost) for each utterance."""
    generator, elapsed = random.Random(name), 0.0
    while (elapsed := elapsed + (cost := generator.uniform(1, 9))) < seconds:
        yield start + elapsed / speed, name, cost


def generate_calls(call_count, seconds=120):
    return [item for index in range(call_count) for item in generate_call(f"c{index}", index / 10, seconds)]


def simulate_load(arrivals):
    """Each conversation's delays, from arrival to the end of the batch."""
    scheduler, pending = FairScheduler(), deque(sorted(arrivals))
    now, delays = 0.0, defaultdict(list)
    while pending or scheduler:
        now = now if scheduler else max(now, pending[0][0])
        while pending and pending[0][0] <= now:
            time, name, cost = pending.popleft()
            scheduler.put(name, QueueEntry(None, time, cost, 1))
        batch = scheduler.take_batch(now)
        seconds = sum(entry.cost for entries in batch.values() for entry in entries) / THROUGHPUT
        scheduler.record_batch(batch, seconds)
        now += seconds
        for name, entries in batch.items():
            delays[name] += [now - entry.arrival_time for entry in entries]
    return delays


def count_on_time(delays):
    return sum(max(call_delays) < 2 for call_delays in delays.values())


def test_below_capacity_every_call_is_on_time():
    assert count_on_time(simulate_load(generate_calls(20))) == 20


@pytest.mark.parametrize("call_count", [50, 100, 300])
def test_past_capacity_the_number_of_calls_on_time_does_not_fall(call_count):
    arrivals = generate_calls(call_count)
    delays = simulate_load(arrivals)

    assert count_on_time(delays) >= 20
    assert sum(map(len, delays.values())) == len(arrivals)


def test_under_sustained_overload_new_calls_replace_the_ones_that_end():
    arrivals = [item for index in range(600) for item in generate_call(f"c{index}", index, 60)]
    delays = simulate_load(arrivals)

    assert count_on_time({index: delays[f"c{index}"] for index in range(300, 540)}) >= 0.35 * 240


@pytest.mark.parametrize("speed", [20, 120, 1e6])
def test_a_bulk_sender_that_came_first_delays_no_live_call_and_is_served_whole(speed):
    flood = list(generate_call("flood", 0, 2_000, speed))
    delays = simulate_load([*flood, *generate_calls(15)])

    assert len(delays.pop("flood")) == len(flood)
    assert count_on_time(delays) == 15


def test_a_short_backlog_does_not_wait_for_a_long_one():
    delays = simulate_load([*generate_call("long", 0, 3_000, 1e6), *generate_call("short", 1, 90, 1e6)])

    assert max(delays["short"]) < 4


def test_skipping_takes_the_oldest_entries_of_deferred_live_conversations_only():
    scheduler = FairScheduler()
    for index in range(3):
        scheduler.put("bulk", QueueEntry(index, 0, 30, 1_000))
        scheduler.put("live", QueueEntry(index, index, 1, 100))
    scheduler.put("on time", QueueEntry(0, 10, 1, 5_000))
    scheduler.take_batch(10, is_blocked=lambda name: True)

    def replace_entry(entry):
        return None if entry.item == 0 else QueueEntry("skipped", entry.arrival_time, 0, 1)

    assert [scheduler.skip_oldest(replace_entry) for _ in range(3)] == ["live", "live", None]
    assert scheduler.size_bytes == 3_000 + 102 + 5_000
    batch = scheduler.take_batch(10, is_blocked=lambda name: name != "live")
    assert [entry.item for entry in batch["live"]] == [0, "skipped", "skipped"]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.floats(0, 60), st.floats(0, 3), st.booleans())))
def test_every_entry_is_returned_once_and_in_its_conversations_order(steps):
    scheduler = FairScheduler(SchedulingPolicy(max_batch_size=3))
    now, expected, actual = 0.0, defaultdict(list), defaultdict(list)

    def run_batch():
        batch = scheduler.take_batch(now)
        scheduler.record_batch(batch, 0.1)
        for name, entries in batch.items():
            actual[name] += [entry.item for entry in entries]

    for index, (name, cost, elapsed, is_served) in enumerate(steps):
        now += elapsed
        scheduler.put(name, QueueEntry(index, now, cost, 7))
        expected[name].append(index)
        if is_served:
            run_batch()
    while scheduler:
        run_batch()

    assert actual == expected
    assert scheduler.size_bytes == 0


@pytest.mark.parametrize("sender_count", [1, 50])
def test_flooding_senders_leave_queue_space_for_others(sender_count):
    sizes, limit = [0] * sender_count, 100_000
    for _ in range(10_000 // sender_count):
        for index in range(sender_count):
            sizes[index] += 10 * has_queue_space(sizes[index], sum(sizes), limit)

    assert 0.8 * limit <= sum(sizes) < limit
    assert has_queue_space(100, sum(sizes), limit)
