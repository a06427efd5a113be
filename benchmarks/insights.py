"""The quality and the speed of the insights. DATA has `abcd/`, `banking77/` and `natcs/` as published.

python -m benchmarks.insights grouping DATA     # clusters against intents, and TF-IDF with k-means
python -m benchmarks.insights planted DATA      # is a cause in 2% of a week's 5,000 calls listed as new?
python -m benchmarks.insights speed DIRECTORY   # of `python -m benchmarks.history generate DIRECTORY`
"""

import argparse
import csv
import os
import random
import resource
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.history import DATABASE_NAMES, open_history, time_operation
from benchmarks.intent_sets import AbcdChat, guess_reason, read_abcd_chats, read_natcs_intents
from erc_services.history.database import History
from erc_services.history.filters import ALL_CALLS, CallFilter
from erc_services.history.insights.analysis import analyze_period
from erc_services.history.insights.encoder import SentenceEncoder
from erc_services.history.insights.grouping import TextGroups
from tests.support.event_builder import EventBuilder
from tests.support.history import store_calls

_WEEK_CALL_COUNT = 5_000
_PLANTED_CALL_COUNT = 100
_PLANTED_CAUSE_COUNT = 6
_OPENING_TURN_COUNT = 8
_WEEK_SECONDS = 7 * 86_400


def predict_reasons(chats: Sequence[AbcdChat]) -> list[str]:
    """Return the `reason` of each chat's summary, or "". The engine reads only the first turns."""
    from erc_stream import EndChunk, Engine, SummaryEvent, TextChunk

    def create_chunks() -> Iterator[TextChunk | EndChunk]:
        for chat in chats:
            for role, text in chat.turns[:_OPENING_TURN_COUNT]:
                yield TextChunk(conversation=chat.id, speaker=role, role=role, text=text)
            yield EndChunk(conversation=chat.id)

    summaries = (event for event in Engine().process(create_chunks()) if isinstance(event, SummaryEvent))
    reasons = {summary.conversation: summary.reason.text for summary in summaries if summary.reason}
    return [reasons.get(chat.id, "") for chat in chats]


def score_grouping(name: str, texts: Sequence[str], intents: Sequence[str]) -> None:
    """k-means is given the true number of clusters. Texts without a content word count as one cluster."""
    from sklearn.cluster import KMeans
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.metrics import adjusted_mutual_info_score

    groups, clusters = TextGroups(SentenceEncoder(), texts).groups, [-1] * len(texts)
    for index, group in enumerate(groups):
        for row in group.rows:
            clusters[row] = index
    tfidf_vectors = TfidfVectorizer(stop_words="english").fit_transform(texts)

    def score_baseline(cluster_count: int) -> float:
        predicted = KMeans(cluster_count, n_init=5, random_state=0).fit_predict(tfidf_vectors)
        return adjusted_mutual_info_score(intents, predicted)

    print(
        f"{name}: {len(texts):,} texts. Adjusted mutual information "
        f"{adjusted_mutual_info_score(intents, clusters):.3f} with {len(groups)} groups. TF-IDF and k-means: "
        f"{score_baseline(len(set(intents))):.3f} with {len(set(intents))}, "
        f"{score_baseline(len(groups)):.3f} with {len(groups)}"
    )


def measure_grouping(directory: Path, use_engine: bool) -> None:
    chats = read_abcd_chats(directory, "dev")
    texts = predict_reasons(chats) if use_engine else list(map(guess_reason, chats))
    score_grouping("ABCD dev", texts, [chat.flow for chat in chats])
    first_intents = [pairs[0] for pairs in read_natcs_intents(directory, "insurance") if pairs]
    score_grouping("NatCS insurance", *zip(*first_intents, strict=True))


def store_week(history: History, tag: str, texts: Sequence[str], weeks_ago: int) -> None:
    """Store a call for each of `texts`, which is the cause of its anger."""
    for day in range(7):
        calls = [
            EventBuilder(f"{tag}-{weeks_ago}-{index}", tags=[tag]).add_turn(text, "anger", [1]).add_summary()
            for index, text in list(enumerate(texts))[day::7]
        ]
        store_calls(history, *calls, received_at=history.clock() - weeks_ago * _WEEK_SECONDS - day * 86_400)


