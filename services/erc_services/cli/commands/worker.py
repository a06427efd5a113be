"""`erc-stream worker`."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from erc_services.cli.engine_loading import require_model_libraries
from erc_services.cli.options.durations import DelayedAfterOption, IdleTimeoutOption, create_duration_option
from erc_services.cli.options.engine import EngineOptions, RulesOption
from erc_services.cli.options.groups import option_group
from erc_services.cli.options.kafka import DEFAULT_REDIS_URL, KafkaOptions, RedisOption
from erc_services.cli.options.server import ProbeOptions
from erc_stream.config import (
    DEFAULT_DELAY_THRESHOLD_SECONDS,
    DEFAULT_IDLE_TIMEOUT_SECONDS,
    DEFAULT_RULES,
    DEFAULT_STALL_TIMEOUT_SECONDS,
)


class _StageChoice(StrEnum):
    SEGMENT = "segment"
    ANALYSE = "analyse"
    BOTH = "both"


@option_group
class _TimingOptions:
    idle_timeout: IdleTimeoutOption = DEFAULT_IDLE_TIMEOUT_SECONDS
    delayed_after: DelayedAfterOption = DEFAULT_DELAY_THRESHOLD_SECONDS
    session_timeout: Annotated[
        float,
        create_duration_option(
            "ERC_SESSION_TIMEOUT", "Kafka reassigns a worker's partitions after this long with no heartbeat."
        ),
    ] = 8
    stall_timeout: Annotated[
        float, create_duration_option("ERC_STALL_TIMEOUT", "Exit when a stage spends this long on one batch.")
    ] = DEFAULT_STALL_TIMEOUT_SECONDS
    state_ttl: Annotated[
        float,
        create_duration_option("ERC_STATE_TTL", "How long Redis keeps a conversation after its last record."),
    ] = 86_400
    aof_rewrite_interval: Annotated[
        float,
        create_duration_option(
            "ERC_AOF_REWRITE_INTERVAL",
            "How often Redis rewrites its append-only file, which removes deleted audio from it.",
        ),
    ] = 600


def run_worker(
    *,
    stage: Annotated[
        _StageChoice, Option(envvar="ERC_STAGE", help="The pipeline stages that this worker runs.")
    ] = _StageChoice.BOTH,
    kafka_options: KafkaOptions,
    redis_url: RedisOption = DEFAULT_REDIS_URL,
    engine_options: EngineOptions,
    rules: RulesOption = DEFAULT_RULES,
    timing_options: _TimingOptions,
    probe_options: ProbeOptions,
) -> None:
    """Turn chunks on Kafka into events, keeping state in Redis."""
    require_model_libraries()

    from erc_services.workers import process
    from erc_services.workers.commit import CommitConfig
    from erc_stream.pipeline.analyse.alerts.rule_file import load_rules

    config = process.WorkerConfig(
        stages=("segment", "analyse") if stage is _StageChoice.BOTH else (stage.value,),
        cluster=kafka_options.parse_cluster(),
        redis_url=redis_url,
        topics=kafka_options.build_topic_names(),
        analyse=engine_options.build_config(load_rules(rules)),
        idle_timeout=timing_options.idle_timeout,
        delayed_after=timing_options.delayed_after,
        session_timeout=timing_options.session_timeout,
        commit=CommitConfig(timing_options.state_ttl, timing_options.stall_timeout),
        aof_rewrite_interval=timing_options.aof_rewrite_interval,
        probes=probe_options.build_config(),
    )
    process.run_worker(config)
