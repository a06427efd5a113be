"""The input and output types of a predictor. Importing this module loads no model library."""

from collections.abc import Mapping

import msgspec
import numpy as np
from numpy.typing import NDArray

NEUTRAL = "neutral"
UPSET_LABELS = ("frustration", "anger", "sadness", "disgust")


def compute_upset_score(scores: Mapping[str, float]) -> float:
    """Return the probability that the speaker is upset: the sum of `scores` over `UPSET_LABELS`."""
    return sum(scores.get(label, 0.0) for label in UPSET_LABELS)


class Node(msgspec.Struct, frozen=True, omit_defaults=True):
    """The cached state of a past turn. It is valid only for the weights that computed it.

    Attributes:
        text: The end of the turn's text, if the encoder reads previous turns.
        reason_probability: The probability that the turn states the reason for the call.
    """

    speaker: str
    values: bytes
    text: str = ""
    reason_probability: float = 0.0


class TurnInput(msgspec.Struct, frozen=True):
    """A new turn. A model ignores a modality that is not among its inputs.

    A turn with `is_agent` is never the reason for the call. The flag has no other effect.
    """

    speaker: str
    text: str
    voice: NDArray[np.float32] | None = None
    face: NDArray[np.float32] | None = None
    is_agent: bool = False


class Prediction(msgspec.Struct, frozen=True):
    """A model's output for one turn.

    Attributes:
        node: The state to cache for later turns.
        emotion: The label that `decode_emotion` selects.
        scores: The probability of each label.
        causes: (distance in turns, confidence) for each cause that reaches the threshold, most confident
            first. Distance 0 is the turn itself, and one beyond the window is the reason turn. Empty for
            a neutral turn.
        inputs: The modalities that were used.
        conditional_cause_probabilities: By distance, the probability that a turn is a cause, given that
            this turn is not neutral.
        cause_quotes: By distance, the sentence that states each of `causes`. The analyse stage sets it.
    """

    node: Node
    emotion: str
    scores: dict[str, float]
    causes: list[tuple[int, float]]
    inputs: tuple[str, ...]
    conditional_cause_probabilities: tuple[float, ...] = ()
    cause_quotes: dict[int, str] = {}
