"""What redaction masks, what it leaves readable, and its CPU time.

    python -m benchmarks.redaction DATA_DIRECTORY [--only PART] [--split train|dev] [--errors]

DATA_DIRECTORY holds `service-text/abcd/abcd_v1.1.json.gz`, `service-text/natcs/*.jsonl.gz` and, for the
ordinary words of other languages, `brighter/`. docs/redaction.md describes each figure.
"""

import argparse
import csv
import gzip
import json
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from erc_stream.records.fields import Role
from erc_stream.text.redaction import RedactedText, RedactionConfig, RedactionState, redact_turn

NATCS_LABELS = Path(__file__).parents[1] / "corpora/redaction/natcs-test.csv"
QUANTITY = re.compile(
    r"\$ ?\d[\d,]*(?:\.\d+)?|\b\d+ ?(?:dollars?|bucks|%|percent"
    r"|(?:business )?days?|weeks?|months?|years?|hours?|minutes?)\b",
    re.IGNORECASE,
)
WORD = re.compile(r"[^\W_]+")
TRAIN_CONVERSATION_COUNT = 1500
CPU_CONVERSATION_COUNT = 20

Turns = list[tuple[Role, str]]


class RedactionCounts:
    """Counts failures and totals by label, and prints each failure if `print_errors` is set."""

    def __init__(self, print_errors: bool) -> None:
        self._print_errors = print_errors
        self._failures: Counter[str] = Counter()
        self._totals: Counter[str] = Counter()

    def add(self, labels: Iterable[str], failed: bool, detail: str) -> None:
        labels = list(labels)
        self._totals.update(labels)
        if failed:
            self._failures.update(labels)
            if self._print_errors:
                print(f"  {labels[0]}: {detail}")

    def print_shares(self) -> None:
        for label, total in sorted(self._totals.items()):
            print(f"{label}: {self._failures[label]} of {total} ({self._failures[label] / total:.2%})")


def redact_conversation(turns: Turns) -> list[RedactedText]:
    """Redact `turns` as an export without times is redacted."""
    state, config = RedactionState(), RedactionConfig()
    return [
        redact_turn(text, state, config, conversation="benchmark", speaker=role, role=role, start=0, end=0)
        for role, text in turns
    ]


def count_masked(result: RedactedText, start: int, end: int) -> int:
    """Count the masked characters from `start` to `end` of the input."""
    return sum(max(min(end, span_end) - max(start, span_start), 0) for span_start, span_end in result.spans)


def is_fully_masked(text: str, result: RedactedText, start: int, end: int) -> bool:
    return all(count_masked(result, *word.span()) == len(word[0]) for word in WORD.finditer(text, start, end))


def read_abcd(data_directory: Path, split: str) -> Iterator[tuple[dict, Turns]]:
    with gzip.open(data_directory / "service-text/abcd/abcd_v1.1.json.gz") as file:
        conversations = json.load(file)[split][:TRAIN_CONVERSATION_COUNT]
    for conversation in conversations:
        yield conversation["scenario"], [turn for turn in conversation["original"] if turn[0] != "action"]


def build_identity_patterns(scenario: dict) -> dict[str, str]:
    """Return an expression for each of the customer's details. Any one word of the name is a mention."""
    personal, order = scenario["personal"], scenario["order"]
    address_parts = [order.get(field) for field in ("street_address", "city", "zip_code")]
    return {
        "name": "|".join(map(re.escape, [personal["customer_name"], *personal["customer_name"].split()])),
        "email": re.escape(personal.get("email", "")),
        "phone": r"\W{0,3}".join(re.findall(r"\d+", personal.get("phone", ""))),
        "address": "|".join(re.escape(part) for part in address_parts if part),
    }


def score_abcd(data_directory: Path, split: str, redaction_counts: RedactionCounts) -> None:
    for scenario, turns in read_abcd(data_directory, split):
        patterns = {kind: pattern for kind, pattern in build_identity_patterns(scenario).items() if pattern}
        known_words = set(
            WORD.findall(json.dumps([scenario["personal"], scenario["order"].get("full_address")]).lower())
        )
        for (_, text), result in zip(turns, redact_conversation(turns), strict=True):
            for kind, pattern in patterns.items():
                for match in re.finditer(rf"\b(?:{pattern})\b", text, re.IGNORECASE):
                    published = not is_fully_masked(text, result, *match.span())
                    redaction_counts.add(
                        [f"ABCD published, {kind}", "ABCD published, all"], published, result.text
                    )
            for match in QUANTITY.finditer(text):
                redaction_counts.add(
                    ["ABCD amounts and durations masked"], count_masked(result, *match.span()) > 0, text
                )
            # An upper bound: agents' names, and addresses that the scenario lacks, count as ordinary words.
            for word in WORD.finditer(re.sub(r"\S*[\d@]\S*", lambda match: " " * len(match[0]), text)):
                if word[0].lower() not in known_words:
                    redaction_counts.add(
                        ["ABCD other words masked"],
                        count_masked(result, *word.span()) > 0,
                        f"{word[0]} | {text}",
                    )


