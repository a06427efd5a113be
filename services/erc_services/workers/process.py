"""The worker process: check Kafka and Redis, load the models, and run the stages."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.publisher import KafkaPublisher
from erc_services.kafka.topics import TopicNames, describe_topics
from erc_services.runtime.lifecycle import run_service
from erc_services.state.persistence import (
    require_durability,
    rewrite_aof_periodically,
    rewrite_append_only_file,
)
from erc_services.state.redis_client import REDIS_ERRORS, RedisClient, open_redis
from erc_services.state.store import RedisStateStore
from erc_services.web.probe_server import ProbeConfig, serve_probes
from erc_services.workers.backlog import BacklogLimits
from erc_services.workers.commit import CommitConfig
from erc_services.workers.consumer import PartitionConsumer
from erc_services.workers.runner import StageRunner
from erc_services.workers.stage_adapter import StageAdapter
from erc_stream.config import AnalyseConfig

_REBALANCE_SECONDS = 2.0
_FINAL_REWRITE_TIMEOUT_SECONDS = 5.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    """The flags of `erc-stream worker`, whose help documents them."""

    stages: tuple[str, ...]
    cluster: KafkaCluster
    redis_url: str = field(repr=False)
    topics: TopicNames
    analyse: AnalyseConfig
    idle_timeout: float
    delayed_after: float
    session_timeout: float
    commit: CommitConfig
    aof_rewrite_interval: float
    probes: ProbeConfig


def run_worker(config: WorkerConfig) -> NoReturn:
    """Run the stages of `config` until SIGTERM or SIGINT, and exit the process."""
    run_service(partial(_serve_stages, config))


async def _serve_stages(config: WorkerConfig, stop_event: asyncio.Event) -> None:
    runners: list[StageRunner] = []

    def is_ready() -> bool:
        return bool(runners) and all(runner.ready for runner in runners) and not stop_event.is_set()

    async def start_runners() -> RedisClient:
        redis = await stack.enter_async_context(open_redis(config.redis_url))
        await require_durability(redis)
        await _check_topics(config)
        await stack.enter_async_context(serve_probes(config.probes, is_ready))
        _log.info("loading", extra={"stages": config.stages})
        for adapter in await asyncio.to_thread(
            lambda: [_create_adapter(name, config) for name in config.stages]
        ):
            publisher = KafkaPublisher(config.cluster)
            stack.push_async_callback(publisher.close)
            runners.append(_build_runner(adapter, config, redis, publisher))
        return redis

    async with AsyncExitStack() as stack:
        startup, stop_signal = asyncio.create_task(start_runners()), asyncio.create_task(stop_event.wait())
        await asyncio.wait([startup, stop_signal], return_when=asyncio.FIRST_COMPLETED)
        stop_signal.cancel()
        if startup.cancel():  # nothing has been consumed, so there is nothing to drain
            return
        redis = startup.result()
        rewrite_task = asyncio.create_task(
            rewrite_aof_periodically(redis, config.topics.prefix, config.aof_rewrite_interval)
        )
        await asyncio.gather(*(runner.run(stop_event) for runner in runners))
        rewrite_task.cancel()
        with suppress(*REDIS_ERRORS):  # this may be the last worker
            await rewrite_append_only_file(redis, _FINAL_REWRITE_TIMEOUT_SECONDS)


def _build_runner(
    adapter: StageAdapter[Any, Any, Any], config: WorkerConfig, redis: RedisClient, publisher: KafkaPublisher
) -> StageRunner:
    topics, session_timeout = config.topics, config.session_timeout
    group_id = topics.get_group_id(adapter.name)
    consumer = PartitionConsumer(
        config.cluster,
        adapter.source_topic,
        group_id,
        adapter.fetch_max_wait_seconds,
        session_timeout,
    )
    # Long enough for a dead worker's partitions, which may hold a `pause`, to be read by another.
    backlog_limits = BacklogLimits(config.delayed_after, hold_seconds=session_timeout + _REBALANCE_SECONDS)
    store = RedisStateStore(redis, topics.prefix, adapter.name)
    return StageRunner(adapter, consumer, store, publisher, topics.rejects, config.commit, backlog_limits)


def _create_adapter(stage: str, config: WorkerConfig) -> StageAdapter[Any, Any, Any]:
    """Imports are made here, so that a worker that only segments never loads torch."""
    if stage == "segment":
        from erc_services.workers.segment_adapter import SegmentAdapter

        return SegmentAdapter(config.cluster, config.topics, config.idle_timeout)

    from erc_services.workers.analyse_adapter import AnalyseAdapter
    from erc_stream.pipeline.analyse.loading import AnalyseStageLoader

    loader = AnalyseStageLoader(config.analyse)
    analyse_stage = loader.load_stage()
    loader.prepare_multilingual_models()
    return AnalyseAdapter(analyse_stage, config.topics)


async def _check_topics(config: WorkerConfig) -> None:
    topics = config.topics
    inputs = [topics.chunks] * ("segment" in config.stages) + [topics.segments]
    outputs = [topics.events] * ("analyse" in config.stages) + [topics.rejects]
    descriptions = (await describe_topics(config.cluster, *inputs, *outputs))[: len(inputs)]
    if names := [
        topic.name for topic in descriptions if topic.config.get("message.timestamp.type") == "CreateTime"
    ]:
        message = "idle timeouts depend on the producers' clocks: set message.timestamp.type=LogAppendTime"
        _log.warning(message, extra={"topics": names})
    if names := [
        topic.name
        for topic in descriptions
        if (topic.retention_seconds or 0) >= config.commit.state_ttl_seconds
    ]:
        message = (
            "records outlive their conversation's state, so a rewind would repeat them: raise --state-ttl"
        )
        _log.warning(message, extra={"topics": names})
