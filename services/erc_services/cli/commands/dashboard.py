"""`erc-stream dashboard`."""

from typing import Annotated

from typer import Option

from erc_services.cli.options.dashboard import DashboardOptions
from erc_services.cli.options.durations import create_duration_option
from erc_services.cli.options.groups import option_group
from erc_services.cli.options.history import HistoryOption, open_existing_history
from erc_services.cli.options.kafka import DEFAULT_KAFKA_URL, KafkaOptions
from erc_services.cli.options.server import ServerOptions
from erc_services.cli.output.terminal import print_error
from erc_stream.config import DEFAULT_RULES


@option_group
class _OptionalKafkaOptions(KafkaOptions):
    kafka_url: Annotated[
        str,
        Option(
            "--kafka",
            envvar="ERC_KAFKA",
            metavar="URL",
            help=f"The brokers of the live calls. Default: {DEFAULT_KAFKA_URL}, or none with --history.",
        ),
    ] = ""


def run_dashboard(
    kafka_options: _OptionalKafkaOptions,
    server_options: ServerOptions,
    dashboard_options: DashboardOptions,
    history_location: HistoryOption = "",
    since: Annotated[
        float, create_duration_option("ERC_SINCE", "At startup, replay events this far back.", min_seconds=0)
    ] = 3600,
    rules: Annotated[
        str,
        Option(
            envvar="ERC_RULES", metavar="FILE", help="The workers' alert rules, which decide who is upset."
        ),
    ] = DEFAULT_RULES,
) -> None:
    """Show the calls on Kafka, in a history, or both, in a browser."""
    import asyncio
    from contextlib import nullcontext
    from dataclasses import replace

    from erc_services.dashboard.standalone import open_history_dashboard, open_kafka_dashboard
    from erc_services.runtime.lifecycle import run_service
    from erc_stream.pipeline.analyse.alerts.rule_file import load_rules

    server_config = dashboard_options.build_server_config(server_options)
    server_config.require_token("view")
    # "Try it" bypasses the gateway, whose credentials this process does not have.
    config = dashboard_options.build_config(load_rules(rules), default_try_it=False)
    history = open_existing_history(history_location) if history_location else None
    if history and not kafka_options.kafka_url:
        history.prepare()  # with Kafka, live calls are shown even while the database is down
        dashboard = open_history_dashboard(server_config, config, history)
    else:
        kafka_options = replace(kafka_options, kafka_url=kafka_options.kafka_url or DEFAULT_KAFKA_URL)
        cluster, topics = kafka_options.parse_cluster(), kafka_options.build_topic_names()
        dashboard = open_kafka_dashboard(server_config, config, history, cluster, topics, since)

    async def serve_dashboard(stop_event: asyncio.Event) -> None:
        with history or nullcontext():
            async with dashboard as url:
                print(f"The dashboard is at {server_config.public_url or url}", flush=True)
                await stop_event.wait()

    run_service(serve_dashboard, report_error=print_error)
