"""Detect workers that are in their consumer group and commit nothing, as during a Redis outage."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import GroupAuthorizationFailedError, KafkaError, TopicAuthorizationFailedError

from erc_services.kafka.topics import TopicNames

STALL_SECONDS = 10.0
_POLL_INTERVAL_SECONDS = 1.0
_MIN_LAG = 2  # a transaction's commit marker takes one offset that no consumer commits
_log = logging.getLogger(__name__)


@dataclass
class _Backlog:
    committed_offsets: dict[TopicPartition, int]
    first_seen_time: float


class StallDetector:
    """Run `watch_groups` as a task.

    Args:
        topics: Names the stages' consumer groups.
        clock: Returns monotonic seconds.
    """

    def __init__(self, topics: TopicNames, clock: Callable[[], float] = monotonic) -> None:
        self._groups = [topics.get_group_id(stage) for stage in ("segment", "analyse")]
        self._clock = clock
        self._backlogs: dict[str, _Backlog] = {}  # of the groups that have records waiting

    @property
    def is_stalled(self) -> bool:
        """Whether a stage has had records waiting for `STALL_SECONDS` without a commit."""
        return any(
            self._clock() - backlog.first_seen_time >= STALL_SECONDS for backlog in self._backlogs.values()
        )

    async def watch_groups(self, admin: AIOKafkaAdminClient, consumer: AIOKafkaConsumer) -> None:
        """Poll the offsets until cancelled, or until Kafka denies access to them."""
        while True:
            try:
                await self.poll_groups(admin, consumer)
            except GroupAuthorizationFailedError, TopicAuthorizationFailedError:
                _log.warning("not authorized to read the workers' offsets: stall detection is disabled")
                return
            except KafkaError:  # the backend reports an outage
                self._backlogs.clear()
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    async def poll_groups(self, admin: AIOKafkaAdminClient, consumer: AIOKafkaConsumer) -> None:
        """Compare each group's committed offsets, from `admin`, with the end offsets, from `consumer`."""
        for group in self._groups:
            response = await admin.list_consumer_group_offsets(group)
            committed = {partition: position.offset for partition, position in response.items()}
            end_offsets = await consumer.end_offsets(list(committed)) if committed else {}
            previous = self._backlogs.get(group)
            if all(end - committed[partition] < _MIN_LAG for partition, end in end_offsets.items()):
                self._backlogs.pop(group, None)
            elif previous is None or previous.committed_offsets != committed:
                self._backlogs[group] = _Backlog(committed, self._clock())
