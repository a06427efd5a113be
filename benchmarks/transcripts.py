"""Transcript turns a second, embedded and through Kafka, and the cost of a late turn against an early one.

    python -m benchmarks.transcripts

The turns are the service corpus's, with all its conversations running concurrently.
"""

import csv
from collections import Counter
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

import msgspec

from benchmarks.kafka_deployment import start_deployment
from erc_stream import Engine, TextChunk, TurnEvent
from erc_stream.config import AnalyseConfig
from erc_stream.pipeline.analyse.loading import AnalyseStageLoader
from erc_stream.records.segments import UtteranceSegment

CORPUS = Path(__file__).parents[1] / "corpora/service/train.csv"


def interleave_conversations(count: int, prefix: str) -> list[TextChunk]:
    with CORPUS.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))[:count]
    turn_counts, chunks = Counter(), []
    for row in rows:
        name = f"{prefix}-{row['conversation']}"
        turn_counts[name] += 1
        fields = {"speaker": row["speaker"], "role": row["role"], "text": row["text"]}
        chunks.append(TextChunk(conversation=name, start=5 * turn_counts[name], **fields))
    return sorted(chunks, key=lambda chunk: chunk.start)


def measure_late_turn_ratio(chunks: list[TextChunk]) -> float:
    """The same 200 turns, one at a time and in step, in calls that have had 50 turns and 5,000."""
    stage = AnalyseStageLoader(AnalyseConfig(device="cpu")).load_stage()

    def create_segment(number: int, chunk: TextChunk) -> UtteranceSegment:
        fields = {"speaker": chunk.speaker, "role": chunk.role, "text": chunk.text, "tags": {}}
        return UtteranceSegment(
            conversation="c", epoch=0, number=number, start=5 * number, end=5 * number + 4, **fields
        )

    states, costs = {}, {50: [], 5_000: []}
    for length in costs:
        past = [create_segment(number, chunk) for number, chunk in enumerate(chunks[:length], 1)]
        [(states[length], _)] = stage([(stage.create_state("c", 0), past)])
    for number, chunk in enumerate(chunks[-200:], 1):
        for length, samples in costs.items():
            start_time = process_time()
            [(states[length], _)] = stage([(states[length], [create_segment(length + number, chunk)])])
            samples.append(process_time() - start_time)
    return median(costs[5_000]) / median(costs[50])


def main() -> None:
    engine = Engine(device="cpu")
    for count in 500, 5_000:
        chunks, start_time = interleave_conversations(count, "embedded"), perf_counter()
        turns = sum(isinstance(event, TurnEvent) for event in engine.process(chunks))
        print(f"embedded, {turns} turns: {turns / (perf_counter() - start_time):.0f} a second", flush=True)
    print(f"turn 5,000 costs {measure_late_turn_ratio(chunks):.2f} times turn 50", flush=True)
    with start_deployment() as deployment:
        deployment.start_worker().wait_until_ready()
        for count in 500, 5_000:
            chunks, event_counts, start_time = (
                interleave_conversations(count, str(count)),
                Counter(),
                perf_counter(),
            )
            deployment.on_event = lambda event, event_counts=event_counts: event_counts.update(
                [event["type"]]
            )
            for chunk in chunks:
                deployment.produce(chunk.conversation, msgspec.json.encode(chunk))
            while event_counts["turn"] < count:
                deployment.poll(0.1)
            print(f"Kafka, {count} turns: {count / (perf_counter() - start_time):.0f} a second", flush=True)


if __name__ == "__main__":
    main()
