"""`erc-stream mic`."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Option

from erc_services.cli.engine_loading import load_engine, require_model_libraries
from erc_services.cli.options.engine import EngineOptions, RulesOption
from erc_services.cli.options.groups import option_group
from erc_services.cli.options.output import JsonOption
from erc_services.cli.output.terminal import print_error, print_line
from erc_stream.config import DEFAULT_RULES
from erc_stream.errors import InputError

_METER_WIDTH = 20
_METER_FLOOR_DB = -60.0


@option_group
class _CaptureOptions:
    input_device: Annotated[
        str,
        Option(
            "--input",
            envvar="ERC_INPUT",
            metavar="NUMBER|NAME",
            help="The audio input device. Default: the system's.",
        ),
    ] = ""
    list_inputs: Annotated[bool, Option("--list-inputs", help="List the input devices, and exit.")] = False
    camera: Annotated[
        bool, Option("--camera", envvar="ERC_CAMERA", help="Also classify the speaker's facial expression.")
    ] = False
    camera_input: Annotated[
        str, Option(envvar="ERC_CAMERA_INPUT", metavar="NUMBER|PATH", help="The device that --camera opens.")
    ] = "0"
    role: Annotated[
        str,
        Option(
            "--role",
            "--roles",
            envvar="ERC_ROLE",
            help="customer, agent, participant or unknown; or two, as in customer,agent, for two speakers.",
        ),
    ] = "participant"
    speakers: Annotated[
        int | None,
        Option(
            envvar="ERC_SPEAKERS",
            min=1,
            max=2,
            help="How many people share the microphone. Default: one for each role.",
        ),
    ] = None


def run_mic(
    *,
    capture_options: _CaptureOptions,
    as_json: JsonOption = False,
    rules: RulesOption = DEFAULT_RULES,
    engine_options: EngineOptions,
) -> None:
    """Analyse the microphone's audio, live. Ctrl-C ends with the summary."""
    if capture_options.list_inputs:
        _print_input_devices()
        return
    require_model_libraries()

    from rich.live import Live
    from rich.text import Text

    from erc_services.cli.output.event_view import create_event_view
    from erc_stream.pipeline.analyse.alerts.rule_file import load_rules
    from erc_stream.sources.devices.microphone import Microphone
    from erc_stream.sources.roles import parse_roles

    roles = parse_roles(capture_options.role)
    speaker_count = capture_options.speakers or min(len(roles), 2)
    if not 1 <= len(roles) <= speaker_count:
        raise InputError("a microphone has one speaker or two: give --role one role, or one for each speaker")
    shared_roles = (roles[0], roles[-1]) if speaker_count == 2 else None
    view, config = create_event_view(as_json), engine_options.build_config(load_rules(rules))
    input_device = _parse_device(capture_options.input_device) if capture_options.input_device else None
    camera_device = _parse_device(capture_options.camera_input) if capture_options.camera else None
    is_loaded = False

    def render_status() -> Text:
        if not is_loaded:
            return Text("Loading models; what you say is kept", "dim")
        return Text(format_level_meter(microphone.get_level_db()), "dim")

    with (
        Microphone(input_device, roles[0], camera=camera_device, shared_roles=shared_roles) as microphone,
        _handle_first_interrupt(microphone.stop),
    ):
        camera_notice = f' and watching camera "{camera_device}"' if capture_options.camera else ""
        print_error(f'listening to "{microphone.name}"{camera_notice}; Ctrl-C ends with the summary')
        live = Live(console=view.console, get_renderable=render_status, transient=True, refresh_per_second=10)
        # The level meter would overwrite JSON on the same terminal.
        if view.console.is_terminal and not (as_json and sys.stdout.isatty()):
            live.start()
        try:
            engine = load_engine(config)
            engine.warm_up()
            is_loaded = True
            for event in engine.stream(microphone):
                view.show_event(event)
        finally:
            live.stop()


def format_level_meter(level_db: float) -> str:
    """Return a bar that shows `level_db`, in dBFS."""
    filled_width = round(_METER_WIDTH * max(1 - level_db / _METER_FLOOR_DB, 0))
    return f"level {'█' * filled_width:·<{_METER_WIDTH}} {level_db:4.0f} dB"


def _parse_device(text: str) -> int | str:
    """Return a device's index if `text` is a number, and otherwise its name or path."""
    return int(text) if text.isdecimal() else text


def _print_input_devices() -> None:
    from erc_stream.sources.devices.capture import list_input_devices

    devices = list_input_devices()
    if not devices:
        raise InputError("no microphone was found: connect one")
    for device in devices:
        print_line(f"{device.number:>3}  {device.name}{'  (default)' if device.is_default else ''}")


@contextmanager
def _handle_first_interrupt(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` on the first SIGINT or SIGTERM. Later signals go to the previous handlers."""

    def restore_handlers() -> None:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)

    def handle_signal(*_: object) -> None:
        restore_handlers()
        callback()

    previous_handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    for signal_number in previous_handlers:
        signal.signal(signal_number, handle_signal)
    try:
        yield
    finally:
        restore_handlers()