def measure_planted_causes(directory: Path) -> None:
    """Every call has a cause, and each planted one is 100 different wordings of one Banking77 intent."""
    generator, by_intent = random.Random(0), defaultdict(list)
    with (directory / "banking77" / "train.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            by_intent[row["category"]].append(row["text"])
    large_intents = sorted(name for name, texts in by_intent.items() if len(texts) >= _PLANTED_CALL_COUNT)
    planted = {name: by_intent.pop(name) for name in generator.sample(large_intents, _PLANTED_CAUSE_COUNT)}
    backgrounds = {
        "retail": list(map(guess_reason, read_abcd_chats(directory, "train"))),
        "banking": [text for texts in by_intent.values() for text in texts],
    }
    with TemporaryDirectory() as temporary, History(Path(temporary) / "calls.db", create=True) as history:
        for name, texts in planted.items():
            store_week(history, name, generator.sample(texts, _PLANTED_CALL_COUNT), 0)
        for background, texts in backgrounds.items():
            store_week(history, background, generator.choices(texts, k=_WEEK_CALL_COUNT), 1)
            store_week(
                history, background, generator.choices(texts, k=_WEEK_CALL_COUNT - _PLANTED_CALL_COUNT), 0
            )
            for name in [None, *planted]:
                analysis = analyze_period(
                    history, CallFilter(allowed_tags=frozenset([background, name or ""]))
                )
                labels = [call.cause_label for call in analysis.calls if name in call.record.tags]
                listed = [
                    f"{cause.trend} {cause.label!r} ({labels.count(cause.label)} planted of "
                    f"{cause.conversation_count}, {cause.previous_count} before)"
                    for cause in analysis.insights.new_and_rising[:3]
                ]
                print(f"{background}, {name or 'nothing planted'}: {'; '.join(listed) or '-'}", flush=True)


def measure_speed(directory: Path, database_names: Sequence[str]) -> None:
    """Cold is the whole command in a new process. Warm is a later request."""
    for database_name in database_names:
        with open_history(directory, database_name) as history:
            history.prepare()
            location = history.dialect.description
            if database_name != "sqlite":
                with history.read() as connection:
                    info = connection.connection.driver_connection.info
                    location = (
                        f"postgresql://{info.user}:{info.password}@{info.host}:{info.port}/{info.dbname}"
                    )
            command = [sys.executable, "-m", "erc_services.cli", "insights", "--json"]
            start_time, start_usage = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
            subprocess.run(
                command, check=True, env=os.environ | {"ERC_HISTORY": location}, stdout=subprocess.DEVNULL
            )
            wall_seconds, usage = (
                time.perf_counter() - start_time,
                resource.getrusage(resource.RUSAGE_CHILDREN),
            )
            cpu_seconds = usage.ru_utime + usage.ru_stime - start_usage.ru_utime - start_usage.ru_stime
            insights = analyze_period(history, ALL_CALLS).insights
            timings = [time_operation(lambda: analyze_period(history, ALL_CALLS)) for _ in range(3)]
            warm_wall_seconds, warm_cpu_seconds = map(statistics.median, zip(*timings, strict=True))
        print(
            f"{database_name}: {insights.period.conversation_count:,} calls in the week, "
            f"{insights.cause_count:,} with a cause. Cold: {wall_seconds:.2f} s, {cpu_seconds:.2f} s of the "
            f"client's CPU. Warm: {warm_wall_seconds:.2f} s, {warm_cpu_seconds:.2f} s of all CPU"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["grouping", "planted", "speed"])
    parser.add_argument("directory", type=Path)
    parser.add_argument(
        "--engine", action="store_true", help="use the model's `reason`, not the first long turn"
    )
    parser.add_argument("--database", choices=DATABASE_NAMES, action="append")
    arguments = parser.parse_args()
    if arguments.measure == "grouping":
        measure_grouping(arguments.directory, arguments.engine)
    elif arguments.measure == "planted":
        measure_planted_causes(arguments.directory)
    else:
        measure_speed(arguments.directory, arguments.database or DATABASE_NAMES)


if __name__ == "__main__":
    main()
