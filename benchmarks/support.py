"""Finding upset customers, and the cause, in support conversations, through the whole engine.

    python -m benchmarks.support --data DIRECTORY [--model NAME] [--split dev|test] [--only SET]...

DIRECTORY holds maia/, emowoz/, abcd/, natcs/ and labels/, a copy of corpora/labels. Nothing is fitted to MAIA
or EmoWOZ: candidates are compared on their even dialogues ("dev"), and the odd ones ("test") are reported.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

from erc_stream import CauseEvent, EmotionEvent, EndChunk, Engine, SummaryEvent, TextChunk, TurnEvent
from erc_stream.config import DEFAULT_MODEL
from erc_stream.models.turns import NEUTRAL, UPSET_LABELS, compute_upset_score
from erc_stream.training.data.conversations import Conversation, LabeledTurn, Split
from erc_stream.training.data.corpora import read_corpus

WORDING_DIRECTORY = Path(__file__).parents[1] / "corpora/wording"
TURN_INTERVAL_SECONDS = 5


class TurnResult(NamedTuple):
    """A customer's turn. One without an `emotion` event, such as a filler, counts as calm."""

    truth: LabeledTurn
    upset_score: float
    is_predicted_upset: bool
    cause_distances: list[int]
    is_predicted_reason: bool

    @property
    def is_upset(self) -> bool:
        return (self.truth.upset_fraction or 0) > 0.5


Results = list[list[TurnResult]]


def create_turn(text: str, is_upset: bool | None) -> LabeledTurn:
    """Return a customer's turn, or an agent's if `is_upset` is None."""
    if is_upset is None:
        return LabeledTurn("agent", text, None)
    return LabeledTurn("customer", text, UPSET_LABELS[0] if is_upset else NEUTRAL, upset_fraction=is_upset)


def read_maia(data_directory: Path, split: Split, *, in_english: bool) -> list[Conversation]:
    """One turn a sentence, as it is labelled. The agents wrote English, and each side was translated."""
    labels = (data_directory / "maia/labels.txt").read_text().split()
    upset = {labels.index(label) for label in ("disappointment", "frustration", "anger")}
    conversations = []
    for path in sorted((data_directory / "maia").glob("*.json")):
        for dialogue in json.loads(path.read_bytes()):
            turns: list[LabeledTurn] = []
            for turn in dialogue["turns"]:
                is_customer = turn["floor"] == "inbound"
                texts = turn["text_mt" if is_customer == in_english else "text_src"]
                votes = [label in upset for label in turn["Emotion"]] if is_customer else [None] * len(texts)
                turns += map(create_turn, texts, votes, strict=True)
            conversations.append(tuple(turns))
    return conversations[split == "test" :: 2]


def read_emowoz(data_directory: Path, split: Split) -> list[Conversation]:
    return [
        tuple(
            create_turn(turn["text_emowoz"], turn["emotion"] in ("dissatisfied", "abusive"))
            if turn["speaker"] == "customer"
            else create_turn(turn["text"], None)
            for turn in json.loads(line)["turns"]
        )
        for line in (data_directory / "emowoz/dev.jsonl").read_bytes().splitlines()[split == "test" :: 2]
    ]


def read_labeled_calls(data_directory: Path, split: Split) -> list[Conversation]:
    return [turns for name in ("abcd", "natcs") for turns in read_corpus(name, data_directory / name, split)]


def create_chunks(conversations: Sequence[Conversation]) -> Iterator[TextChunk | EndChunk]:
    for name, turns in enumerate(conversations):
        for index, turn in enumerate(turns):
            yield TextChunk(
                conversation=str(name),
                speaker=turn.speaker,
                role="agent" if turn.speaker == "agent" else "customer",
                text=turn.text,
                start=TURN_INTERVAL_SECONDS * index,
            )
        yield EndChunk(conversation=str(name))


