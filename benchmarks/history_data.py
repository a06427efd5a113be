"""Synthetic calls for the history's benchmarks, made of the service corpus's turns and labels.

Each call joins whole corpus conversations, so its emotions and causes fit its words. The corpus has about
15,000 turns, so texts repeat; one turn of each call ends in a word that is in no other call.
"""

import csv
import random
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import batched, groupby
from pathlib import Path

from msgspec.structs import force_setattr

from erc_services.history.database import History
from erc_services.history.recording.writer import ReceivedEvent, write_events
from erc_stream.pipeline.analyse.valence import get_sentiment
from erc_stream.records.events import Event, Reason
from tests.support.event_builder import EventBuilder

TURNS_PER_CALL = 20
DAY_COUNT = 84
QUEUES = ("billing", "delivery", "returns", "sales", "technical", "accounts", "claims", "complaints")
AGENT_COUNT = 200
_CORPUS_PATH = Path(__file__).parents[1] / "corpora" / "service" / "train.csv"
_CALLS_PER_TRANSACTION = 150

type _CorpusTurn = tuple[str, str, str, list[int]]  # role, text, emotion, cause turns


@cache
def read_corpus() -> list[list[_CorpusTurn]]:
    """Return the turns of each corpus conversation."""
    with _CORPUS_PATH.open(newline="") as file:
        return [
            [(row["role"], row["text"], row["emotion"], _parse_causes(row["causes"])) for row in rows]
            for _, rows in groupby(csv.DictReader(file), lambda row: row["conversation"])
        ]


def generate_call(index: int, started_at: float) -> list[Event]:
    """Return the events of call number `index`, which began at the Unix time `started_at`."""
    generator = random.Random(index)
    tags = {"queue": generator.choice(QUEUES), "agent": f"agent-{generator.randrange(AGENT_COUNT)}"}
    call = EventBuilder(f"call-{index}", tags=tags, epoch=int(started_at * 1000))
    has_alert = False
    while (offset := len(call.turns)) < TURNS_PER_CALL:
        for role, text, emotion, causes in generator.choice(read_corpus())[: TURNS_PER_CALL - offset]:
            suffix = f" ref{index}x" if len(call.turns) == 2 else ""
            if role == "agent":
                call.add_agent_turn(text + suffix)
                continue
            call.add_turn(text + suffix, emotion or "neutral", [offset + cause for cause in causes])
            if emotion == "anger" and not has_alert:
                call.add_alert(cause=offset + causes[0] if causes else None)
                has_alert = True
            elif has_alert and get_sentiment(emotion) == "positive":
                call.add_alert("cleared")
                has_alert = False
    reason = next((turn for turn in call.turns if turn.role == "customer"), None)
    call.add_summary(reason=reason and Reason(reason.turn, reason.speaker, reason.text))
    start_time = datetime.fromtimestamp(started_at, UTC)
    for event in call.events:
        force_setattr(event, "started_at", start_time)
    return call.events


def generate_calls(call_count: int, end_time: float, first_index: int = 0) -> Iterator[list[Event]]:
    """Yield calls `first_index` to `call_count` - 1, spread evenly over `DAY_COUNT` days up to `end_time`."""
    for index in range(first_index, call_count):
        yield generate_call(index, round(end_time - DAY_COUNT * 86_400 * (1 - index / call_count), 3))


def fill_history(history: History, call_count: int, first_index: int = 0) -> None:
    """Write `generate_calls`, ending now, to `history` with the product's writer."""
    now = time.time()
    for calls in batched(generate_calls(call_count, now, first_index), _CALLS_PER_TRANSACTION, strict=False):
        write_events(history, [ReceivedEvent(event, now) for events in calls for event in events])


def _parse_causes(cell: str) -> list[int]:
    return [int(number) for number in cell.replace(";", " ").split()]
