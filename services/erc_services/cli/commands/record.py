"""`erc-stream record`."""

from typing import Annotated

from typer import Option

from erc_services.cli.options.durations import create_duration_option
from erc_services.cli.options.history import HistoryOptions
from erc_services.cli.options.kafka import KafkaOptions
from erc_services.cli.options.server import ProbeOptions
from erc_services.cli.output.terminal import print_error


def run_record(
    *,
    history_options: HistoryOptions,
    kafka_options: KafkaOptions,
    group: Annotated[
        str, Option(envvar="ERC_HISTORY_GROUP", help="The consumer group's suffix. Use one for each history.")
    ] = "history",
    session_timeout: Annotated[
        float,
        create_duration_option(
            "ERC_SESSION_TIMEOUT", "Reassign a silent member's partitions after this long."
        ),
    ] = 6,
    probe_options: ProbeOptions,
) -> None:
    """Write the events on Kafka to the history."""
    import asyncio

    from erc_services.history.recording.kafka import KafkaRecorder
    from erc_services.runtime.lifecycle import run_service
    from erc_services.web.probe_server import serve_probes

    cluster, topics = kafka_options.parse_cluster(), kafka_options.build_topic_names()
    history = history_options.require_history()
    recorder = KafkaRecorder(history, cluster, topics.events, f"{kafka_options.prefix}.{group}")

    async def record_events(stop_event: asyncio.Event) -> None:
        with history:
            async with serve_probes(probe_options.build_config(), lambda: recorder.ready):
                await recorder.run(stop_event, session_timeout)

    run_service(record_events, report_error=print_error)