def run_engine(engine: Engine, conversations: Sequence[Conversation]) -> Results:
    """Return the results of the labelled turns of each of `conversations`."""

    indices: dict[tuple[str, int], int] = {}  # by conversation and turn number
    emotions, causes, reasons = {}, defaultdict(list), set()
    for event in engine.process(create_chunks(conversations)):
        name = event.conversation
        if isinstance(event, TurnEvent):
            indices[name, event.turn] = round(event.start / TURN_INTERVAL_SECONDS)
        elif isinstance(event, EmotionEvent):
            emotions[name, indices[name, event.turn]] = event
        elif isinstance(event, CauseEvent):
            index = indices[name, event.turn]
            causes[name, index].append(index - indices[name, event.cause_turn])
        elif isinstance(event, SummaryEvent) and event.reason:
            reasons.add((name, indices[name, event.reason.turn]))

    def build_result(key: tuple[str, int], truth: LabeledTurn) -> TurnResult:
        event = emotions.get(key)
        score = compute_upset_score(event.scores) if event else 0
        return TurnResult(
            truth, score, bool(event and event.emotion in UPSET_LABELS), causes[key], key in reasons
        )

    return [
        [build_result((str(name), index), turn) for index, turn in enumerate(turns) if turn.emotion]
        for name, turns in enumerate(conversations)
    ]


def format_fraction(outcomes: Sequence[bool]) -> str:
    return f"{sum(outcomes)} of {len(outcomes)} ({100 * sum(outcomes) / max(1, len(outcomes)):.1f}%)"


def format_upset_scores(results: Results) -> str:
    turns = [turn for conversation in results for turn in conversation]
    truth, predicted = [turn.is_upset for turn in turns], [turn.is_predicted_upset for turn in turns]
    auc = roc_auc_score(truth, [turn.upset_score for turn in turns])
    precision, recall, f1, _ = precision_recall_fscore_support(truth, predicted, average="binary")
    return (
        f"{len(truth)} customer turns, {sum(truth)} upset: AUC {auc:.3f}, "
        f"F1 {100 * f1:.1f} (precision {100 * precision:.1f}, recall {100 * recall:.1f})"
    )


def format_pair_scores(results: Results) -> str:
    """The two sides of a pair are consecutive conversations, with the upset side first."""
    turns = [conversation[-1] for conversation in results]
    is_right = [turn.is_predicted_upset == turn.is_upset for turn in turns]
    are_both_right = [upset and calm for upset, calm in zip(is_right[::2], is_right[1::2], strict=True)]
    is_ordered = [
        upset.upset_score > calm.upset_score for upset, calm in zip(turns[::2], turns[1::2], strict=True)
    ]
    return (
        f"turns right {format_fraction(is_right)}; both sides right {format_fraction(are_both_right)}; "
        f"the upset side scores higher {format_fraction(is_ordered)}"
    )


def format_cause_scores(results: Results) -> str:
    """A first cause is right if it is among the turn's gold causes. A turn with no `cause` event is wrong."""

    def has_right_cause(turn: TurnResult) -> bool:
        return bool(turn.cause_distances) and turn.cause_distances[0] in (turn.truth.causes or ())

    upset_turns = [[turn for turn in turns if turn.is_upset and turn.truth.causes] for turns in results]
    by_conversation = [
        any(map(has_right_cause, [turn for turn in turns if turn.cause_distances][:1]))
        for turns in upset_turns
        if turns
    ]
    by_turn = [has_right_cause(turn) for turns in upset_turns for turn in turns]
    reasons = [turn.is_predicted_reason for turns in results for turn in turns if turn.truth.is_reason]
    return (
        f"{format_upset_scores(results)}\n"
        f"  a conversation's first cause is right {format_fraction(by_conversation)}\n"
        f"  each upset turn's first cause is right {format_fraction(by_turn)}\n"
        f"  the reason is right {format_fraction(reasons)}"
    )


BENCHMARKS: dict[str, tuple[Callable[[Path, Split], list[Conversation]], Callable[[Results], str]]] = {
    "maia": (partial(read_maia, in_english=True), format_upset_scores),
    "maia-original": (partial(read_maia, in_english=False), format_upset_scores),
    "emowoz": (read_emowoz, format_upset_scores),
    "wording": (lambda _, split: read_corpus("wording", WORDING_DIRECTORY, split), format_pair_scores),
    "causes": (read_labeled_calls, format_cause_scores),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument("--only", choices=BENCHMARKS, action="append")
    arguments = parser.parse_args()
    engine = Engine(arguments.model)
    for name in arguments.only or BENCHMARKS:
        read_conversations, format_scores = BENCHMARKS[name]
        results = run_engine(engine, read_conversations(arguments.data, arguments.split))
        print(f"{name}: {format_scores(results)}", flush=True)


if __name__ == "__main__":
    main()
