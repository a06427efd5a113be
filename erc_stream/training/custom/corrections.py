"""Supervisors' corrections as training data.

Corrections are a sample of the model's errors, and not of the traffic. So they never select an epoch or a
threshold, and they are trained on together with turns that nobody corrected.
"""

import random
from collections.abc import Sequence

from erc_stream.models.predictor import Predictor
from erc_stream.training.custom.rehearsal import create_pseudo_label
from erc_stream.training.data.conversations import Conversation, LabeledTurn
from erc_stream.training.evaluation.comparison import ConversationPredictions
from erc_stream.training.evaluation.metrics import predict_conversations

CORRECTIONS_CORPUS = "supervisors' corrections"

_PSEUDO_LABELS_PER_CORRECTION = 2


def prepare_corrected_calls(
    calls: Sequence[Conversation], teacher: Predictor, labels: Sequence[str]
) -> list[Conversation]:
    """Return `calls` for training: trimmed, and with some uncorrected turns labelled by `teacher`.

    Args:
        calls: Calls in which only the corrected turns have an emotion.
        teacher: The base bundle at temperature 1.
        labels: The labels of the new bundle.
    """
    conversations = []
    for turns in predict_conversations(teacher, [_trim_call(call, teacher.window) for call in calls]):
        call = [turn.truth for turn in turns]
        candidates = _list_uncorrected_indices(call)
        count = _PSEUDO_LABELS_PER_CORRECTION * sum(turn.emotion is not None for turn in call)
        rng = random.Random(str([turn.text for turn in call]))
        for index in rng.sample(candidates, min(count, len(candidates))):
            call[index] = create_pseudo_label(turns[index], teacher, labels)
        conversations.append(tuple(call))
    return conversations


def count_changed_labels(before: ConversationPredictions, after: ConversationPredictions) -> tuple[int, int]:
    """Return how many uncorrected turns have another emotion in `after` than in `before`, and their total."""
    is_changed = [
        old[index].prediction.emotion != new[index].prediction.emotion
        for old, new in zip(before, after, strict=True)
        for index in _list_uncorrected_indices([turn.truth for turn in old])
    ]
    return sum(is_changed), len(is_changed)


def _list_uncorrected_indices(call: Sequence[LabeledTurn]) -> list[int]:
    """Return the indices of the uncorrected turns of the corrected speakers, who are never agents."""
    speakers = {turn.speaker for turn in call if turn.emotion}
    return [index for index, turn in enumerate(call) if not turn.emotion and turn.speaker in speakers]


def _trim_call(call: Conversation, window: int) -> Conversation:
    """Return the corrected turns of `call`, their causes, and the `window` turns on either side."""
    indices = [index for index, turn in enumerate(call) if turn.emotion]
    start = min(index - max([window, *(call[index].causes or ())]) for index in indices)
    return call[max(start, 0) : indices[-1] + window + 1]
