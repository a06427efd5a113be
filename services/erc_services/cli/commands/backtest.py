"""`erc-stream backtest`."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from erc_services.cli.file_analysis import FileAnalysis
from erc_services.cli.options.engine import EngineOptions
from erc_services.cli.options.input_files import InputOptions
from erc_services.cli.options.output import JsonOption
from erc_stream.records.events import AlertEvent, Event

if TYPE_CHECKING:
    from rich.table import Table


def run_backtest(
    rules: Annotated[str, Argument(metavar="RULES", help='A TOML file of alert rules, or "default".')],
    files: Annotated[
        list[str] | None,
        Argument(
            metavar="FILE...", help="What `analyze` reads, or events saved with --json, which need no model."
        ),
    ] = None,
    *,
    as_json: JsonOption = False,
    input_options: InputOptions,
    engine_options: EngineOptions,
) -> None:
    """Show the alerts that a rule file would have raised on past calls."""
    from erc_services.cli.output.event_view import create_event_view
    from erc_stream.pipeline.analyse.alerts.rule_file import load_rules
    from erc_stream.pipeline.analyse.replay import replay_events

    view, rule_set, statistics = create_event_view(as_json), load_rules(rules), _AlertStatistics()
    analysis = FileAnalysis(files, input_options, engine_options.build_config(rule_set))
    replayed_events = replay_events(analysis.file_set.read_saved_events(), rule_set)
    for event in chain(replayed_events, analysis.analyze_files()):
        statistics.add_event(event)
        if isinstance(event, AlertEvent):
            view.show_event(event)
    view.console.print("", statistics.build_table(rule_set.rules))
    analysis.reporter.exit_on_errors()


class _AlertStatistics:
    """Counts, for each rule, the conversations with an alert and the alerts raised and cleared."""

    def __init__(self) -> None:
        self._conversation_count = 0
        self._alerted_rules: dict[tuple[str, int], set[str]] = {}  # by conversation and epoch
        self._alerted_conversation_counts: Counter[str] = Counter()  # by rule
        self._alert_counts: Counter[tuple[str, str]] = Counter()  # by rule and state

    def add_event(self, event: Event) -> None:
        key = event.conversation, event.epoch
        if event.seq == 1:
            self._conversation_count += 1
            self._alerted_rules.pop(key, None)
        if isinstance(event, AlertEvent):
            alerted_rules = self._alerted_rules.setdefault(key, set())
            self._alert_counts[event.rule, event.state] += 1
            self._alerted_conversation_counts[event.rule] += event.rule not in alerted_rules
            alerted_rules.add(event.rule)

    def build_table(self, rule_names: Iterable[str]) -> Table:
        from rich.table import Column, Table

        headings = "conversations alerted", "raised", "cleared"
        table = Table("rule", *(Column(name, justify="right") for name in headings), box=None, pad_edge=False)
        for rule in rule_names:
            alerted_count, total_count = self._alerted_conversation_counts[rule], self._conversation_count
            table.add_row(
                rule,
                f"{alerted_count:,} of {total_count:,} ({alerted_count / max(total_count, 1):.1%})",
                *(f"{self._alert_counts[rule, state]:,}" for state in ("raised", "cleared")),
            )
        return table
