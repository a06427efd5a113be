"""Rerun the scores in `general`'s card through the whole engine.

    python -m benchmarks.scores --data DIRECTORY    # which holds meld/ and ecf/

The card's figures come from the model alone, without redaction. Here each test dialogue is sent as text
chunks and the metrics are computed from the events, so segmentation, filler detection, the state's window and
batching all take part. A turn without an `emotion` event, such as a filler, counts as neutral. The exit
status is 1 if a metric differs from the card's by more than `TOLERANCE`.
"""

import argparse
import random
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from erc_stream.engine import Engine
from erc_stream.errors import ErcError
from erc_stream.models.bundle import CARD_FILE, open_bundle
from erc_stream.models.turns import Node, Prediction
from erc_stream.records.events import CauseEvent, EmotionEvent
from erc_stream.training.data.conversations import Conversation
from erc_stream.training.data.corpora import read_corpus
from erc_stream.training.data.text_augmentation import augment_texts
from erc_stream.training.evaluation.metrics import CauseThresholds, LabeledPrediction, compute_scores
from erc_stream.training.evaluation.tables import build_score_table

HEADLINE_METRICS = ("Emotions, weighted F1", "Causes, pair F1", "Causes in another turn, pair F1")
# The engine skips fillers, and int8 rounds differently on other processors.
TOLERANCE = 0.3
NEUTRAL_PREDICTION = Prediction(Node("", b""), "neutral", {"neutral": 1.0}, [], ())


def create_chunks(conversations: Sequence[Conversation]) -> Iterator[dict[str, str]]:
    for number, turns in enumerate(conversations):
        for turn in turns:
            yield {"type": "text", "conversation": str(number), "speaker": turn.speaker, "text": turn.text}
        yield {"type": "end", "conversation": str(number)}


def compute_metrics(engine: Engine, conversations: Sequence[Conversation]) -> dict[str, str]:
    predictions: dict[tuple[str, int], Prediction] = {}
    for event in engine.process(create_chunks(conversations)):
        if isinstance(event, EmotionEvent):
            node = Node(event.speaker, b"")
            predictions[event.conversation, event.turn] = Prediction(
                node, event.emotion, event.scores, [], ()
            )
        elif isinstance(event, CauseEvent):
            cause = (event.turn - event.cause_turn, event.confidence)
            predictions[event.conversation, event.turn].causes.append(cause)
    labeled = [
        LabeledPrediction(truth, predictions.get((str(number), turn), NEUTRAL_PREDICTION))
        for number, turns in enumerate(conversations)
        for turn, truth in enumerate(turns, 1)
    ]
    return {row[0]: row[1] for row in build_score_table({"": compute_scores(labeled, CauseThresholds(0.0))})}


def simulate_transcription(conversations: Sequence[Conversation]) -> list[Conversation]:
    """Each dialogue without exclamation marks, or without any punctuation or capitals."""
    rng = random.Random(0)
    return [
        tuple(
            replace(turn, text=text)
            for turn, text in zip(turns, augment_texts([turn.text for turn in turns], 1.0, rng), strict=True)
        )
        for turns in conversations
    ]


def read_card_metrics(column: str) -> dict[str, str]:
    card = (open_bundle("general").directory / CARD_FILE).read_text(encoding="utf-8")
    lines = card.partition("## Scores")[2].splitlines()
    header, *rows = ([cell.strip() for cell in line.split("|")] for line in lines if line.startswith("|"))
    return {row[1]: row[header.index(column)] for row in rows}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="a directory that holds meld/ and ecf/")
    data_directory = parser.parse_args().data
    corpora = {name: read_corpus(name, data_directory / name, "test") for name in ("meld", "ecf")}

    engine, has_mismatch = Engine("general", redact=False), False
    print(f"{'':44}{'card':>6}{'engine':>8}{'as transcribed':>16}")
    for name, conversations in corpora.items():
        card, rerun = read_card_metrics(f"{name} test"), compute_metrics(engine, conversations)
        transcribed = compute_metrics(engine, simulate_transcription(conversations))
        for metric in filter(rerun.__contains__, HEADLINE_METRICS):
            is_within_tolerance = round(abs(float(card[metric]) - float(rerun[metric])), 1) <= TOLERANCE
            has_mismatch |= not is_within_tolerance
            row = f"{name + ': ' + metric:44}{card[metric]:>6}{rerun[metric]:>8}{transcribed[metric]:>16}"
            print(row if is_within_tolerance else f"{row}  differs from the card")
    return int(has_mismatch)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ErcError as error:
        sys.exit(str(error))
