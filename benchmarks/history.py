"""The history at 100,000 calls and 2 million turns, on SQLite and on PostgreSQL.

python -m benchmarks.history generate DIRECTORY   # once; about 5 GB
python -m benchmarks.history measure DIRECTORY    # searches, opening a call, and writing
python -m benchmarks.history forget DIRECTORY     # erases one call of each database
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import batched, zip_longest
from pathlib import Path

import psutil
from sqlalchemy import func, select

from benchmarks.history_data import QUEUES, fill_history, generate_calls, read_corpus
from deploy.local.servers import PostgresqlServer, find_free_port
from erc_services.history.call_summary import build_view
from erc_services.history.calls import load_call
from erc_services.history.database import History
from erc_services.history.erasure import delete_call_rows, forget_conversations
from erc_services.history.filters import ALL_CALLS, CallFilter
from erc_services.history.recording.writer import ReceivedEvent, write_events
from erc_services.history.schema import calls
from erc_services.history.search import search_calls

DATABASE_NAMES = ("sqlite", "postgresql")
_RETENTION_SECONDS = 3_650 * 86_400.0  # so that the generated calls do not expire between runs
_QUERY_COUNT = 40  # for each kind
_CONCURRENT_CALL_COUNT = 500


@contextmanager
def open_history(directory: Path, database_name: str) -> Iterator[History]:
    """Open the generated history in `directory`. For PostgreSQL, its server runs during the block."""
    server = (
        PostgresqlServer(directory / "postgresql", find_free_port()) if database_name != "sqlite" else None
    )
    try:
        if server:
            server.start()
        location = server.url if server else directory / "history.db"
        with History(location, create=True, retention_seconds=_RETENTION_SECONDS) as history:
            yield history
    finally:
        if server:
            server.stop()


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and of its descendants, which are the PostgreSQL server."""
    seconds = time.process_time()
    for child in psutil.Process().children(recursive=True):
        with suppress(OSError):  # `cpu_times` has a resolution of 10 ms
            seconds += int(Path(f"/proc/{child.pid}/schedstat").read_text().split()[0]) / 1e9
    return seconds


def time_operation(operation: Callable[[], object]) -> tuple[float, float]:
    """Return the wall time and the CPU time of `operation`, in seconds."""
    cpu_start = get_cpu_seconds() - time.process_time()
    wall_start, own_start = time.perf_counter(), time.process_time()
    operation()
    wall_seconds, own_seconds = time.perf_counter() - wall_start, time.process_time() - own_start
    return wall_seconds, own_seconds + get_cpu_seconds() - time.process_time() - cpu_start


def print_timings(name: str, timings: Sequence[tuple[float, float]]) -> None:
    def format_times(seconds: Sequence[float]) -> str:
        p95 = statistics.quantiles(seconds, n=20, method="inclusive")[-1]
        values = {"median": statistics.median(seconds), "p95": p95, "max": max(seconds)}
        return ", ".join(f"{label} {value * 1e3:6.1f}" for label, value in values.items())

    wall_seconds, cpu_seconds = zip(*timings, strict=True)
    print(
        f"  {name:<26} wall ms: {format_times(wall_seconds)} | CPU ms: {format_times(cpu_seconds)}",
        flush=True,
    )


