"""Live calls for half an hour, with `kill -9` of one of two workers every two minutes.

    python -m benchmarks.kafka_soak [MINUTES]

The other worker is never killed, so that a leak would show. The exit status is 1 if anything was lost.
Reading the events also checks that `seq` has no gap and that an id has one meaning.
"""

import heapq
import signal
import sys
import time
from collections.abc import Iterator
from itertools import count, takewhile
from operator import itemgetter

import psutil

from benchmarks.kafka_deployment import (
    DEMO_CALL_PATHS,
    are_partitions_balanced,
    pace_scheduled_chunks,
    read_call,
    start_deployment,
)
from erc_services.kafka.replay import ScheduledChunk, schedule_chunks
from erc_stream import Engine, TextChunk, TurnEvent
from tests.services.workers.deployment import KafkaDeployment, wait_until

_KILL_INTERVAL_SECONDS = 120
_CHATS = [f"chat-{number}" for number in range(8)]
_CHAT_TURN_INTERVAL_SECONDS = 10
# Short, so that ended calls expire as fast as they come, as they do after a day with the default.
_STATE_TTL = "--state-ttl=5m"


def schedule_calls(seconds: float) -> Iterator[ScheduledChunk]:
    """Repeat two concurrent copies of each demo call for `seconds`."""
    recordings, start_offset = [read_call(path) for path in DEMO_CALL_PATHS], 0.0
    while start_offset < seconds:
        scheduled = [
            (start_offset + offset, chunk)
            for offset, chunk in schedule_chunks(map(iter, recordings), 2, realtime=True)
        ]
        yield from scheduled
        start_offset = scheduled[-1][0]


def schedule_chats(seconds: float) -> Iterator[ScheduledChunk]:
    """Conversations that last for the whole run."""
    for n in takewhile(lambda n: n * _CHAT_TURN_INTERVAL_SECONDS < seconds, count()):
        for index, name in enumerate(_CHATS):
            chunk = TextChunk(conversation=name, role="customer", text=f"I have asked {n} times now.")
            yield (n + index / len(_CHATS)) * _CHAT_TURN_INTERVAL_SECONDS, chunk


def count_missing_utterances(deployment: KafkaDeployment, name: str, expected: list[TurnEvent]) -> int:
    """After a failover the VAD restarts from its initial state, so a turn's bounds may shift."""
    turns = deployment.get_events(name, "turn")
    return sum(
        not any(t["speaker"] == e.speaker and t["start"] < (e.start + e.end) / 2 < t["end"] for t in turns)
        for e in expected
    )


def main(minutes: float) -> int:
    events = Engine().analyze(*DEMO_CALL_PATHS, roles=["customer", "agent"])
    utterances = [event for event in events if isinstance(event, TurnEvent)]
    sent_texts: dict[str, list[str]] = {}
    with start_deployment() as deployment:
        stable_worker, killed_worker = (
            deployment.start_worker(_STATE_TTL),
            deployment.start_worker(_STATE_TTL),
        )
        wait_until(lambda: are_partitions_balanced([stable_worker, killed_worker]))
        start, kill_count = time.time(), 0
        for chunk in pace_scheduled_chunks(
            heapq.merge(schedule_calls(minutes * 60), schedule_chats(minutes * 60), key=itemgetter(0)),
            start,
            deployment.poll,
        ):
            deployment.send(chunk.conversation, chunk)
            sent_texts.setdefault(chunk.conversation, []).extend(
                [chunk.text] if isinstance(chunk, TextChunk) else []
            )
            if time.time() - start > (kill_count + 1) * _KILL_INTERVAL_SECONDS:
                kill_count += 1
                resident_bytes = psutil.Process(stable_worker.process.pid).memory_info().rss
                redis_bytes = deployment.redis.info("memory")["used_memory"]
                print(
                    f"minute {kill_count * 2}: worker {resident_bytes / 1e6:.0f} MB, "
                    f"Redis {redis_bytes / 1e6:.2f} MB",
                    flush=True,
                )
                killed_worker.signal(signal.SIGKILL)
                killed_worker = deployment.start_worker(_STATE_TTL)
        # A call has sent its own end. Another, after its state has expired, would be a new conversation.
        deployment.end_conversations(*_CHATS)
        wait_until(lambda: all(deployment.get_events(name, "summary") for name in sent_texts))

        expected_utterances = {
            name: [u for u in utterances if name.startswith(u.conversation)]
            for name in sent_texts.keys() - _CHATS
        }
        lost_count = sum(
            count_missing_utterances(deployment, name, expected)
            for name, expected in expected_utterances.items()
        )
        mismatch_count = sum(deployment.get_turn_texts(name) != sent_texts[name] for name in _CHATS)
        reset_count = sum(
            len({event["epoch"] for event in deployment.get_events(name)}) - 1 for name in sent_texts
        )
        distinct_count = len(set(deployment.raw_events))
        print(
            f"{kill_count} kills; {distinct_count} events, "
            f"and {len(deployment.raw_events) - distinct_count} identical duplicates"
        )
        print(
            f"{len(expected_utterances)} calls: "
            f"{lost_count} of {sum(map(len, expected_utterances.values()))} utterances lost"
        )
        print(
            f"{len(_CHATS)} chats of {len(sent_texts[_CHATS[0]])} turns: "
            f"{mismatch_count} differ from what was sent"
        )
        print(f"{reset_count} states lost; {len(deployment.get_rejects())} rejects")
        return int(
            any(
                [
                    lost_count,
                    mismatch_count,
                    reset_count,
                    deployment.get_rejects(),
                    not stable_worker.process.is_alive(),
                ]
            )
        )


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 30))
