"""A test deployment: topics, workers, a producer and a consumer under one prefix, on real servers."""

import asyncio
import json
import multiprocessing
import os
import secrets
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from collections import defaultdict
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import aiohttp
import msgspec
import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families
from redis import Redis

from deploy.local.servers import find_free_port
from tests.services.workers.faults import run_cli
from tests.support.waiting import wait_until_sync

ERC_STREAM_EXECUTABLE = str(Path(sys.executable).with_name("erc-stream"))
TIMEOUT_SECONDS = 180

# Imports dominate a worker's startup, so it is forked from a process that has preloaded them.
_FORKSERVER = multiprocessing.get_context("forkserver")
_FORKSERVER.set_forkserver_preload(
    [
        "erc_services.cli.main",
        "erc_services.workers.process",
        "erc_services.workers.segment_adapter",
        "erc_stream.pipeline.analyse.loading",
        "erc_stream.models.predictor",
        "erc_stream.models.asr.whisper.recognizer",
    ]
)


wait_until = partial(wait_until_sync, timeout=TIMEOUT_SECONDS)
"""A worker loads its models while a test waits, so the timeout is longer than the default."""


class WorkerProcess:
    def __init__(self, flags, log_path, fault):
        self.port, self.log_path = find_free_port(), log_path
        self.process = _FORKSERVER.Process(
            target=run_cli, args=(["worker", f"--metrics-port={self.port}", *flags], log_path, fault)
        )
        self.process.start()

    def fetch_path(self, path, **headers):
        """Return the HTTP status and body. The status is None if the connection fails."""
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", headers=headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=10
            ) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, ""
        except OSError:
            return None, ""

    def get_metric(self, name, stage):
        families = text_string_to_metric_families(self.fetch_path("/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and s.labels.get("stage") == stage)

    def is_ready(self):
        assert self.process.is_alive(), self.log_path.read_text()
        return self.fetch_path("/readyz")[0] == 200

    def wait_until_ready(self):
        wait_until(self.is_ready)
        return self

    def is_frozen(self):
        return psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED

    def signal(self, signal_number):
        os.kill(self.process.pid, signal_number)

    def wait_for_exit(self):
        self.process.join(TIMEOUT_SECONDS)
        return self.process.exitcode

    def read_logs(self):
        return [json.loads(line) for line in self.log_path.read_text().splitlines()]


class KafkaDeployment:
    def __init__(self, kafka, redis, directory, partitions=2, worker_flags=()):
        self.prefix, self.partitions = f"t{secrets.token_hex(4)}", partitions
        self.environment = {"ERC_KAFKA": kafka.url, "ERC_REDIS": redis.url, "ERC_PREFIX": self.prefix}
        self.redis = Redis.from_url(redis.url)
        self.servers, self.workers = {"broker": kafka, "redis": redis}, []
        self._directory = directory
        self._flags = [
            f"--kafka={kafka.url}",
            f"--redis={redis.url}",
            f"--prefix={self.prefix}",
            *worker_flags,
        ]
        self.run_command("topics", f"--partitions={partitions}")

        self._client = client = {
            "bootstrap.servers": kafka.url,
            "log_level": 0,
            "reconnect.backoff.max.ms": 500,
        }
        self.producer = self.make_producer()
        self._consumer = Consumer(client | {"group.id": self.prefix, "fetch.wait.max.ms": 100})
        self._consumer.assign(
            [
                TopicPartition(f"{self.prefix}.{topic}", partition, OFFSET_BEGINNING)
                for topic in ("events", "rejects")
                for partition in range(partitions)
            ]
        )
        self.raw_events, self.ignored_values = [], set()
        self.on_event = lambda event: None
        self._by_id, self._events, self._rejects = {}, defaultdict(list), {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.process.kill()
            worker.process.join()
        self._consumer.close()
        self.redis.close()

    def run_command(self, *arguments, status=0, program=ERC_STREAM_EXECUTABLE, **options):
        """Run a command until it exits, and assert its exit `status`."""
        done = subprocess.run(
            [program, *map(str, arguments)],
            env=os.environ | self.environment,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            **options,
        )
        assert done.returncode == status, done.stderr
        return done

    def start_worker(self, *flags, fault=None):
        log_path = self._directory / f"{self.prefix}-worker-{len(self.workers)}.log"
        self.workers.append(WorkerProcess([*self._flags, *flags], log_path, fault))
        return self.workers[-1]

    @asynccontextmanager
    async def run_gateway(self, stop_signal):
        """Yield a client of the `gateway` command. After the block it gets `stop_signal`, and must exit."""
        process = await asyncio.create_subprocess_exec(
            ERC_STREAM_EXECUTABLE,
            "gateway",
            "--port=0",
            env=os.environ | self.environment,
            stdout=subprocess.PIPE,
        )
        try:
            url = (await process.stdout.readline()).decode().split()[-1]
            async with aiohttp.ClientSession(url) as client:
                yield client
        finally:
            process.send_signal(stop_signal)
            await process.wait()
        assert process.returncode == (0 if stop_signal == signal.SIGTERM else -stop_signal)

    def make_producer(self, **settings):
        defaults = {"partitioner": "murmur2_random", "enable.idempotence": True, "linger.ms": 0}
        return Producer(self._client | defaults | settings)

    def produce(self, key, value, topic="chunks", **options):
        self.producer.produce(f"{self.prefix}.{topic}", value, key, **options)
        self.producer.poll(0)

    def send(self, conversation, *chunks, **options):
        """Produce chunks, or dicts of their fields. A string is a customer's text turn."""
        for chunk in chunks:
            if isinstance(chunk, str):
                chunk = {"type": "text", "speaker": "caller", "role": "customer", "text": chunk}
            fields = msgspec.to_builtins(chunk) | {"conversation": conversation}
            self.produce(conversation, json.dumps(fields), **options)

    def flush(self):
        assert self.producer.flush(TIMEOUT_SECONDS) == 0

    def get_committed_count(self, stage):
        """How many records the stage's group has acknowledged to the broker."""
        topic = f"{self.prefix}.{'chunks' if stage == 'segment' else 'segments'}"
        member = Consumer(self._client | {"group.id": f"{self.prefix}.{stage}"})
        offsets = member.committed(
            [TopicPartition(topic, n) for n in range(self.partitions)], TIMEOUT_SECONDS
        )
        member.close()
        return sum(max(0, partition.offset) for partition in offsets)

    def poll(self, timeout=0):
        """Consume new records, and assert that `seq` has no gap and that each id has one body."""
        while message := self._consumer.poll(timeout):
            timeout = 0
            if message.error() or message.value() in self.ignored_values:
                continue
            record = json.loads(message.value())
            if message.topic().endswith(".rejects"):
                self._rejects[record["topic"], record["partition"], record["offset"]] = record
                continue
            self.raw_events.append(message.value())
            if record["id"] in self._by_id:
                assert self._by_id[record["id"]] == message.value()
                continue
            earlier = self._events[record["conversation"]]
            assert record["seq"] == 1 + sum(event["epoch"] == record["epoch"] for event in earlier)
            assert message.key() == record["conversation"].encode()
            self._by_id[record["id"]] = message.value()
            earlier.append(record)
            self.on_event(record)

    def get_events(self, conversation, event_type=None):
        self.poll()
        return [event for event in self._events[conversation] if event_type in (None, event["type"])]

    def get_turn_texts(self, conversation):
        return [event["text"] for event in self.get_events(conversation, "turn")]

    def get_status_codes(self, conversation):
        return [event["code"] for event in self.get_events(conversation, "status")]

    def get_rejects(self):
        self.poll()
        return list(self._rejects.values())

    def send_text_and_wait(self, conversations, text):
        """Send a turn to each conversation, and wait for its event."""
        for conversation in conversations:
            self.send(conversation, text)
        self.wait_for_text(conversations, text)

    def wait_for_text(self, conversations, text):
        wait_until(lambda: all(text in self.get_turn_texts(conversation) for conversation in conversations))

    def end_conversations(self, *conversations):
        for conversation in conversations:
            self.send(conversation, {"type": "end"})
        wait_until(lambda: all(self.get_events(conversation, "summary") for conversation in conversations))
