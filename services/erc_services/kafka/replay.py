"""Replaying files into the chunks topic, for the `send` command."""

import asyncio
import heapq
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, tee
from operator import itemgetter

import msgspec

from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.topics import describe_topics
from erc_stream.records.chunks import AudioChunk, Chunk, TextChunk, VideoChunk
from erc_stream.records.fields import MAX_NAME_LENGTH

_UNTIMED_TURN_SECONDS = 2.0
_STAGGER_SECONDS = 5.0
_MAX_IN_FLIGHT_COUNT = 256

ScheduledChunk = tuple[float, Chunk]


def schedule_chunks(
    files: Iterable[Iterator[Chunk]], copy_count: int, *, realtime: bool
) -> Iterator[ScheduledChunk]:
    """Return each chunk under a new conversation id, with its send time in seconds from the start.

    Args:
        files: The chunks of each file.
        copy_count: The number of copies of each conversation, each with its own id.
        realtime: Whether to pace the chunks by their media time. Otherwise every send time is 0.
    """
    run_id = secrets.token_hex(3)
    suffixes = (
        [f"-{run_id}-{index}" for index in range(1, copy_count + 1)] if copy_count > 1 else [f"-{run_id}"]
    )
    if not realtime:
        return ((0.0, _append_id_suffix(chunk, suffix)) for chunk in chain(*files) for suffix in suffixes)
    # Copies are staggered, or all of them would reach each endpoint at the same instant.
    schedules = [
        _schedule_conversation(copy, suffixes[index], _STAGGER_SECONDS * index / copy_count)
        for file in files
        for conversation in _split_conversations(file)
        for index, copy in enumerate(tee(conversation, copy_count))
    ]
    return heapq.merge(*schedules, key=itemgetter(0))


async def send_chunks(
    cluster: KafkaCluster,
    topic: str,
    chunks: Iterator[ScheduledChunk],
    on_conversation: Callable[[str], None],
) -> None:
    """Send each of `chunks` to `topic` at its time, and return once the broker has acknowledged them all.

    `on_conversation` is called with each conversation's id before its first chunk is sent.
    """
    await describe_topics(cluster, topic)
    seen_conversations: set[str] = set()
    in_flight = []
    async with cluster.open_client(cluster.create_producer()) as producer:
        start_time = None
        # Files are read in a thread: a pipe may block, and the producer must keep sending meanwhile.
        while scheduled := await asyncio.to_thread(next, chunks, None):
            delay_seconds, chunk = scheduled
            start_time = start_time or time.monotonic()
            await asyncio.sleep(start_time + delay_seconds - time.monotonic())
            if chunk.conversation not in seen_conversations:
                seen_conversations.add(chunk.conversation)
                on_conversation(chunk.conversation)
            in_flight.append(
                await producer.send(topic, msgspec.json.encode(chunk), chunk.conversation.encode())
            )
            if len(in_flight) >= _MAX_IN_FLIGHT_COUNT:
                await asyncio.gather(*in_flight)
                in_flight.clear()
        await asyncio.gather(*in_flight)


def _append_id_suffix(chunk: Chunk, suffix: str) -> Chunk:
    return msgspec.structs.replace(
        chunk, conversation=chunk.conversation[: MAX_NAME_LENGTH - len(suffix)] + suffix
    )


def _split_conversations(file: Iterator[Chunk]) -> list[Iterable[Chunk]]:
    """A recording is one conversation, and is read lazily. A transcript may hold many."""
    first = next(file, None)
    if first is None:
        return []
    chunks = chain([first], file)
    if isinstance(first, AudioChunk | VideoChunk):
        return [chunks]
    grouped: dict[str, list[Chunk]] = {}
    for chunk in chunks:
        grouped.setdefault(chunk.conversation, []).append(chunk)
    return list(grouped.values())


def _schedule_conversation(
    conversation: Iterable[Chunk], suffix: str, start_delay_seconds: float
) -> Iterator[ScheduledChunk]:
    """A chunk is sent at its end time, and the first at `start_delay_seconds`."""
    media_time, first_time = 0.0, None
    for chunk in conversation:
        match chunk:
            case AudioChunk():
                media_time = max(media_time, chunk.start + chunk.duration)
            case VideoChunk():
                media_time = max(media_time, chunk.start)
            case TextChunk():
                end_time = chunk.start if chunk.end is None else chunk.end
                media_time = (
                    media_time + _UNTIMED_TURN_SECONDS if end_time is None else max(media_time, end_time)
                )
        first_time = media_time if first_time is None else first_time
        yield start_delay_seconds + media_time - first_time, _append_id_suffix(chunk, suffix)
