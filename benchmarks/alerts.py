"""Detection and false-alarm rates of alert rules, on conversations that people wrote.

    python -m benchmarks.alerts --data DIRECTORY [--split dev|test] [--only SET]...
    python -m benchmarks.alerts --data DIRECTORY --split dev --events CACHE default mine.toml

DIRECTORY is that of `benchmarks.support`, with harper-valley/segments.tsv. The conversations go through the
engine as text. With --events they do so once: later runs read the directory and load no model, so delete it
when the model changes. Only emotion and trend rules are counted.

Thresholds may be fitted to the dev split of the first two sets. MAIA and EmoWOZ are for scoring only.
"""

import argparse
import csv
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from benchmarks.support import (
    TURN_INTERVAL_SECONDS,
    create_chunks,
    create_turn,
    read_emowoz,
    read_labeled_calls,
    read_maia,
)
from erc_stream.config import DEFAULT_MODEL
from erc_stream.errors import ErcError
from erc_stream.pipeline.analyse.alerts.rule_file import RuleSet, load_rules
from erc_stream.pipeline.analyse.replay import replay_events
from erc_stream.records.events import AlertEvent, Event, Outcome, SummaryEvent, TurnEvent
from erc_stream.training.data.conversations import Conversation, LabeledTurn, Split

if TYPE_CHECKING:
    from erc_stream.engine import Engine

RECOVERY_TURN_COUNT = 3


@dataclass
class CallResult:
    """A conversation's labels and alerts. `indexes` maps a turn number to its index in `turns`."""

    turns: Conversation
    indexes: dict[int, int] = field(default_factory=dict)
    alerts: list[AlertEvent] = field(default_factory=list)
    outcome: Outcome | None = None

    @property
    def upset_indexes(self) -> list[int]:
        return [index for index, turn in enumerate(self.turns) if (turn.upset_fraction or 0) > 0.5]

    @property
    def has_recovered(self) -> bool:
        """Whether the customer's last `RECOVERY_TURN_COUNT` turns follow every upset one."""
        later_turns = self.turns[self.upset_indexes[-1] + 1 :]
        return sum(turn.emotion is not None for turn in later_turns) >= RECOVERY_TURN_COUNT

    def has_labeled_cause(self) -> bool:
        """Whether the first alert quotes a labelled cause of a turn up to its own."""
        alert = self.alerts[0]
        turns = enumerate(self.turns[: self.indexes[alert.turn] + 1])
        causes = {index - distance for index, turn in turns for distance in turn.causes or ()}
        return self.indexes.get(alert.cause_turn or 0) in causes


def read_harper_valley(data_directory: Path, split: Split) -> list[Conversation]:
    """The even calls are "dev", and the odd ones "test". All are calm."""
    calls: dict[str, list[LabeledTurn]] = defaultdict(list)
    with (data_directory / "harper-valley/segments.tsv").open(encoding="utf-8") as table:
        for row in sorted(
            csv.DictReader(table, delimiter="\t"), key=lambda r: (r["call"], float(r["start"]))
        ):
            if text := " ".join(re.sub(r"\[\w+\]|<unk>", "", row["text"]).split()):
                calls[row["call"]].append(create_turn(text, None if row["role"] == "agent" else False))
    return [tuple(turns) for turns in calls.values()][split == "test" :: 2]


CONVERSATION_READERS: dict[str, Callable[[Path, Split], list[Conversation]]] = {
    "labeled": read_labeled_calls,
    "harper-valley": read_harper_valley,
    "emowoz": read_emowoz,
    "maia": partial(read_maia, in_english=True),
    "maia-original": partial(read_maia, in_english=False),
}


@cache
def load_engine(model: str) -> Engine:
    from erc_stream.engine import Engine

    return Engine(model)


def load_events(conversations: Sequence[Conversation], model: str, cache_path: Path | None) -> list[Event]:
    if cache_path and cache_path.exists():
        return msgspec.json.Decoder(Event).decode_lines(cache_path.read_bytes())
    events = list(load_engine(model).process(create_chunks(conversations)))
    if cache_path:
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        cache_path.write_bytes(msgspec.json.Encoder().encode_lines(events))
    return events


def replay_calls(
    conversations: Sequence[Conversation], events: Iterable[Event], rules: RuleSet
) -> list[CallResult]:
    calls = [CallResult(turns) for turns in conversations]
    for event in replay_events(events, rules):
        call = calls[int(event.conversation)]
        if isinstance(event, TurnEvent):
            call.indexes[event.turn] = round(event.start / TURN_INTERVAL_SECONDS)
        elif isinstance(event, AlertEvent) and event.when in ("emotion", "trend"):
            call.alerts.append(event)
        elif isinstance(event, SummaryEvent):
            call.outcome = event.outcome
    return calls


def compute_metrics(calls: Sequence[CallResult]) -> dict[str, list[bool]]:
    """Return each metric's outcome for every call that it covers."""
    calm = [call for call in calls if not call.upset_indexes]
    upset = [call for call in calls if len(call.upset_indexes) >= 2]
    alerted = [call for call in upset if call.alerts]
    return {
        "No upset turn: alerted": [bool(call.alerts) for call in calm],
        "No upset turn: outcome is upset": [call.outcome == "upset" for call in calm],
        "Two or more upset turns: alerted": [bool(call.alerts) for call in upset],
        "  of those, by the third upset turn": [
            call.indexes[call.alerts[0].turn] <= call.upset_indexes[:3][-1] for call in alerted
        ],
        "  of those, more than once": [len(call.alerts) > 2 for call in alerted],
        "  of those, with a labelled cause": [
            call.has_labeled_cause() for call in alerted if any(turn.causes for turn in call.turns)
        ],
        "  of those that recover, cleared": [
            call.alerts[-1].state == "cleared" for call in alerted if call.has_recovered
        ],
        "  of the others, still open": [
            call.alerts[-1].state == "raised" for call in alerted if not call.has_recovered
        ],
        "Outcome is upset: alerted": [bool(call.alerts) for call in calls if call.outcome == "upset"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rules", nargs="*", default=["default"], help="rule files to compare")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument("--only", choices=CONVERSATION_READERS, action="append")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--events", type=Path, help="the directory in which each set's events are kept")
    arguments = parser.parse_args()
    rule_sets = [load_rules(path) for path in arguments.rules]
    for name in arguments.only or CONVERSATION_READERS:
        conversations = CONVERSATION_READERS[name](arguments.data, arguments.split)
        cache_path = arguments.events and arguments.events / f"{name}-{arguments.split}.jsonl"
        events = load_events(conversations, arguments.model, cache_path)
        if sum(isinstance(event, SummaryEvent) for event in events) != len(conversations):
            sys.exit(
                f"{cache_path} does not hold the {len(conversations)} conversations of {name}: delete it"
            )
        columns = [compute_metrics(replay_calls(conversations, events, rules)) for rules in rule_sets]
        print(f"{name:40}" + "".join(f"{Path(rules.source).stem[:16]:>18}" for rules in rule_sets))
        for metric in columns[0]:
            counts = [(sum(column[metric]), len(column[metric])) for column in columns]
            if any(total for _, total in counts):
                cells = (f"{f'{count}/{total}':>10}{count / max(total, 1):>8.1%}" for count, total in counts)
                print(f"  {metric:38}{''.join(cells)}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except ErcError as error:
        sys.exit(str(error))
