"""`erc-stream topics`."""

import math
from typing import Annotated

from typer import Option

from erc_services.cli.options.durations import create_duration_option, format_duration
from erc_services.cli.options.kafka import KafkaOptions


def run_topics(
    kafka_options: KafkaOptions,
    partition_count: Annotated[
        int,
        Option(
            "--partitions",
            envvar="ERC_PARTITIONS",
            min=1,
            max=10_000,
            help="Partitions per topic: the maximum number of active workers in a stage.",
        ),
    ] = 12,
    replication_factor: Annotated[
        int | None,
        Option(
            "--replication",
            envvar="ERC_REPLICATION",
            min=1,
            max=100,
            help="The replication factor. Default: 3, or the number of brokers if that is less.",
        ),
    ] = None,
    retention: Annotated[
        float, create_duration_option("ERC_RETENTION", "Retention of chunks and segments, which hold audio.")
    ] = 21_600,
    event_retention: Annotated[
        float, create_duration_option("ERC_EVENT_RETENTION", "Retention of events and rejects.")
    ] = 604_800,
) -> None:
    """Create the Kafka topics that are missing, and list all four."""
    import asyncio

    from erc_services.kafka.topics import create_topics, describe_topics

    cluster, topics = kafka_options.parse_cluster(), kafka_options.build_topic_names()
    retention_by_topic = {
        topics.chunks: retention,
        topics.segments: retention,
        topics.events: event_retention,
        topics.rejects: event_retention,
    }
    created = asyncio.run(create_topics(cluster, retention_by_topic, partition_count, replication_factor))
    for topic in asyncio.run(describe_topics(cluster, *retention_by_topic)):
        print(
            f"{topic.name}: {'created' if topic.name in created else 'exists, left as it is'}; "
            f"partitions {topic.partition_count}, replication {topic.replication_factor}, "
            f"retention {_format_retention(topic.retention_seconds)}"
        )


def _format_retention(seconds: float | None) -> str:
    """`seconds` is None if the broker does not let this client read the topic's config."""
    if seconds is None:
        return "hidden"
    return "unlimited" if math.isinf(seconds) else format_duration(seconds)
