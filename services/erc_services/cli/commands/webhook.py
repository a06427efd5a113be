"""`erc-stream webhook`."""

import time
from typing import Annotated

from typer import Option

from erc_services.cli.options.durations import create_duration_option
from erc_services.cli.options.kafka import KafkaOptions
from erc_services.cli.options.server import ProbeOptions
from erc_services.cli.options.webhook import WebhookOptions
from erc_services.cli.output.terminal import print_error


def run_webhook(
    *,
    webhook_options: WebhookOptions,
    kafka_options: KafkaOptions,
    group: Annotated[
        str,
        Option(envvar="ERC_WEBHOOK_GROUP", help="The consumer group's suffix. Use one for each endpoint."),
    ] = "webhook",
    since: Annotated[
        float,
        create_duration_option(
            "ERC_SINCE", "If the group has no committed offsets, start this far back.", min_seconds=0
        ),
    ] = 600,
    probe_options: ProbeOptions,
) -> None:
    """Post the alerts on Kafka to a URL, Slack or Microsoft Teams, with retries."""
    import asyncio

    from erc_services.runtime.lifecycle import run_service
    from erc_services.web.probe_server import serve_probes
    from erc_services.webhook.dispatcher import DEFAULT_WEBHOOK_LIMITS
    from erc_services.webhook.kafka_forwarder import KafkaAlertForwarder

    endpoint = webhook_options.parse_endpoint()
    cluster, topics = kafka_options.parse_cluster(), kafka_options.build_topic_names()
    forwarder = KafkaAlertForwarder(cluster, topics, f"{kafka_options.prefix}.{group}", time.time() - since)

    async def forward_alerts(stop_event: asyncio.Event) -> None:
        async with serve_probes(probe_options.build_config(), lambda: forwarder.ready):
            await forwarder.run(endpoint, DEFAULT_WEBHOOK_LIMITS, stop_event)

    run_service(forward_alerts, report_error=print_error)
