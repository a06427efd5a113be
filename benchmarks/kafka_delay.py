"""The delay that Kafka and Redis add: the same live input through `Engine.stream` and through one worker.

    python -m benchmarks.kafka_delay

A turn's delay runs from its end until a subscriber has its last event. Turns are compared in pairs.
"""

import time
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from benchmarks.kafka_deployment import DEMO_CALL_PATHS, pace_scheduled_chunks, read_call, start_deployment
from erc_services.kafka.replay import ScheduledChunk, schedule_chunks
from erc_stream import Engine
from erc_stream.records.chunks import Chunk, EndChunk, TextChunk
from tests.services.workers.deployment import KafkaDeployment

_COPY_COUNT = 2
_ROUND_COUNT = 2
_TEXT_TURN_COUNT = 100

EventTimes = dict[tuple[str, int], float]


def schedule_speech() -> list[ScheduledChunk]:
    calls = [read_call(path) for path in DEMO_CALL_PATHS]
    scheduled: list[ScheduledChunk] = []
    for _ in range(_ROUND_COUNT):
        start_offset = scheduled[-1][0] if scheduled else 0.0
        scheduled += [
            (start_offset + seconds, chunk)
            for seconds, chunk in schedule_chunks(map(iter, calls), _COPY_COUNT, realtime=True)
        ]
    return scheduled


def schedule_text() -> list[ScheduledChunk]:
    turns: list[Chunk] = [
        TextChunk(
            conversation="chat", role="customer", start=n * 0.21, text=f"I have waited for {n} days now."
        )
        for n in range(_TEXT_TURN_COUNT)
    ]
    return list(schedule_chunks([iter([*turns, EndChunk(conversation="chat")])], 1, realtime=True))


def run_embedded(engine: Engine, scheduled: list[ScheduledChunk]) -> Iterator[tuple[float, dict[str, Any]]]:
    start = time.time()
    for event in engine.stream(pace_scheduled_chunks(scheduled, start, time.sleep)):
        yield time.time() - start, msgspec.to_builtins(event)


def run_on_kafka(
    deployment: KafkaDeployment, scheduled: list[ScheduledChunk]
) -> list[tuple[float, dict[str, Any]]]:
    start, received = time.time(), []
    deployment.on_event = lambda event: received.append((time.time() - start, event))
    for chunk in pace_scheduled_chunks(scheduled, start, deployment.poll):
        deployment.send(chunk.conversation, chunk)
    while sum(event["type"] == "summary" for _, event in received) < len(
        {c.conversation for _, c in scheduled}
    ):
        deployment.poll(0.1)
    return received


def get_last_event_times(events: Iterator[tuple[float, dict[str, Any]]]) -> EventTimes:
    return {(event["conversation"], event["turn"]): seconds for seconds, event in events if "turn" in event}


def main() -> None:
    engine = Engine()
    with start_deployment() as deployment:
        deployment.start_worker().wait_until_ready()
        warm_up = list(schedule_chunks([iter(read_call(DEMO_CALL_PATHS[0]))], 1, realtime=False))
        list(run_embedded(engine, warm_up))
        run_on_kafka(deployment, warm_up)
        for name, scheduled in ("speech", schedule_speech()), ("text", schedule_text()):
            embedded_times = get_last_event_times(run_embedded(engine, scheduled))
            kafka_times = get_last_event_times(iter(run_on_kafka(deployment, scheduled)))
            assert embedded_times.keys() == kafka_times.keys(), "the two runners made different turns"
            added_milliseconds = [
                1000 * (kafka_times[turn] - embedded_times[turn]) for turn in embedded_times
            ]
            median, p95 = np.percentile(added_milliseconds, [50, 95])
            print(
                f"{name}, {len(added_milliseconds)} turns: median {median:.0f} ms, p95 {p95:.0f}, "
                f"max {max(added_milliseconds):.0f}"
            )


if __name__ == "__main__":
    main()