def score_natcs(data_directory: Path, redaction_counts: RedactionCounts) -> None:
    labels = defaultdict(list)
    with NATCS_LABELS.open() as file:
        for row in csv.DictReader(file):
            labels[row["turn_id"]].append((int(row["start"]), int(row["end"]), row["kind"]))
    for path in sorted((data_directory / "service-text/natcs").glob("*.jsonl.gz")):
        for line in gzip.decompress(path.read_bytes()).splitlines():
            turns = json.loads(line)["turns"]
            if not any(turn["turn_id"] in labels for turn in turns):
                continue
            results = redact_conversation(
                [(turn["speaker_role"].lower(), turn["utterance"]) for turn in turns]
            )
            for turn, result in zip(turns, results, strict=True):
                spans = labels.get(turn["turn_id"], [])
                masked = [is_fully_masked(turn["utterance"], result, start, end) for start, end, _ in spans]
                for (_, _, kind), is_masked in zip(spans, masked, strict=True):
                    redaction_counts.add(
                        [f"NatCS spans published, {kind}", "NatCS spans published, all"],
                        not is_masked,
                        result.text,
                    )
                if spans:
                    redaction_counts.add(
                        ["NatCS turns with any span published"], not all(masked), turn["turn_id"]
                    )


def score_ordinary_words(data_directory: Path, redaction_counts: RedactionCounts) -> None:
    """Count masked words in texts that hold little personal data. Names in them count too."""
    paths = [
        data_directory / "service-text/banking77/train.csv",
        *sorted(data_directory.glob("brighter/dev/*.csv")),
    ]
    for path in paths:
        with path.open(encoding="utf-8") as file:
            texts = [row["text"] for row in csv.DictReader(file)]
        for text in texts:
            [result] = redact_conversation([("customer", text)])
            for word in WORD.finditer(text):
                label = f"{path.relative_to(data_directory)} words masked"
                redaction_counts.add(
                    [label],
                    count_masked(result, *word.span()) > 0,
                    f"{word[0]} | {text[max(word.start() - 40, 0) : word.end() + 30]}",
                )


def measure_cpu_time(data_directory: Path, split: str) -> None:
    """Compare redaction with the rest of a text turn, which is the cheapest kind of turn."""
    from erc_stream import EndChunk, Engine, TextChunk

    conversations = [turns for _, turns in read_abcd(data_directory, split)][:CPU_CONVERSATION_COUNT]
    engine = Engine(device="cpu", redact=False)

    def analyze_conversation(turns: Turns) -> None:
        chunks = [TextChunk(conversation="c", speaker=role, role=role, text=text) for role, text in turns]
        list(engine.process([*chunks, EndChunk(conversation="c")]))

    milliseconds = []
    for function in (redact_conversation, analyze_conversation):
        function(conversations[0])
        start_time = time.process_time()
        for turns in conversations[1:]:
            function(turns)
        milliseconds.append(1000 * (time.process_time() - start_time) / sum(map(len, conversations[1:])))
    redaction, analysis = milliseconds
    print(
        f"CPU time per turn: redaction {redaction:.2f} ms, the rest {analysis:.2f} ms "
        f"({redaction / analysis:.1%})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--only", choices=("abcd", "natcs", "ordinary", "cpu"))
    parser.add_argument("--split", choices=("train", "dev"), default="dev", help="ABCD's split")
    parser.add_argument("--errors", action="store_true", help="print each failure")
    arguments = parser.parse_args()
    redaction_counts = RedactionCounts(arguments.errors)
    if arguments.only in (None, "abcd"):
        score_abcd(arguments.data_directory, arguments.split, redaction_counts)
    if arguments.only in (None, "natcs"):
        score_natcs(arguments.data_directory, redaction_counts)
    if arguments.only in (None, "ordinary"):
        score_ordinary_words(arguments.data_directory, redaction_counts)
    redaction_counts.print_shares()
    if arguments.only in (None, "cpu"):
        measure_cpu_time(arguments.data_directory, arguments.split)


if __name__ == "__main__":
    main()
