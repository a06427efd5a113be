"""The role classifier, on conversations that it was not trained on.

python -m benchmarks.roles --data DATA_DIRECTORY
"""

import csv
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.speech_sets import parse_data_directory
from erc_stream.pipeline.analyse.diarization.roles import MIN_LIVE_LOG_ODDS
from erc_stream.text.role_classifier import load_role_classifier

type Conversation = list[tuple[bool, str]]  # (is_agent, text)

CORPORA_DIRECTORY = Path(__file__).parents[1] / "corpora"
OPENING_TURN_COUNT = 2


def read_sets(data_directory: Path) -> dict[str, list[Conversation]]:
    sets: dict[str, dict[str, Conversation]] = defaultdict(lambda: defaultdict(list))
    with (data_directory / "harper-valley/segments.tsv").open() as table:
        rows = [
            row
            for row in csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE)
            if row["split"] == "dev"
        ]
    for row in sorted(rows, key=lambda row: float(row["start"])):
        if text := " ".join(word for word in row["text"].split() if word[0] not in "[<"):
            sets["Harper Valley dev"][row["call"]].append((row["role"] == "agent", text))
    for path in sorted(data_directory.glob("maia/*.json")):
        for chat in json.loads(path.read_text()):
            for turn in chat["turns"]:
                is_agent = turn["floor"] != "inbound"
                english, other = ("text_src", "text_mt") if is_agent else ("text_mt", "text_src")
                sets["MAIA, en"][chat["id"]].append((is_agent, " ".join(turn[english])))
                sets[f"MAIA, {path.name[:2]}"][chat["id"]].append((is_agent, " ".join(turn[other])))
    for name in "dev.csv", "test.csv":
        with (CORPORA_DIRECTORY / "wording" / name).open() as table:
            for row in csv.DictReader(table):
                turn = row["role"] == "agent", row["text"]
                sets[f"Hard wording, {row['language']}"][row["conversation"]].append(turn)
    return {name: list(conversations.values()) for name, conversations in sets.items()}


def format_decisions(
    conversations: Sequence[Conversation], score: Callable[[list[str]], float], min_margin: float
) -> str:
    """Return the percentages of `conversations` whose roles are right, and wrong. The rest are undecided."""
    margins = np.array(
        [
            score([text for is_agent, text in turns if is_agent])
            - score([text for is_agent, text in turns if not is_agent])
            for turns in conversations
        ]
    )
    return f"{100 * (margins >= min_margin).mean():5.1f} / {100 * (margins <= -min_margin).mean():3.1f}"


def main() -> None:
    score = load_role_classifier().score_turns
    print(f"{'Right / wrong, %':20}{'Calls':>6}{f'First {OPENING_TURN_COUNT} turns':>16}{'Whole':>16}")
    for name, conversations in read_sets(parse_data_directory(__doc__)).items():
        openings = [turns[:OPENING_TURN_COUNT] for turns in conversations]
        cells = (format_decisions(part, score, MIN_LIVE_LOG_ODDS) for part in (openings, conversations))
        print(f"{name:20}{len(conversations):6}{''.join(f'{cell:>16}' for cell in cells)}")


if __name__ == "__main__":
    main()
