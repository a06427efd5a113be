"""The dashboard as a process of its own: on Kafka, or on a history alone."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace

from yarl import URL

from erc_services.backends.kafka import open_kafka_backend
from erc_services.dashboard.config import DashboardConfig
from erc_services.dashboard.idle_backend import IdleBackend
from erc_services.dashboard.kafka_log import REPLAY_OVERLAP_SECONDS, KafkaEventLog
from erc_services.dashboard.kafka_stalls import STALL_SECONDS, StallDetector
from erc_services.dashboard.routes import add_dashboard
from erc_services.history.database import History
from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.consumer_groups import ConsumerGroupMonitor
from erc_services.kafka.topics import TopicNames
from erc_services.web.config import ServerConfig
from erc_services.web.server import create_app, listen


def open_history_dashboard(
    server_config: ServerConfig, config: DashboardConfig, history: History
) -> AbstractAsyncContextManager[URL]:
    """Return a context that serves `history`, with no live calls, and yields its URL."""
    backend = IdleBackend()
    app = create_app(server_config, backend)
    add_dashboard(app, backend, replace(config, try_it=False, has_live_calls=False), history=history)
    return listen(app)


@asynccontextmanager
async def open_kafka_dashboard(
    server_config: ServerConfig,
    config: DashboardConfig,
    history: History | None,
    cluster: KafkaCluster,
    topics: TopicNames,
    since_seconds: float,
) -> AsyncIterator[URL]:
    """Serve the calls in `topics` of `cluster` from `since_seconds` ago, and `history`, and yield the URL."""
    overlap_seconds = min(since_seconds, REPLAY_OVERLAP_SECONDS)
    async with (
        open_kafka_backend(cluster, topics, since_seconds=overlap_seconds) as backend,
        cluster.open_client(cluster.create_admin_client()) as admin,
        cluster.open_client(cluster.create_consumer()) as consumer,
        asyncio.TaskGroup() as tasks,
    ):
        group_monitor, stall_detector = ConsumerGroupMonitor(), StallDetector(topics)
        monitor_tasks = [
            tasks.create_task(group_monitor.watch_groups(admin, topics)),
            tasks.create_task(stall_detector.watch_groups(admin, consumer)),
        ]

        def are_workers_running(idle_seconds: float) -> bool:
            # A worker that still publishes events is not stalled: one long backlog can hold its offsets.
            is_stalled = stall_detector.is_stalled and idle_seconds >= STALL_SECONDS
            return group_monitor.are_workers_running() and not is_stalled

        app = create_app(server_config, backend)
        event_log = KafkaEventLog(cluster, topics.events, since_seconds)
        add_dashboard(
            app,
            backend,
            config,
            are_workers_running=are_workers_running,
            event_log=event_log,
            history=history,
        )
        async with listen(app) as url:
            yield url
        for task in monitor_tasks:
            task.cancel()
