"""`erc-stream send`."""

from typing import Annotated

from typer import Option

from erc_services.cli.options.input_files import FilesArgument, InputOptions
from erc_services.cli.options.kafka import KafkaOptions
from erc_services.cli.output.input_reporter import InputReporter
from erc_services.cli.output.terminal import print_line


def run_send(
    files: FilesArgument = None,
    *,
    kafka_options: KafkaOptions,
    input_options: InputOptions,
    realtime: Annotated[
        bool,
        Option(
            "--realtime", envvar="ERC_REALTIME", help="Send in real time, all conversations concurrently."
        ),
    ] = False,
    copy_count: Annotated[
        int, Option("--copies", envvar="ERC_COPIES", min=1, help="Send each conversation this many times.")
    ] = 1,
) -> None:
    """Replay recorded conversations into Kafka, and print the new id of each."""
    import asyncio

    from erc_services.kafka.replay import schedule_chunks, send_chunks

    cluster, topics = kafka_options.parse_cluster(), kafka_options.build_topic_names()
    reporter = InputReporter()
    file_set = input_options.create_file_set(files, reporter)
    chunks = schedule_chunks(file_set.split_by_file(), copy_count, realtime=realtime)
    asyncio.run(send_chunks(cluster, topics.chunks, chunks, print_line))
    reporter.exit_on_errors()
