"""`erc-stream demo`."""

from typing import Annotated

from typer import Option

from erc_services.cli.engine_loading import load_engine, require_model_libraries
from erc_services.cli.options.engine import EngineOptions, RulesOption
from erc_services.cli.options.output import JsonOption
from erc_stream.config import DEFAULT_RULES


def run_demo(
    *,
    speed: Annotated[
        float, Option(envvar="ERC_SPEED", min=1, help="The playback speed, as a multiple of real time.")
    ] = 4.0,
    as_json: JsonOption = False,
    rules: RulesOption = DEFAULT_RULES,
    engine_options: EngineOptions,
) -> None:
    """Stream two synthetic calls through the engine."""
    from importlib.resources import files

    from erc_services.cli.output.event_view import create_event_view
    from erc_stream.pipeline.analyse.alerts.rule_file import load_rules
    from erc_stream.sources.files import open_source
    from erc_stream.sources.pacing import pace_chunks

    require_model_libraries()
    view, config = create_event_view(as_json), engine_options.build_config(load_rules(rules))
    view.console.print(
        f"Two synthetic calls, voiced by a speech synthesiser, heard live at {speed:g}x speed.", style="dim"
    )
    with view.console.status("Loading models (the first run downloads them)"):
        engine = load_engine(config)
        engine.warm_up()
    for name in ("calm", "goes-wrong"):
        call = open_source(str(files("erc_stream") / "demo_calls" / f"{name}.opus"), ["customer", "agent"])
        for event in engine.stream(pace_chunks(call, speed)):
            view.show_event(event)
