"""`erc-stream tail`."""

import sys
import time
from typing import Annotated

from typer import Option

from erc_services.cli.options.durations import create_duration_option
from erc_services.cli.options.kafka import KafkaOptions
from erc_services.cli.options.output import JsonOption
from erc_services.cli.output.terminal import print_error
from erc_stream.errors import InputError


def run_tail(
    kafka_options: KafkaOptions,
    as_json: JsonOption = False,
    keep_duplicates: Annotated[
        bool, Option("--raw", envvar="ERC_RAW", help="Do not deduplicate events.")
    ] = False,
    since: Annotated[float, create_duration_option("ERC_SINCE", "Start this far back.", min_seconds=0)] = 600,
    conversation_prefix: Annotated[
        str,
        Option("--conversation", envvar="ERC_CONVERSATION", help="Only conversations with this id prefix."),
    ] = "",
    until_idle: Annotated[
        float | None, create_duration_option("ERC_UNTIL_IDLE", "Exit after this long without an event.")
    ] = None,
) -> None:
    """Print the events on Kafka as they arrive."""
    import asyncio
    from contextlib import aclosing

    from erc_services.cli.output.event_view import create_event_view
    from erc_services.kafka.serialization import decode_envelope, decode_event
    from erc_services.kafka.subscription import EventDeduplicator, tail_topic

    cluster, topics = kafka_options.parse_cluster(), kafka_options.build_topic_names()
    payloads = tail_topic(cluster, topics.events, time.time() - since, until_idle)
    view, deduplicator = create_event_view(as_json), EventDeduplicator()

    def print_event(payload: bytes) -> None:
        envelope = decode_envelope(payload)
        if not envelope.conversation.startswith(conversation_prefix):
            return
        if not keep_duplicates and deduplicator.check_and_record_id(envelope.id):
            return
        if as_json:  # not re-encoded, so that fields added by a later release are kept
            sys.stdout.buffer.write(payload + b"\n")
            sys.stdout.buffer.flush()
        else:
            view.show_event(decode_event(payload))

    async def print_events() -> None:
        async with aclosing(payloads):
            async for payload in payloads:
                try:
                    print_event(payload)
                except InputError as error:
                    print_error(error)

    asyncio.run(print_events())
