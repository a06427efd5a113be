"""What the segment worker's commit adds to its stage, for each second of a live call. It needs no broker.

python -m benchmarks.kafka_commit

Each batch has 100 ms of both channels of every call, on a simulated clock, so the load on the machine
changes little.
"""

import asyncio
import tempfile
import time
from itertools import batched
from pathlib import Path

import msgspec

from benchmarks.kafka_deployment import DEMO_CALL_PATHS, read_call
from deploy.local.servers import RedisServer, find_free_port
from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.topics import TopicNames
from erc_services.state.redis_client import open_redis
from erc_services.workers.segment_adapter import SegmentAdapter
from erc_stream.media.audio import decode_samples, resample
from erc_stream.records.chunks import AudioChunk
from tests.services.workers.in_process import InProcessStage

_CALL_COUNT, _CALL_SECONDS, _RATE_HZ = 10, 20, 8_000


class _TimedAdapter(SegmentAdapter):
    stage_seconds = 0.0

    def run(self, jobs, now):
        start_seconds = time.process_time()
        outputs = super().run(jobs, now)
        self.stage_seconds += time.process_time() - start_seconds
        return outputs


def build_telephone_chunks() -> list[dict]:
    chunks = [chunk for chunk in read_call(DEMO_CALL_PATHS[1]) if isinstance(chunk, AudioChunk)]
    return [
        msgspec.to_builtins(
            msgspec.structs.replace(
                chunk,
                rate=_RATE_HZ,
                data=resample(decode_samples(chunk.data), chunk.rate, _RATE_HZ).tobytes(),
            )
        )
        for chunk in chunks
        if chunk.start < _CALL_SECONDS
    ]


async def measure_commits(url: str) -> None:
    adapter = _TimedAdapter(KafkaCluster.parse("unused"), TopicNames("erc"), 600)
    async with open_redis(url) as redis:
        stage = InProcessStage(redis, adapter)
        worker, batches = await stage.add_worker(0), []
        for pair in batched(build_telephone_chunks(), 2, strict=True):
            names, now = (f"call-{index}" for index in range(_CALL_COUNT)), stage.now + 0.1
            records = [stage.build_chunk(chunk, conversation=name) for name in names for chunk in pair]
            batches.append([msgspec.structs.replace(record, timestamp=now) for record in records])
            stage.now = now
        before, start_seconds = await redis.info(), time.process_time()
        for records in batches:
            stage.now = records[0].timestamp
            await stage.commit(worker, *records)
        commit_seconds, after = (
            time.process_time() - start_seconds - adapter.stage_seconds,
            await redis.info(),
        )

    def get_increase(*names: str) -> float:
        return sum(after[name] - before[name] for name in names)

    figures = {
        "stage, CPU ms": 1000 * adapter.stage_seconds,
        "rest of the commit, CPU ms": 1000 * commit_seconds,
        "Redis, CPU ms": 1000 * get_increase("used_cpu_user", "used_cpu_sys"),
        "Redis commands": get_increase("total_commands_processed"),
        "sent to Redis, kB": get_increase("total_net_input_bytes") / 1000,
        "segments, kB": sum(len(message.value) for message in stage.messages) / 1000,
    }
    for name, total in figures.items():
        print(f"{name}: {total / _CALL_COUNT / _CALL_SECONDS:.2f}")


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        server = RedisServer(Path(directory), find_free_port())
        server.start()
        try:
            asyncio.run(measure_commits(server.url))
        finally:
            server.stop(kill=True)


if __name__ == "__main__":
    main()
