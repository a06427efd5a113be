"""The training loop of a graph's late fusion layer for voice or face."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.nn import functional

from erc_stream.models.graph.causal_transformer import CausalGraphTransformer
from erc_stream.models.graph.standardizer import Standardizer
from erc_stream.training.fusion.modality_samples import ModalitySamples
from erc_stream.training.fusion.synthetic_pairs import sample_pairs

DEFAULT_STEP_COUNT = 1_500
_TURNS_PER_STEP = 1_024
_LEARNING_RATE = 0.02
_LOGIT_BIAS_L2_WEIGHT = 0.01


class TextLogits(NamedTuple):
    """Text-only predictions, whose probabilities are softmax(logits / temperature)."""

    logits: Tensor  # [turns, labels]
    labels: Sequence[str]
    temperature: float
    upset_threshold: float | None = None


def fit_late_fusion(
    graph: CausalGraphTransformer, modality: str, text: TextLogits, samples: ModalitySamples, step_count: int
) -> None:
    """Fit the `modality` input of `graph` on pairs of `text` and `samples`, for `step_count` steps.

    No other weight changes, so text-only predictions are unaffected.
    """
    standardizer, fusion = cast(Standardizer, graph.standardizers[modality]), graph.late_fusion[modality]
    standardizer.fit(samples.vectors)
    optimizer = torch.optim.Adam(fusion.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, total_steps=step_count)
    for _ in range(step_count):
        text_logits = text.logits[torch.randint(len(text.logits), (_TURNS_PER_STEP,))]
        # Labels are sampled from the model, not the corpus. Otherwise fusion would also learn to undo the
        # class balancing of text training, and a neutral voice would suppress polite frustration.
        text_labels = torch.multinomial((text_logits / text.temperature).softmax(dim=1), 1)[:, 0]
        pairs = sample_pairs(text_labels, text.labels, samples, text_logits.argmax(dim=1) == 0)
        logits = fusion(text_logits, standardizer(pairs.vectors)) / text.temperature
        penalty = sum(weight.square().sum() for weight in fusion.get_submodule("logit_bias").parameters())
        optimizer.zero_grad()
        torch.autograd.backward(
            functional.cross_entropy(logits, pairs.targets) + _LOGIT_BIAS_L2_WEIGHT * penalty
        )
        optimizer.step()
        schedule.step()