def build_searches(latest_start: float) -> dict[str, list[tuple[str, CallFilter]]]:
    """Words are drawn by their frequency in the turns, so most are common ones, the costliest."""
    generator = random.Random(0)
    sentences = [text.split() for turns in read_corpus() for _, text, _, _ in turns if text.count(" ") >= 4]

    def draw_words(count: int) -> str:
        return " ".join(generator.sample(generator.choice(sentences), count))

    def draw_phrase() -> str:
        words = generator.choice(sentences)
        start = generator.randrange(len(words) - 2)
        return '"' + " ".join(words[start : start + generator.choice([2, 3])]) + '"'

    def draw_filter() -> CallFilter:
        week = replace(ALL_CALLS, since=latest_start - 7 * 86_400)
        queue = f"queue: {generator.choice(QUEUES)}"
        return generator.choice(
            [
                week,
                replace(week, tags=(queue,), outcome="upset"),
                replace(ALL_CALLS, allowed_tags=frozenset({queue})),
                replace(ALL_CALLS, tags=(f"agent: agent-{generator.randrange(100)}",)),
                replace(ALL_CALLS, emotion=generator.choice(["anger", "fear", "joy"])),
                replace(ALL_CALLS, outcome=generator.choice(["calm", "recovered"])),
            ]
        )

    kinds: dict[str, Callable[[], tuple[str, CallFilter]]] = {
        "a word in one call": lambda: (f"ref{generator.randrange(1_000)}x", ALL_CALLS),
        "one word": lambda: (draw_words(1), ALL_CALLS),
        "two words": lambda: (draw_words(2), ALL_CALLS),
        "a phrase": lambda: (draw_phrase(), ALL_CALLS),
        "one word and a filter": lambda: (draw_words(1), draw_filter()),
        "a filter only": lambda: ("", draw_filter()),
    }
    return {name: [draw() for _ in range(_QUERY_COUNT)] for name, draw in kinds.items()}


def measure_queries(history: History) -> None:
    with history.read() as connection:
        latest_start = connection.scalar(select(func.max(calls.c.started_at)))
        keys = connection.scalars(select(calls.c.key).where(calls.c.id % 997 == 1)).all()
    all_timings = []
    for name, searches in build_searches(latest_start).items():
        timings = [time_operation(partial(search_calls, history, *search)) for search in searches]
        print_timings(f"search: {name}", timings)
        all_timings += timings
    print_timings("search: all", all_timings)

    def open_call(key: str) -> None:
        build_view(load_call(history, key, ALL_CALLS).events).get_detail()

    print_timings("opening a call", [time_operation(partial(open_call, key)) for key in keys])


def measure_writes(history: History) -> None:
    """Write concurrent calls, interleaved as on Kafka, into the full database, and then delete them."""
    with history.read() as connection:
        last_id = connection.scalar(select(func.max(calls.c.id)))
    for batch_size in 5_000, 1_000:
        now = time.time()
        new_calls = generate_calls(last_id + _CONCURRENT_CALL_COUNT, now, last_id)
        events = [ReceivedEvent(event, now) for group in zip_longest(*new_calls) for event in group if event]
        batches = batched(events, batch_size, strict=False)
        timings = [time_operation(partial(write_events, history, batch)) for batch in batches]
        wall_rate, cpu_rate = (len(events) / sum(seconds) for seconds in zip(*timings, strict=True))
        print(
            f"  writing batches of {batch_size:,}: {wall_rate:,.0f} events/s, {cpu_rate:,.0f} per CPU second"
        )
        with history.write() as connection:
            new_ids = connection.scalars(select(calls.c.id).where(calls.c.id > last_id)).all()
            delete_call_rows(history, connection, new_ids)


def measure_forget(history: History) -> None:
    conversation = search_calls(history, "", ALL_CALLS, limit=1)[0].call.conversation
    seconds = time_operation(partial(forget_conversations, history, [conversation], user_name="benchmark"))
    print("  forget: {:.1f} s, {:.1f} CPU seconds".format(*seconds))


def generate_history(history: History, call_count: int) -> None:
    """An interrupted run is continued."""
    with history.read() as connection:
        stored_count = connection.scalar(select(func.max(calls.c.id))) or 0
    seconds = time_operation(partial(fill_history, history, call_count, stored_count))
    print("  generated in {:.0f} s, {:.0f} CPU seconds".format(*seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["generate", "measure", "forget"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--database", choices=DATABASE_NAMES, help="default: both")
    parser.add_argument("--calls", type=int, default=100_000, help="for generate")
    arguments = parser.parse_args()
    for database_name in [arguments.database] if arguments.database else DATABASE_NAMES:
        print(database_name, flush=True)
        with open_history(arguments.directory, database_name) as history:
            if arguments.action == "generate":
                generate_history(history, arguments.calls)
            elif arguments.action == "measure":
                measure_queries(history)
                measure_writes(history)
            else:
                measure_forget(history)


if __name__ == "__main__":
    main()
