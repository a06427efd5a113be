"""`record` as a process, on real Kafka."""

import os
import random
import secrets
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from itertools import batched, zip_longest

import msgspec
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from sqlalchemy import func, select

from erc_services.history.database import History
from erc_services.history.erasure import forget_conversations
from erc_services.history.schema import events
from tests.services.cli.command import COMMAND
from tests.support.event_builder import EventBuilder
from tests.support.history import dump_rows
from tests.support.waiting import TIMEOUT_SECONDS, wait_until_sync

PARTITION_COUNT = 3


class EventTopic:
    def __init__(self, kafka, stack, log_path):
        self.prefix, self.record_count = f"t{secrets.token_hex(4)}", 0
        self._kafka, self._stack, self.log_path = kafka, stack, log_path
        self._name, self._settings = f"{self.prefix}.events", {"bootstrap.servers": kafka.url, "log_level": 0}
        admin = AdminClient(self._settings)
        admin.create_topics([NewTopic(self._name, PARTITION_COUNT, 1)])[self._name].result(TIMEOUT_SECONDS)
        self._producer = Producer(self._settings | {"enable.idempotence": True, "linger.ms": 0})

    def publish(self, values):
        for value in values:
            is_raw = isinstance(value, bytes)
            key, body = ("raw", value) if is_raw else (value.conversation, msgspec.json.encode(value))
            self._producer.produce(self._name, body, key)
            self.record_count += 1
        assert self._producer.flush(TIMEOUT_SECONDS) == 0

    def start_record(self, location, group="history"):
        flags = [f"--kafka={self._kafka.url}", f"--prefix={self.prefix}", f"--group={group}"]
        log = self._stack.enter_context(self.log_path.open("ab"))
        process = subprocess.Popen(
            [*COMMAND, "record", *flags, "--session-timeout=2"],
            env=os.environ | {"ERC_HISTORY": str(location)},
            stdout=log,
            stderr=log,
        )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def get_committed_count(self, group="history"):
        with closing(Consumer(self._settings | {"group.id": f"{self.prefix}.{group}"})) as consumer:
            partitions = [TopicPartition(self._name, index) for index in range(PARTITION_COUNT)]
            return sum(
                max(partition.offset, 0) for partition in consumer.committed(partitions, TIMEOUT_SECONDS)
            )

    def finish_record(self, process, group="history"):
        wait_until_sync(
            lambda: process.poll() is not None or self.get_committed_count(group) == self.record_count
        )
        process.terminate()
        assert process.wait(TIMEOUT_SECONDS) == 0, self.log_path.read_text()


@pytest.fixture
def topic(kafka, tmp_path):
    kafka.start()
    with ExitStack() as stack:
        yield EventTopic(kafka, stack, tmp_path / "record.log")


def build_interleaved_events(call_count):
    """Twenty calls are in progress at a time. Every tenth event is delivered twice."""
    calls = [
        EventBuilder(f"c-{index}", tags={"queue": index % 3}, epoch=1).add_escalation().add_summary().events
        for index in range(call_count)
    ]
    rounds = (group for batch in batched(calls, 20, strict=False) for group in zip_longest(*batch))
    ordered = [event for group in rounds for event in group]
    return [copy for index, event in enumerate(ordered) for copy in [event] * (1 + (index % 10 == 0))]


def count_events(history):
    with history.read() as connection:
        return connection.scalar(select(func.count()).select_from(events))


@contextmanager
def take_database_down(request, location):
    """PostgreSQL crashes. SQLite is locked by another process."""
    if location.startswith("postgresql"):
        server = request.getfixturevalue("postgresql")
        server.stop(kill=True)
        yield
        server.start()
    else:
        with closing(sqlite3.connect(location, isolation_level=None)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield


@pytest.mark.parametrize(
    ("kill_count", "outage_seconds"), [(1, 2), pytest.param(50, 120, marks=pytest.mark.slow)]
)
def test_kills_and_an_outage_give_the_rows_of_an_undisturbed_run(
    request, topic, history, history_location, tmp_path, kill_count, outage_seconds
):
    generator, all_events = random.Random(0), build_interleaved_events(40 * (kill_count + 1))
    slices = batched(all_events, len(all_events) // (2 * kill_count + 2) + 1, strict=False)
    for _ in range(kill_count):
        topic.publish(next(slices))
        stored_count, process = count_events(history), topic.start_record(history_location)
        wait_until_sync(lambda: count_events(history) > stored_count)  # noqa: B023
        topic.publish(next(slices))
        time.sleep(generator.uniform(0, 0.25))
        process.kill()
        process.wait()

    process = topic.start_record(history_location)
    topic.publish(next(slices))
    wait_until_sync(lambda: topic.get_committed_count() == topic.record_count)
    committed_count = topic.record_count
    with take_database_down(request, history_location):
        topic.publish([b"not an event", *next(slices)])
        time.sleep(outage_seconds)
        assert topic.get_committed_count() <= committed_count + 1
    topic.finish_record(process)

    topic.finish_record(topic.start_record(tmp_path / "reference.db", "reference"), "reference")
    with History(tmp_path / "reference.db") as reference:
        assert dump_rows(history) == dump_rows(reference)
    assert count_events(history) == len({event.id for event in all_events})
    assert "dare" not in topic.log_path.read_text()


def test_a_replay_does_not_restore_forgotten_calls_and_a_newer_schema_stays_on_kafka(topic, tmp_path):
    with History(tmp_path / "history.db", create=True) as history:
        stored, unstored, kept = (EventBuilder(name, epoch=1).add_escalation().events for name in "abc")
        topic.publish(stored + kept)
        topic.finish_record(topic.start_record(tmp_path / "history.db"))
        topic.publish(unstored)
        assert forget_conversations(history, ["a", "b"], user_name="ann") == {"a": 1, "b": 0}

        process = topic.start_record(tmp_path / "history.db", "replay")
        wait_until_sync(lambda: topic.get_committed_count("replay") == topic.record_count)
        assert count_events(history) == len(kept)

    topic.publish([b'{"schema":2,"id":"d:1:1","conversation":"d"}'])
    assert process.wait(TIMEOUT_SECONDS) == 1
    assert topic.get_committed_count("replay") == topic.record_count - 1
    assert "upgrade erc-stream" in topic.log_path.read_text()
