"""The four topics: their names, and creating and inspecting them."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import TopicAlreadyExistsError, for_code

from erc_services.errors import ServerError
from erc_services.kafka.cluster import KafkaCluster


@dataclass(frozen=True)
class TopicNames:
    """The prefix also names the consumer groups and the Redis keys, so deployments can share servers."""

    prefix: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", self.prefix):
            raise ServerError("--prefix may hold only letters, digits, dots, hyphens and underscores")

    @property
    def chunks(self) -> str:
        return f"{self.prefix}.chunks"

    @property
    def segments(self) -> str:
        return f"{self.prefix}.segments"

    @property
    def events(self) -> str:
        return f"{self.prefix}.events"

    @property
    def rejects(self) -> str:
        return f"{self.prefix}.rejects"

    def get_group_id(self, stage: str) -> str:
        """Return the consumer group id of `stage`."""
        return f"{self.prefix}.{stage}"


@dataclass(frozen=True)
class TopicDescription:
    """`config` is empty if the ACLs forbid reading it."""

    name: str
    partition_count: int
    replication_factor: int
    config: dict[str, str]

    @property
    def retention_seconds(self) -> float | None:
        """The retention time, which may be infinite, or None if `config` is unreadable."""
        if "retention.ms" not in self.config:
            return None
        milliseconds = int(self.config["retention.ms"])
        return milliseconds / 1000 if milliseconds >= 0 else float("inf")


async def create_topics(
    cluster: KafkaCluster,
    retention_seconds_by_topic: Mapping[str, float],
    partition_count: int,
    replication_factor: int | None,
) -> set[str]:
    """Create the missing topics, and return their names. Existing topics are not changed.

    Args:
        cluster: The cluster.
        retention_seconds_by_topic: Every topic's name, with its retention time.
        partition_count: The number of partitions of each new topic.
        replication_factor: None for the number of brokers, up to 3.
    """
    async with cluster.open_client(cluster.create_admin_client()) as admin:
        replication_factor = replication_factor or min(3, len((await admin.describe_cluster())["brokers"]))
        new_topics = [
            NewTopic(
                name,
                partition_count,
                replication_factor,
                topic_configs=_build_topic_config(retention_seconds, replication_factor),
            )
            for name, retention_seconds in retention_seconds_by_topic.items()
        ]
        created = set()
        for name, code, message in (await admin.create_topics(new_topics)).topic_errors:
            if not code:
                created.add(name)
            elif code != TopicAlreadyExistsError.errno:
                raise ServerError(f"cannot create {name}: {message or for_code(code).__name__}")
        # A topic's metadata reaches the brokers shortly after the controller has answered.
        for _ in range(100):
            if not any(
                topic["error_code"] for topic in await admin.describe_topics(list(retention_seconds_by_topic))
            ):
                break
            await asyncio.sleep(0.1)
        return created


def _build_topic_config(retention_seconds: float, replication_factor: int) -> dict[str, str]:
    return {
        "message.timestamp.type": "LogAppendTime",
        "cleanup.policy": "delete",
        "retention.ms": str(round(retention_seconds * 1000)),
        # Retention deletes whole log segments, and by default a segment is rolled after a week.
        "segment.ms": str(max(600_000, round(retention_seconds * 1000 / 6))),
        "min.insync.replicas": str(max(1, replication_factor - 1)),
    }


async def describe_topics(cluster: KafkaCluster, *names: str) -> list[TopicDescription]:
    """Describe each topic in `names`. Raises `ServerError` if one is missing."""
    async with cluster.open_client(cluster.create_admin_client()) as admin:
        # Asking by name would make a broker with `auto.create.topics.enable` create it, with wrong settings.
        metadata_by_name = {topic["topic"]: topic for topic in await admin.describe_topics()}
        return [await _describe_topic(admin, name, metadata_by_name) for name in names]


async def _describe_topic(
    admin: AIOKafkaAdminClient, name: str, metadata_by_name: Mapping[str, dict[str, Any]]
) -> TopicDescription:
    if name not in metadata_by_name:
        raise ServerError(f"Kafka has no topic {name} that this client may describe: run `erc-stream topics`")
    (response,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name)])
    (resource,) = response.to_object()["resources"]
    config = {entry["config_names"]: entry["config_value"] for entry in resource["config_entries"]}
    partitions = metadata_by_name[name]["partitions"]
    return TopicDescription(name, len(partitions), len(partitions[0]["replicas"]), config)
