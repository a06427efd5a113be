"""Online clustering of speech into two speakers, by beam search over assignments.

A hypothesis has up to four voices, and voice `v` belongs to speaker `v % 2`. A speaker's second voice takes
a recorded greeting, an agent after a transfer, or shouting. Each voice has a Gaussian mean with a Gaussian
prior, as in PLDA, so the sum `S` and the total weight `W` of its embeddings give its marginal likelihood:

    acoustic_scale * |S|^2 / (W + prior_weight) - complexity_scale * log(1 + W / prior_weight)

With `T`, the log-odds that speaker 0 is the agent, the words add `log cosh(T / 2)`.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from erc_stream.models.speaker.architecture import EMBEDDING_SIZE
from erc_stream.pipeline.analyse.diarization.spans import Span

_VOICE_COUNT = 4
_SPEAKER_SIGNS = np.array([1, -1, 1, -1], np.float32)  # of each voice
_SWAPPED_VOICES = [1, 0, 3, 2]
_MAX_VOICE_WEIGHT = 30.0  # past it, older speech decays
_MAX_ROLE_LOG_ODDS = 40.0
_PRUNING_MARGIN = 14.0
_HYPOTHESIS = np.dtype(
    [
        ("sums", "<f4", (_VOICE_COUNT, EMBEDDING_SIZE)),
        ("weights", "<f4", _VOICE_COUNT),
        ("score", "<f4"),
        ("role_log_odds", "<f4"),
        ("agreement_seconds", "<f4"),  # with the published speakers, minus the disagreement
        ("last_voice", "<i4"),
    ]
)


@dataclass(frozen=True)
class ClusteringParams:
    """The model's parameters. Costs are in nats.

    Attributes:
        half_weight_seconds: A span of `d` seconds has the weight `d / (d + half_weight_seconds)`.
        extra_voice_cost: The cost of a speaker's second voice.
    """

    acoustic_scale: float
    complexity_scale: float
    prior_weight: float
    half_weight_seconds: float
    extra_voice_cost: float


class SpeakerBeam:
    """The best hypotheses, best first. Its size does not depend on how much speech it has seen.

    Args:
        params: The model's parameters.
        width: The number of hypotheses.
        stored: The result of `to_bytes`, or empty for a new conversation.
    """

    def __init__(self, params: ClusteringParams, width: int, stored: bytes = b"") -> None:
        self._params, self._width = params, width
        self._hypotheses = np.frombuffer(stored or bytes(_HYPOTHESIS.itemsize), _HYPOTHESIS).copy()
        self._paths = np.zeros((len(self._hypotheses), 0), np.int8)  # [hypotheses, spans since loading]

    def to_bytes(self, max_count: int) -> bytes:
        """Serialise the best `max_count` hypotheses."""
        return self._hypotheses[:max_count].tobytes()

    def add_span(self, span: Span, change_cost: float = 0.0, agent_log_odds: float = 0.0) -> None:
        """Extend every hypothesis with each voice for `span`, and keep the best.

        Args:
            span: The next speech.
            change_cost: The cost of another speaker than the previous span's, in nats.
            agent_log_odds: The role classifier's score of its words.
        """
        previous = self._hypotheses
        weight = np.float32(span.seconds / (span.seconds + self._params.half_weight_seconds))
        vector = weight * span.direction
        role_log_odds = previous["role_log_odds"][:, None] + _SPEAKER_SIGNS * np.float32(agent_log_odds)
        scores = (
            previous["score"][:, None]
            + self._score_voices(vector, weight)
            + _log_cosh(role_log_odds / 2)
            - _log_cosh(previous["role_log_odds"][:, None] / 2)
            - change_cost * (_SPEAKER_SIGNS[previous["last_voice"], None] != _SPEAKER_SIGNS)
        )  # [hypotheses, voices]
        scores -= scores.max()
        order = np.argsort(-scores, axis=None, kind="stable")[: self._width]
        parents, voices = np.divmod(order[scores.ravel()[order] > -_PRUNING_MARGIN], _VOICE_COUNT)

        hypotheses, rows = previous[parents], np.arange(len(parents))
        decay = np.minimum(_MAX_VOICE_WEIGHT / (hypotheses["weights"][rows, voices] + weight), 1)
        hypotheses["sums"][rows, voices] = (hypotheses["sums"][rows, voices] + vector) * decay[:, None]
        hypotheses["weights"][rows, voices] = (hypotheses["weights"][rows, voices] + weight) * decay
        hypotheses["role_log_odds"] = role_log_odds[parents, voices].clip(
            -_MAX_ROLE_LOG_ODDS, _MAX_ROLE_LOG_ODDS
        )
        hypotheses["score"], hypotheses["last_voice"] = scores[parents, voices], voices
        self._hypotheses = hypotheses
        self._paths = np.column_stack([self._paths[parents], voices.astype(np.int8)])

    def get_best_voices(self) -> list[int]:
        """Return the voice of each span added since loading, in the best hypothesis."""
        return [int(voice) for voice in self._paths[0]]

    def publish_speakers(self, durations: list[float]) -> list[int]:
        """Return the most probable speaker, 0 or 1, of each of the last spans, which have `durations`.

        A hypothesis that disagrees with most of the published speech then has its speakers swapped, so a
        published name keeps its person when the best hypothesis changes.
        """
        signs = _SPEAKER_SIGNS[self._paths[:, -len(durations) :]]  # [hypotheses, spans]
        published = np.where(self._compute_probabilities() @ signs >= 0, 1, -1)
        hypotheses = self._hypotheses
        hypotheses["agreement_seconds"] += signs * published @ np.array(durations)
        for index in np.flatnonzero(hypotheses["agreement_seconds"] < 0):
            hypothesis = hypotheses[index]
            hypothesis["sums"], hypothesis["weights"] = (
                hypothesis[name][_SWAPPED_VOICES] for name in ("sums", "weights")
            )
            hypothesis["role_log_odds"] *= -1
            hypothesis["agreement_seconds"] *= -1
            hypothesis["last_voice"] ^= 1
        return [int(sign < 0) for sign in published]

    def compute_role_log_odds(self) -> float:
        """Return the log-odds that speaker 0 is the agent, over all hypotheses."""
        log_odds = self._hypotheses["role_log_odds"].astype(np.float64)
        agent, customer = self._compute_probabilities() @ (1 / (1 + np.exp([-log_odds, log_odds]).T))
        return float(np.log(agent / customer))

    def _compute_probabilities(self) -> NDArray[np.float64]:
        likelihoods: NDArray[np.float64] = np.exp(self._hypotheses["score"].astype(np.float64))
        return likelihoods / float(likelihoods.sum())

    def _score_voices(self, vector: NDArray[np.float32], weight: np.float32) -> NDArray[np.float32]:
        """Return the change in log-likelihood if each voice takes `vector`: [hypotheses, voices]."""
        params, sums, weights = self._params, self._hypotheses["sums"], self._hypotheses["weights"]
        precisions, squared_norms = weights + params.prior_weight, np.einsum("hvd,hvd->hv", sums, sums)
        new_squared_norms = squared_norms + 2 * np.einsum("hvd,d->hv", sums, vector) + weight**2
        scores: NDArray[np.float32] = params.acoustic_scale * (
            new_squared_norms / (precisions + weight) - squared_norms / precisions
        ) - params.complexity_scale * np.log1p(weight / precisions)
        is_empty = weights == 0
        scores[:, 2:] -= params.extra_voice_cost * is_empty[:, 2:]
        # Voices are opened in order, so that no two hypotheses differ only in their numbering.
        scores[:, 2:][is_empty[:, :2]] = -np.inf
        scores[is_empty.all(axis=1), 1] = -np.inf
        return scores


def _log_cosh(values: NDArray[np.float32]) -> NDArray[np.float32]:
    result: NDArray[np.float32] = np.logaddexp(values, -values)
    return result
