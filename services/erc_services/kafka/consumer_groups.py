"""Monitoring the workers' consumer groups. Without workers Kafka still answers, and no events arrive."""

import asyncio
import logging
from contextlib import suppress
from time import monotonic

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import GroupAuthorizationFailedError, KafkaError, for_code

from erc_services.kafka.topics import TopicNames

_POLL_INTERVAL_SECONDS = 1.0
_REBALANCE_GRACE_SECONDS = 5.0  # an ordinary rebalance completes within this time
_log = logging.getLogger(__name__)


async def are_both_groups_stable(admin: AIOKafkaAdminClient, topics: TopicNames) -> bool:
    """Return whether each stage's consumer group under `topics.prefix` is stable and has members."""
    groups = []
    for stage in "segment", "analyse":
        (response,) = await admin.describe_consumer_groups([topics.get_group_id(stage)])
        groups += response.to_object()["groups"]
    if any(for_code(group["error_code"]) is GroupAuthorizationFailedError for group in groups):
        raise GroupAuthorizationFailedError
    return all(group["state"] == "Stable" and group["members"] for group in groups)


class ConsumerGroupMonitor:
    """Tracks whether both stages have workers, for as long as `watch_groups` runs."""

    def __init__(self) -> None:
        self._valid_until = 0.0

    def are_workers_running(self) -> bool:
        """Whether both groups were stable recently. Also true if the ACLs forbid describing them."""
        return monotonic() < self._valid_until

    async def watch_groups(self, admin: AIOKafkaAdminClient, topics: TopicNames) -> None:
        """Poll the groups through `admin`. Returns only if the ACLs forbid describing them."""
        while True:
            with suppress(KafkaError):  # an outage counts as absence
                try:
                    if await are_both_groups_stable(admin, topics):
                        self._valid_until = monotonic() + _REBALANCE_GRACE_SECONDS
                except GroupAuthorizationFailedError:
                    _log.warning(
                        "not authorized to describe the consumer groups: absent workers are not shown"
                    )
                    self._valid_until = float("inf")
                    return
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
