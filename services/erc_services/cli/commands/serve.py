"""`erc-stream serve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from erc_services.cli.engine_loading import require_model_libraries
from erc_services.cli.options.dashboard import DashboardOptions
from erc_services.cli.options.durations import DelayedAfterOption
from erc_services.cli.options.engine import EngineOptions, RulesOption
from erc_services.cli.options.gateway import GatewayOptions
from erc_services.cli.options.history import HistoryOptions
from erc_services.cli.options.server import ServerOptions
from erc_services.cli.options.webhook import OptionalWebhookOptions
from erc_services.cli.output.terminal import print_error
from erc_stream.config import DEFAULT_DELAY_THRESHOLD_SECONDS, DEFAULT_RULES

# This plus the webhook's or the history's shutdown timeout must be under the drain timeout of `run_service`.
_DRAIN_TIMEOUT_SECONDS = 17.0
_MAX_PROCESS_COUNT = 256


def run_serve(
    *,
    server_options: ServerOptions,
    gateway_options: GatewayOptions,
    dashboard_options: DashboardOptions,
    engine_options: EngineOptions,
    rules: RulesOption = DEFAULT_RULES,
    webhook_options: OptionalWebhookOptions,
    history_options: HistoryOptions,
    delayed_after: DelayedAfterOption = DEFAULT_DELAY_THRESHOLD_SECONDS,
    state_directory: Annotated[
        Path | None,
        Option(
            "--state-dir",
            envvar="ERC_STATE_DIR",
            metavar="DIR",
            help="Where pauses, open calls' ids and undelivered alerts persist across a restart. "
            "Default: erc-stream/serve-PORT in the user's state directory.",
        ),
    ] = None,
    model_process_count: Annotated[
        int | None,
        Option(
            "--model-processes",
            envvar="ERC_MODEL_PROCESSES",
            min=0,
            max=_MAX_PROCESS_COUNT,
            help="The processes that each load the models and analyse a share of the calls. "
            "0 uses the server's process. Default: by the cores, the memory and the device.",
        ),
    ] = None,
    segment_process_count: Annotated[
        int | None,
        Option(
            "--segment-processes",
            envvar="ERC_SEGMENT_PROCESSES",
            min=0,
            max=_MAX_PROCESS_COUNT,
            help="The processes that segment the audio, for each model process. "
            "0 uses the server's process. Default: as for --model-processes.",
        ),
    ] = None,
) -> None:
    """Run the gateway, the analysis and the dashboard on this machine, without Kafka."""
    require_model_libraries()

    import asyncio
    from contextlib import nullcontext
    from functools import partial

    from erc_services.backends.embedded import open_embedded_backend
    from erc_services.backends.shards.analyse_worker import create_stage_loader
    from erc_services.backends.shards.layout import choose_layout, detect_resources
    from erc_services.backends.shards.shard import ShardConfig
    from erc_services.dashboard import add_dashboard
    from erc_services.gateway.server import open_gateway
    from erc_services.runtime.lifecycle import run_service
    from erc_services.runtime.state_directory import open_state_directory
    from erc_services.web.server import create_app
    from erc_services.webhook import forward_alerts, log_undelivered_alerts
    from erc_stream.inference.devices import may_use_gpu
    from erc_stream.pipeline.analyse.alerts.rule_file import load_rules

    server_config = dashboard_options.build_server_config(
        server_options, send_token=gateway_options.send_token
    )
    gateway_config = gateway_options.build_config()
    gateway_config.validate(server_config)
    server_config.require_token("view")
    rule_set = load_rules(rules)
    analyse_config = engine_options.build_config(rule_set)
    endpoint = webhook_options.parse_endpoint() if webhook_options.webhook_url else None
    history = history_options.open_history()
    resources = detect_resources(has_gpu=may_use_gpu(analyse_config.device))
    shard_config = ShardConfig(
        layout=choose_layout(resources, model_process_count, segment_process_count),
        delayed_after=delayed_after,
        idle_timeout=gateway_options.idle_timeout,
    )

    async def serve_calls(stop_event: asyncio.Event) -> None:
        recorder = None
        if history:
            from erc_services.history.recording.embedded import EmbeddedRecorder

            recorder = EmbeddedRecorder(history)
            await recorder.check_history()
        with open_state_directory(state_directory, server_config.port) as store, history or nullcontext():
            async with (
                open_embedded_backend(
                    partial(create_stage_loader, analyse_config),
                    shard_config,
                    store=store,
                    drain_timeout_seconds=_DRAIN_TIMEOUT_SECONDS,
                ) as backend,
                asyncio.TaskGroup() as tasks,
            ):
                if recorder:
                    tasks.create_task(recorder.record_events(backend.subscribe_events()))
                webhook_events = backend.subscribe_events() if endpoint else None
                if not endpoint:
                    log_undelivered_alerts(store)
                app = create_app(server_config, backend)
                add_dashboard(app, backend, dashboard_options.build_config(rule_set), history=history)
                async with open_gateway(
                    app, backend, gateway_config, restored=backend.restored_pauses
                ) as addresses:
                    dashboard_url = server_config.public_url or addresses.url
                    if endpoint and webhook_events:
                        linked_endpoint = endpoint.with_default_dashboard_url(str(dashboard_url))
                        tasks.create_task(forward_alerts(webhook_events, linked_endpoint, store))
                    print(
                        f"{addresses.describe_listeners()}\nThe dashboard is at {dashboard_url}", flush=True
                    )
                    await stop_event.wait()

    run_service(serve_calls, report_error=print_error)
