"""Rehearsal, against catastrophic forgetting: every step also fits the base bundle's own predictions."""

import random
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import accumulate, chain, cycle

import msgspec
from msgspec.structs import asdict, replace

from erc_stream.models.predictor import Predictor
from erc_stream.models.turns import NEUTRAL
from erc_stream.training.data.conversations import Conversation, LabeledTurn
from erc_stream.training.data.training_set import TrainingExample, TrainingSet
from erc_stream.training.evaluation.metrics import LabeledPrediction, predict_conversations
from erc_stream.training.text.recipes import Recipe

REHEARSAL_FILE = "rehearsal.jsonl"

_MIN_REHEARSAL_TURN_COUNT = 300
_REHEARSAL_TURNS_PER_TRAINING_TURN = 2
_MASKED_LOGIT = -1e4


class PseudoLabeledTurn(LabeledTurn, frozen=True):
    """A turn whose target is `scores`, the base bundle's distribution over its own labels."""

    scores: dict[str, float] = msgspec.field(default_factory=dict)

    def compute_target(self, labels: Sequence[str]) -> list[float]:
        return [self.scores.get(label, 0.0) for label in labels]


def create_pseudo_label(
    labeled: LabeledPrediction, teacher: Predictor, labels: Sequence[str]
) -> PseudoLabeledTurn:
    """Return the turn of `labeled`, with the prediction of `teacher` as its emotion and causes.

    A predicted emotion that is not among `labels` has no emotion loss, but still rehearses its causes.
    """
    turn, prediction = labeled
    has_causes = teacher.predicts_causes and prediction.emotion != NEUTRAL
    return replace(
        PseudoLabeledTurn(**asdict(turn), scores=prediction.scores),
        emotion=prediction.emotion if prediction.emotion in labels else labels[-1],
        causes=frozenset(distance for distance, _ in prediction.causes) if has_causes else None,
    )


def build_rehearsal_set(
    teacher: Predictor, labels: Sequence[str], training_turn_count: int
) -> list[Conversation]:
    """Return conversations from `REHEARSAL_FILE`, with the customer's turns labelled by `teacher`.

    Args:
        teacher: The base bundle at temperature 1, which is the scale of the training loss.
        labels: The labels of the new bundle.
        training_turn_count: The size of the user's training data. A small run reads only the start of the
            file, which is ordered so that any prefix covers every label.
    """
    lines = files(__package__).joinpath(REHEARSAL_FILE).read_bytes()
    conversations = [
        tuple(LabeledTurn(speaker, text, None) for speaker, text in turns)
        for turns in msgspec.json.Decoder(list[tuple[str, str]]).decode_lines(lines)
    ]
    max_turn_count = max(_MIN_REHEARSAL_TURN_COUNT, _REHEARSAL_TURNS_PER_TRAINING_TURN * training_turn_count)
    conversation_count = sum(total <= max_turn_count for total in accumulate(map(len, conversations)))
    return [
        tuple(
            turn.truth
            if turn.truth.speaker == "agent"
            else replace(
                create_pseudo_label(turn, teacher, labels),
                is_reason=turn.prediction.node.reason_probability >= 0.5,
            )
            for turn in turns
        )
        for turns in predict_conversations(teacher, conversations[:conversation_count])
    ]


class RehearsalTrainingSet(TrainingSet):
    """A training set that adds `recipe.turns_per_step` rehearsal turns to each step.

    Those turns are negative examples of the new labels, which would otherwise spread to unrelated text.
    If base labels are dropped, the new labels may be their replacements, and are masked instead.

    Args:
        recipe: See `TrainingSet`.
        train: See `TrainingSet`.
        held_out: See `TrainingSet`.
        rehearsal: The result of `build_rehearsal_set`.
        base_labels: The base bundle's labels.
    """

    def __init__(
        self,
        recipe: Recipe,
        train: Mapping[str, Sequence[Conversation]],
        held_out: Sequence[Conversation],
        rehearsal: Sequence[Conversation],
        base_labels: Sequence[str],
    ) -> None:
        masked_labels = set() if {*base_labels} <= {*recipe.labels} else {*recipe.labels} - {*base_labels}
        logit_mask = [_MASKED_LOGIT if label in masked_labels else 0.0 for label in recipe.labels]
        self._rehearsal_examples = [
            TrainingExample(turns, [turn.to_turn_input() for turn in turns], logit_mask)
            for turns in rehearsal
        ]
        super().__init__(recipe, train, held_out)

    def iter_turns(self) -> Iterator[LabeledTurn]:
        return chain(super().iter_turns(), *(example.truth for example in self._rehearsal_examples))

    def build_steps(self, epoch: int) -> list[list[TrainingExample]]:
        rng = random.Random(f"rehearsal:{self._recipe.seed}:{epoch}")
        examples = cycle(rng.sample(self._rehearsal_examples, len(self._rehearsal_examples)))
        steps = super().build_steps(epoch)
        for step in steps:
            turn_count = 0
            while turn_count < self._recipe.turns_per_step:
                step.append(next(examples))
                turn_count += len(step[-1].truth)
        return steps
