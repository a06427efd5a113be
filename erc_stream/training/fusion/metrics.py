"""Measurement of how often a voice or face input changes the text-only prediction."""

from itertools import cycle, repeat

import torch
from torch import Tensor

from erc_stream.models.graph.causal_transformer import CausalGraphTransformer
from erc_stream.models.predictor import decode_emotion
from erc_stream.pipeline.analyse.valence import get_sentiment
from erc_stream.training.fusion.modality_samples import ModalitySamples
from erc_stream.training.fusion.training_loop import TextLogits

EFFECT_COLUMNS = ["Paired with", "Samples", "Neutral changed", "Neutral to negative", "Emotional changed"]
_MIN_EMOTIONAL_CONFIDENCE = 0.8
_SAMPLES_PER_TURN = 10


@torch.no_grad()
def measure_fusion_effects(
    graph: CausalGraphTransformer, modality: str, text: TextLogits, samples: ModalitySamples
) -> list[list[str]]:
    """Pair the turns of `text` with random `samples`, and return a row of `EFFECT_COLUMNS` per category."""
    confidence = (text.logits / text.temperature).softmax(dim=1).amax(dim=1)
    text_labels = _decode_labels(text.logits, text)
    is_neutral = text_labels == 0
    is_emotional = ~is_neutral & (confidence >= _MIN_EMOTIONAL_CONFIDENCE)
    is_negative = torch.tensor([get_sentiment(label) == "negative" for label in text.labels])
    rows = []
    for category in sorted(set(samples.categories)):
        vectors = graph.standardizers[modality](samples.vectors[samples.get_mask(category)])
        paired_vectors = vectors[torch.randint(len(vectors), (_SAMPLES_PER_TURN * len(text_labels),))]
        logits = graph.late_fusion[modality](text.logits.repeat(_SAMPLES_PER_TURN, 1), paired_vectors)
        fused_labels = _decode_labels(logits, text).view(_SAMPLES_PER_TURN, -1)
        changed = fused_labels != text_labels
        effects = changed[:, is_neutral], is_negative[fused_labels][:, is_neutral], changed[:, is_emotional]
        percentages = [f"{100 * effect.float().mean():.1f}" for effect in effects]
        rows.append([f"{modality}: {category}", str(len(vectors)), *percentages])
    return rows


def _decode_labels(logits: Tensor, text: TextLogits) -> Tensor:
    """Return the index of the served label for each row of `logits`, which repeat the turns of `text`."""
    scores, text_scores = (
        [
            dict(zip(text.labels, row, strict=True))
            for row in (rows / text.temperature).softmax(dim=1).tolist()
        ]
        for rows in (logits, text.logits)
    )
    emotions = map(decode_emotion, scores, repeat(text.upset_threshold), cycle(text_scores))
    return torch.tensor([text.labels.index(emotion) for emotion in emotions])
