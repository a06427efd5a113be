"""Recovering from the events topic which conversations are paused, for a gateway that is starting."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.topic_scan import scan_topic
from erc_services.kafka.topics import TopicNames, describe_topics
from erc_stream.records.lifecycle import RETENTION_SECONDS

_log = logging.getLogger(__name__)


class _EventHeader(msgspec.Struct):
    """Only the fields that are needed, so that an event of a newer schema version counts too."""

    conversation: str
    epoch: int
    seq: int
    type: str
    code: str | None = None


_HEADER_DECODER = msgspec.json.Decoder(_EventHeader)


@dataclass(slots=True)
class _PauseState:
    position: tuple[int, int] = (-1, -1)  # the epoch and `seq` of the last applied event
    is_paused: bool = False
    timed_out_epoch: int | None = None


async def load_restored_pauses(
    cluster: KafkaCluster, topics: TopicNames, clock: Callable[[], float] = time.time
) -> dict[str, bool]:
    """Return the `restored` argument of `open_gateway`: True for each conversation that is paused.

    Without it a gateway could send `end` for a paused call, which would lift the segment stage's pause.

    Args:
        cluster: The cluster. The client must be authorized to read the events topic.
        topics: The topic names.
        clock: Returns the Unix time. Events are read for as far back as the segment stage keeps a pause.

    Raises:
        ServerError: The events topic is missing or cannot be read.
    """
    await describe_topics(cluster, topics.events)
    states: dict[str, _PauseState] = {}  # only for conversations that have had a pause
    async with cluster.open_client(cluster.create_consumer()) as consumer:
        async for record in scan_topic(consumer, topics.events, clock() - RETENTION_SECONDS):
            try:
                event = _HEADER_DECODER.decode(record.value)
            except msgspec.DecodeError, UnicodeError, RecursionError:
                continue
            if event.code == "paused":
                states.setdefault(event.conversation, _PauseState())
            if state := states.get(event.conversation):
                _apply_event(state, event)
    pauses = {conversation: True for conversation, state in states.items() if state.is_paused}
    _log.info("pauses restored", extra={"conversation_count": len(pauses)})
    return pauses


def _apply_event(state: _PauseState, event: _EventHeader) -> None:
    """A pause is lifted by `resume` and by `end`. It survives the summary that an idle timeout causes."""
    if (event.epoch, event.seq) <= state.position:  # a duplicate: an old `resumed` must not lift a new pause
        return
    match event.type, event.code:
        case "status", "paused" | "resumed":
            state.is_paused = event.code == "paused"
        case "status", "timed_out":
            state.timed_out_epoch = event.epoch
        case "summary", _:
            state.is_paused &= state.timed_out_epoch == event.epoch
        case _:
            return
    state.position = event.epoch, event.seq
