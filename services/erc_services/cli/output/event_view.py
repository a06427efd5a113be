"""Printing of events to standard output, as JSON Lines or as human-readable text."""

import sys
from typing import Protocol

import msgspec
from rich.console import Console
from rich.text import Text

from erc_services.cli.output.summary_view import format_summary
from erc_services.cli.output.terminal import format_quote, format_timestamp
from erc_services.conversations.text import format_speaker, strip_control_characters
from erc_stream.pipeline.analyse.roles import has_emotion_events
from erc_stream.records.events import (
    AlertEvent,
    CauseEvent,
    EmotionEvent,
    Event,
    StatusEvent,
    SummaryEvent,
    TurnEvent,
)
from erc_stream.records.status import GapTracker

_EMOTION_STYLES = {"negative": "bold red", "neutral": "bold yellow", "positive": "bold green"}
_ALERT_STYLES = {"info": "bold blue", "warning": "bold yellow", "critical": "bold red"}
_MARGIN_WIDTH = 11
_MIN_TEXT_WIDTH = 20


class EventView(Protocol):
    """Prints events.

    Attributes:
        console: For other output, such as a progress bar. With `--json` it writes to standard error.
    """

    console: Console

    def show_event(self, event: Event) -> None: ...


def create_event_view(as_json: bool) -> EventView:
    """Return the view for standard output: JSON Lines if `as_json`, otherwise human-readable text."""
    return _JsonView() if as_json else ReadableView(Console(highlight=False))


class _JsonView:
    def __init__(self) -> None:
        self.console = Console(stderr=True, highlight=False)
        self._output = sys.stdout.buffer  # saved here because a progress bar replaces sys.stdout

    def show_event(self, event: Event) -> None:
        self._output.write(msgspec.json.encode(event) + b"\n")
        self._output.flush()


class ReadableView:
    """Prints each turn on a line, followed by its emotion and its cause turns."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self._conversation: str | None = None
        self._speaker_names: dict[str, dict[str, str]] = {}  # by open conversation, then speaker
        self._gap_trackers: dict[str, GapTracker] = {}  # by open conversation that has had a status

    def show_event(self, event: Event) -> None:
        if event.conversation != self._conversation:
            self._conversation = event.conversation
            self.console.rule(
                Text(strip_control_characters(event.conversation), "bold"), align="left", style="dim"
            )
        match event:
            case TurnEvent():
                self._print_turn(event)
            case EmotionEvent():
                style = "dim" if event.emotion == "neutral" else _EMOTION_STYLES[event.sentiment]
                self._print_line(
                    Text(f"{strip_control_characters(event.emotion)} {event.confidence:.0%}", style)
                )
            case CauseEvent():
                self._print_cause(event)
            case AlertEvent():
                self._print_alert(event)
            case StatusEvent():
                if event.code != "erased":  # it follows the summary
                    self._gap_trackers.setdefault(event.conversation, GapTracker()).apply_status(event)
                prefix = f"{event.speaker}: " if event.speaker else ""
                self._print_line(
                    Text(strip_control_characters(f"! {event.code}: {prefix}{event.message}"), "magenta")
                )
            case SummaryEvent():
                self._speaker_names.pop(event.conversation, None)
                loss = self._gap_trackers.pop(event.conversation, GapTracker()).first_loss
                self.console.print()
                for label, text in format_summary(event, loss.message if loss else None):
                    self._print_line(Text(strip_control_characters(text)), Text(label, "bold"))
                self.console.print()

    def _print_turn(self, event: TurnEvent) -> None:
        speaker_name = format_speaker(event.speaker, event.role)
        self._speaker_names.setdefault(event.conversation, {})[event.speaker] = speaker_name
        style = "bold cyan" if has_emotion_events(event.role) else "bold blue"
        margin = Text(f"{event.turn:>3} {format_timestamp(event.start) if event.end else '':>6}", "dim")
        warning = f" [doubtful words, {event.asr_confidence:.0%} confidence]" if event.is_doubtful else ""
        self._print_line(
            Text.assemble(
                (f"{strip_control_characters(speaker_name)}: ", style),
                strip_control_characters(event.text),
                (warning, "magenta"),
            ),
            margin,
        )

    def _print_cause(self, event: CauseEvent) -> None:
        if event.cause_turn == event.turn:
            source = Text("this turn itself")
        else:
            source = Text.assemble(
                f"turn {event.cause_turn}, ", (format_quote(event.cause_quote or event.cause_text), "italic")
            )
        self._print_line(Text.assemble((f"└ cause {event.confidence:.0%}: ", "dim"), source))

    def _print_alert(self, event: AlertEvent) -> None:
        is_raised = event.state == "raised"
        style = _ALERT_STYLES[event.severity] if is_raised else "bold green"
        name = f"{event.rule} ({event.severity})" if is_raised else event.rule
        position = (
            f"{format_timestamp(event.time)}, turn {event.turn}" if event.time else f"turn {event.turn}"
        )
        line = Text.assemble(
            (f"{strip_control_characters(name)}: ", style),
            strip_control_characters(event.message),
            (f" [{position}]", "dim"),
        )
        self._print_line(
            line, Text.assemble(("ALERT", f"{style} reverse") if is_raised else ("cleared", style))
        )
        if event.cause_text is not None:
            speaker = event.cause_speaker or ""
            speaker_name = self._speaker_names.get(event.conversation, {}).get(speaker, speaker)
            source = f"└ set off by {strip_control_characters(speaker_name)}, turn {event.cause_turn}: "
            self._print_line(
                Text.assemble(
                    (source, "dim"), (format_quote(event.cause_quote or event.cause_text), "italic")
                )
            )

    def _print_line(self, text: Text, margin: Text | None = None) -> None:
        """Print `text` after `margin`, with a hanging indent. Lines are not wrapped in a pipe, for grep."""
        margin = margin or Text()
        margin.pad_right(max(_MARGIN_WIDTH - len(margin), 1))
        width = max(self.console.width - len(margin), _MIN_TEXT_WIDTH)
        lines = text.wrap(self.console, width) if self.console.is_terminal else [text]
        self.console.print(Text.assemble(margin, Text("\n" + " " * len(margin)).join(lines)), soft_wrap=True)
