"""`erc-stream gateway`."""

from erc_services.cli.options.gateway import GatewayOptions
from erc_services.cli.options.groups import option_group
from erc_services.cli.options.kafka import KafkaOptions
from erc_services.cli.options.server import PortOption, ServerOptions
from erc_services.cli.output.terminal import print_error


@option_group
class _GatewayServerOptions(ServerOptions):
    port: PortOption = 8081  # so that it can run beside the dashboard


def run_gateway(
    kafka_options: KafkaOptions, server_options: _GatewayServerOptions, gateway_options: GatewayOptions
) -> None:
    """Accept calls from a phone system, and publish their chunks to Kafka."""
    import asyncio

    from erc_services.backends.kafka import open_kafka_backend
    from erc_services.backends.kafka_pauses import load_restored_pauses
    from erc_services.gateway.server import open_gateway
    from erc_services.runtime.lifecycle import run_service
    from erc_services.web.server import create_app

    cluster, topics = kafka_options.parse_cluster(), kafka_options.build_topic_names()
    server_config = server_options.build_config(send_token=gateway_options.send_token)
    gateway_config = gateway_options.build_config()
    gateway_config.validate(server_config)

    async def serve_gateway(stop_event: asyncio.Event) -> None:
        restored_pauses = await load_restored_pauses(cluster, topics)
        async with (
            open_kafka_backend(cluster, topics) as backend,
            open_gateway(
                create_app(server_config, backend), backend, gateway_config, restored=restored_pauses
            ) as addresses,
        ):
            print(addresses.describe_listeners(), flush=True)
            await stop_event.wait()

    run_service(serve_gateway, report_error=print_error)
