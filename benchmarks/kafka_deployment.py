"""Shared by the Kafka benchmarks: a temporary deployment, and the demo calls as live chunks."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.resources import files
from math import ceil
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from threading import Thread

import psutil

from deploy.local.servers import KafkaServer, RedisServer, find_free_port
from erc_services.kafka.replay import ScheduledChunk
from erc_stream.config import read_thread_count
from erc_stream.records.chunks import Chunk
from erc_stream.sources.files import open_source
from tests.services.workers.deployment import ERC_STREAM_EXECUTABLE, KafkaDeployment, WorkerProcess

PARTITION_COUNT = 12
DEMO_CALL_PATHS = [
    Path(str(files("erc_stream") / "demo_calls" / name)) for name in ("calm.opus", "goes-wrong.opus")
]


@contextmanager
def start_deployment() -> Iterator[KafkaDeployment]:
    """Kafka and Redis as `make servers` runs them, on free ports. Workers have their default settings."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        kafka, redis = (
            KafkaServer(directory / "kafka", find_free_port()),
            RedisServer(directory / "redis", find_free_port()),
        )
        for server in kafka, redis:
            server.start()
            stack.callback(server.stop, kill=True)
        yield stack.enter_context(KafkaDeployment(kafka, redis, directory, PARTITION_COUNT))


@dataclass(frozen=True)
class KafkaSystem:
    """The counterpart of `serve`. `processes` has every process that a call passes through, by name."""

    gateway_url: str
    dashboard_url: str
    processes: dict[str, psutil.Process]
    segment_metrics_url: str


@contextmanager
def start_kafka_system(*worker_flags: str) -> Iterator[KafkaSystem]:
    """Start the broker, Redis, the workers with `worker_flags`, a gateway and a dashboard.

    There is one segment worker, and an analyse worker for each `OMP_NUM_THREADS` cores, by default each core.
    """
    with start_deployment() as deployment, start_services(deployment, *worker_flags) as system:
        yield system


@contextmanager
def start_services(deployment: KafkaDeployment, *worker_flags: str) -> Iterator[KafkaSystem]:
    """Like `start_kafka_system`, on the running servers of `deployment`."""
    processes = {name: server.get_process() for name, server in deployment.servers.items()}
    thread_count = read_thread_count() or 1
    environment = os.environ | deployment.environment | {"OMP_NUM_THREADS": str(thread_count)}
    worker_counts = {"segment": 1, "analyse": max(os.process_cpu_count() // thread_count, 1)}
    metrics_port = find_free_port()
    stage_flags = {"segment": [f"--metrics-port={metrics_port}", *worker_flags], "analyse": worker_flags}
    with ExitStack() as stack:

        def start_command(name: str, *arguments: str, **pipes: int) -> Popen:
            command = [ERC_STREAM_EXECUTABLE, *arguments]
            child = stack.enter_context(Popen(command, env=environment, text=True, **pipes))
            stack.callback(child.terminate)
            processes[name] = psutil.Process(child.pid)
            return child

        workers = [
            (
                start_command(
                    f"{stage}-{index}", "worker", f"--stage={stage}", *stage_flags[stage], stderr=PIPE
                ),
                count,
            )
            for stage, count in worker_counts.items()
            for index in range(count)
        ]
        urls = []
        for name in "gateway", "dashboard":
            server = start_command(
                name, name, f"--port={(port := find_free_port())}", stdout=PIPE, stderr=DEVNULL
            )
            server.stdout.readline()
            urls.append(f"http://127.0.0.1:{port}")
        for worker, count in workers:
            _wait_for_partitions(worker, ceil(PARTITION_COUNT / count))
        yield KafkaSystem(*urls, processes, f"http://127.0.0.1:{metrics_port}/metrics")


def _wait_for_partitions(worker: Popen, max_partition_count: int) -> None:
    assignments = (json.loads(line)["partitions"] for line in worker.stderr if "partitions assigned" in line)
    if not any(len(partitions) <= max_partition_count for partitions in assignments):
        raise RuntimeError(f"{' '.join(worker.args)} exited with status {worker.wait()}")
    Thread(target=worker.stderr.read, daemon=True).start()  # a full pipe would block the worker


def are_partitions_balanced(workers: list[WorkerProcess]) -> bool:
    return all(
        worker.is_ready() and worker.get_metric("erc_partitions", stage) == PARTITION_COUNT // len(workers)
        for worker in workers
        for stage in ("segment", "analyse")
    )


def read_call(path: Path) -> list[Chunk]:
    return list(open_source(path, ["customer", "agent"]))


def pace_scheduled_chunks(
    scheduled: Iterable[ScheduledChunk], start: float, wait: Callable[[float], object]
) -> Iterator[Chunk]:
    """Yield each chunk of `scheduled` at its offset from the Unix time `start`. `wait` may return early."""
    for offset_seconds, chunk in scheduled:
        while (remaining_seconds := start + offset_seconds - time.time()) > 0:
            wait(remaining_seconds)
        yield chunk
