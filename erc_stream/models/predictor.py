"""Inference with a text bundle: from turns to emotions and causes."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from itertools import groupby

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from erc_stream.models.bundle import open_bundle
from erc_stream.models.emotion_cause_model import ConversationBatch, EmotionCauseModel, memoize_encoder
from erc_stream.models.graph.arrays import FloatArray, GraphBackend
from erc_stream.models.graph.serving import load_graph_backend
from erc_stream.models.passages import MAX_PASSAGE_LENGTH, split_passages
from erc_stream.models.reason import replaces_reason
from erc_stream.models.text_encoder.serving import load_text_encoder
from erc_stream.models.turns import NEUTRAL, UPSET_LABELS, Node, Prediction, TurnInput, compute_upset_score


def decode_emotion(
    scores: Mapping[str, float], upset_threshold: float | None, text_scores: Mapping[str, float] | None = None
) -> str:
    """Return the label for `scores`: first whether the speaker is upset, and then the most probable kind.

    The upset labels divide one probability, so each alone often loses to neutral. A turn is upset if their
    sum reaches the threshold and no other emotion is more probable.

    Args:
        scores: The probability of each label.
        upset_threshold: That of `ModelConfig`. With None, all labels compete.
        text_scores: `scores` before late fusion. The threshold was fitted on text and applies to these; a
            voice or face makes a turn upset only if an upset label becomes the most probable.
    """
    best_label = max(scores, key=scores.__getitem__)
    if upset_threshold is None:
        return best_label
    text_scores = text_scores or scores
    is_upset = compute_upset_score(text_scores) >= upset_threshold or (
        best_label in UPSET_LABELS and compute_upset_score(scores) >= upset_threshold
    )
    other_scores = [scores[label] for label in scores if label not in (NEUTRAL, *UPSET_LABELS)]
    is_upset = is_upset and compute_upset_score(scores) >= max(other_scores, default=0)
    labels = [label for label in scores if (label in UPSET_LABELS) == is_upset]
    return max(labels, key=scores.__getitem__, default=best_label)


@dataclasses.dataclass(frozen=True)
class Predictor:
    """A loaded model. It does no I/O and is stateless: the caller stores the nodes.

    The thresholds, `temperature` and `languages` are those of `ModelConfig`. `max_turns_per_pass` bounds
    working memory.
    """

    name: str
    fingerprint: str
    labels: tuple[str, ...]
    model: EmotionCauseModel[GraphBackend]
    cause_threshold: float | None
    given_threshold: float = 0.5
    temperature: float = 1.0
    upset_threshold: float | None = None
    languages: tuple[str, ...] = ("en",)
    max_turns_per_pass: int = 512

    @property
    def window(self) -> int:
        """How many past nodes a conversation must keep, besides the reason turn's."""
        return self.model.window

    @property
    def predicts_causes(self) -> bool:
        return self.cause_threshold is not None

    def memoize_text_vectors(self) -> Predictor:
        """Return a copy that encodes each text once, for the calls that belong to one batch."""
        model = copy(self.model)
        model.encode = memoize_encoder(model.encode)
        return dataclasses.replace(self, model=model)

    def predict(self, batch: ConversationBatch) -> list[list[Prediction]]:
        """Predict the new turns of each (past nodes, new turns) pair in `batch`. Both are oldest first.

        A turn's result depends neither on the other conversations nor on how its own is split into calls.
        Past nodes that `select_context_indices` omits have no effect, except that a distance counts them.
        """
        results = self._predict_in_passes(
            [(past, [self._select_passage(turn) for turn in new]) for past, new in batch]
        )
        return [self._add_reason_causes(past, row) for (past, _), row in zip(batch, results, strict=True)]

    def _select_passage(self, turn: TurnInput) -> TurnInput:
        """Return `turn`, reduced to its most emotional passage if it is too long for the encoder."""
        if len(turn.text) <= MAX_PASSAGE_LENGTH or not (passages := split_passages(turn.text)):
            return turn
        results = self._predict_in_passes([((), [TurnInput(turn.speaker, text)]) for text in passages])
        # An upset label counts twice, so that thanks in one passage do not hide an outburst in another.
        weights = [compute_upset_score(result.scores) - result.scores.get(NEUTRAL, 0) for [result] in results]
        return replace(turn, text=passages[max(range(len(passages)), key=weights.__getitem__)])

    def _add_reason_causes(self, past: Sequence[Node], predictions: list[Prediction]) -> list[Prediction]:
        """Score the reason turn as a cause of each emotional turn whose window it has left."""
        nodes, predictions = [*past, *(prediction.node for prediction in predictions)], list(predictions)
        reason, reason_index = None, 0
        for index, node in enumerate(nodes, -len(past)):
            if replaces_reason(node, reason):
                reason, reason_index = node, index
            distance = index - reason_index
            if index >= 0 and reason and distance > self.window and predictions[index].emotion != NEUTRAL:
                prediction = predictions[index]
                probability = _apply_sigmoid(self.model.score_distant_causes([(reason, node)])).item()
                candidates = [*enumerate(prediction.conditional_cause_probabilities), (distance, probability)]
                predictions[index] = replace(
                    prediction, causes=self._select_causes(prediction.scores, candidates)
                )
        return predictions

    def _predict_in_passes(self, batch: ConversationBatch) -> list[list[Prediction]]:
        results: list[list[Prediction]] = [[] for _ in batch]
        turns = [
            (conversation_index, turn) for conversation_index, (_, new) in enumerate(batch) for turn in new
        ]
        for start in range(0, len(turns), self.max_turns_per_pass):
            pass_turns = turns[start : start + self.max_turns_per_pass]
            sub_batch = []
            for conversation_index, group in groupby(pass_turns, key=lambda pair: pair[0]):
                past = [
                    *batch[conversation_index][0],
                    *(result.node for result in results[conversation_index][-self.window :]),
                ]
                sub_batch.append((past[-self.window :], [turn for _, turn in group]))
            for (conversation_index, _), prediction in zip(
                pass_turns, self._predict_pass(sub_batch), strict=True
            ):
                results[conversation_index].append(prediction)
        return results

    def _predict_pass(self, batch: ConversationBatch) -> list[Prediction]:
        with self.model.graph.disable_gradients():
            graph_batch = self.model.encode_batch(batch)
        output = self.model.graph.predict(graph_batch)
        turns = [turn for _, new in batch for turn in new]
        emotions = self._compute_scores(output.emotions)
        text_emotions = (
            emotions if output.text_emotions is None else self._compute_scores(output.text_emotions)
        )
        causes: list[tuple[float, ...]] = [()] * len(turns)
        if output.causes is not None:
            by_turn = np.split(_apply_sigmoid(output.causes), graph_batch.count_edges_by_turn().cumsum()[:-1])
            causes = [tuple(probabilities.tolist()) for probabilities in by_turn]
        reasons = [0.0] * len(turns) if output.reasons is None else _apply_sigmoid(output.reasons).tolist()
        predictions = []
        for turn, values, scores, text_scores, by_distance, reason in zip(
            turns, output.nodes, emotions, text_emotions, causes, reasons, strict=True
        ):
            emotion = decode_emotion(scores, self.upset_threshold, text_scores)
            predictions.append(
                Prediction(
                    node=self.model.pack_node(turn, values, reason),
                    emotion=emotion,
                    scores=scores,
                    causes=[] if emotion == NEUTRAL else self._select_causes(scores, enumerate(by_distance)),
                    inputs=self.model.get_modalities(turn),
                    conditional_cause_probabilities=by_distance,
                )
            )
        return predictions

    def _compute_scores(self, logits: FloatArray) -> list[dict[str, float]]:
        weights = np.exp((logits - logits.max(axis=1, keepdims=True)) / np.float64(self.temperature))
        rows = (weights / weights.sum(axis=1, keepdims=True)).tolist()
        return [dict(zip(self.labels, row, strict=True)) for row in rows]

    def _select_causes(
        self, scores: dict[str, float], candidates: Iterable[tuple[int, float]]
    ) -> list[tuple[int, float]]:
        if self.cause_threshold is None:
            return []
        # The cause head learns only from turns that have an emotion, so its output is conditional.
        emotion_probability = 1 - scores.get(NEUTRAL, 0.0)
        causes = [(distance, emotion_probability * probability) for distance, probability in candidates]
        selected = [cause for cause in causes if cause[1] >= self.cause_threshold]
        return sorted(selected, key=lambda cause: -cause[1])


def _apply_sigmoid(logits: FloatArray) -> NDArray[np.float64]:
    return (1 + np.tanh(logits.astype(np.float64) / 2)) / 2


def load_predictor(name_or_directory: str, device: str, *, corpus_features: bool = False) -> Predictor:
    """Load a text bundle.

    Args:
        name_or_directory: A shipped bundle's name, or a bundle directory.
        device: A result of `pick_device`.
        corpus_features: Whether to use the modalities in `ModelConfig.corpus_only` too.
    """
    bundle = open_bundle(name_or_directory)
    config = bundle.config
    graph = load_graph_backend(bundle, device)
    ignored_modalities = () if corpus_features else config.corpus_only
    return Predictor(
        bundle.name,
        bundle.compute_fingerprint(),
        bundle.labels,
        EmotionCauseModel(
            load_text_encoder(bundle, device),
            graph,
            config.graph.window,
            ignored_modalities,
            config.encoder.context_turns,
        ),
        config.cause_threshold,
        config.given_threshold,
        config.temperature,
        config.upset_threshold,
        config.languages,
    )
