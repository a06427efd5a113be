"""The training loop of the voice head.

CREMA-D has twelve sentences and one room, and all ordinary speech is neutral. A model could therefore
learn the shortcut "other words or another room mean neutral", and predict neutral on every real call.
Feature-space augmentation prevents that: per-actor emotion offsets are added to ordinary speech, and
channel offsets to acted speech. Only high-arousal emotions are augmented. Sadness and disgust are too
similar to some speakers' normal voice, so on unfamiliar speech neutral is the safer prediction.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from erc_stream.models.voice.head import VoiceHead
from erc_stream.training.voice.crema_d import LABELS
from erc_stream.training.voice.discriminant import fit_lda
from erc_stream.training.voice.examples import VoiceExample

_NEUTRAL_INDEX = LABELS.index("neutral")
_MIN_WINDOW_FRAMES, _MAX_WINDOW_FRAMES = 10, 36  # the maximum is exclusive
# Tuned on dev: the weights of the two branches' logits, and a bias that keeps ordinary speech neutral.
_NETWORK_WEIGHT, _LDA_WEIGHT, _NEUTRAL_BIAS = 0.7, 0.25, 0.5


@dataclass(frozen=True)
class VoiceRecipe:
    """The hyperparameters of `erc-stream train-voice`.

    Attributes:
        layers: The Whisper encoder layers that the head takes.
        passes: The number of times that each clip is augmented and encoded.
        steps: The number of optimizer steps.
        acted_example_count: Acted windows per batch.
        ordinary_example_count: Ordinary windows per batch.
        offset_example_count: Further ordinary windows per batch, to which an emotion offset is added.
        acted_neutral_weight: The sampling weight of acted neutral speech, relative to an emotion.
        channel_offset_scale: The maximum scale of a channel offset that is added to acted speech.
        soft_label_weight: The weight of the listeners' votes in the target, against the acted label.
        augmented_labels: The labels to which feature-space augmentation applies.
    """

    layers: tuple[int, ...] = (2, 3, 4)
    passes: int = 2
    steps: int = 1_400
    width: int = 128
    learning_rate: float = 2e-3
    weight_decay: float = 0.1
    dropout: float = 0.2
    acted_example_count: int = 48
    ordinary_example_count: int = 13
    offset_example_count: int = 3
    acted_neutral_weight: float = 1.6
    channel_offset_scale: float = 0.7
    soft_label_weight: float = 0.2
    augmented_labels: tuple[str, ...] = ("anger", "joy", "neutral")
    seed: int = 0


class _WindowSampler:
    """Samples batches of equal-length windows. Sets the standardization statistics of `head`."""

    def __init__(self, examples: Sequence[VoiceExample], head: VoiceHead, recipe: VoiceRecipe) -> None:
        self._recipe = recipe
        self._lengths = torch.tensor([len(example.frames) for example in examples])
        self._starts = self._lengths.cumsum(0) - self._lengths
        self._frames = torch.from_numpy(np.concatenate([example.frames for example in examples]))
        sample = self._frames[:: max(len(self._frames) // 20_000, 1)].float()
        # Rounded to float16, as the bundle stores them.
        head.mean, head.std = (
            sample.mean(dim=0).half().float(),
            (sample.std(dim=0) + 1e-3).half().float(),
        )
        means = []
        for frames in torch.split(self._frames, self._lengths.tolist()):
            frames.copy_(standardized := head.standardize_frames(frames.float()))
            means.append(standardized.mean(dim=0))

        is_acted = torch.tensor([example.votes is not None for example in examples])
        labels = torch.tensor([LABELS.index(example.label) for example in examples])
        self._targets = torch.eye(len(LABELS))[labels]
        votes = torch.tensor(
            np.array([example.votes for example in examples if example.votes is not None]),
            dtype=torch.float32,
        )
        self._targets[is_acted] = self._targets[is_acted].lerp(votes, recipe.soft_label_weight)
        frames_by_speaker: Counter[str] = Counter()
        for example in examples:
            frames_by_speaker[example.speaker] += len(example.frames)
        # A speaker with four times the speech is drawn twice as often.
        sampling_weights = (
            self._lengths / torch.tensor([frames_by_speaker[example.speaker] for example in examples]).sqrt()
        )
        self._acted_weights = (
            sampling_weights
            * is_acted
            * torch.where(labels == _NEUTRAL_INDEX, recipe.acted_neutral_weight, 1.0)
        )
        self._ordinary_weights = sampling_weights * ~is_acted
        self._is_augmented = torch.tensor([example.label in recipe.augmented_labels for example in examples])
        example_means = torch.stack(means)
        acted_neutral_mean = example_means[is_acted & (labels == _NEUTRAL_INDEX)].mean(dim=0)
        self._channel_offsets = example_means[~is_acted] - acted_neutral_mean
        self._emotion_offsets, self._emotion_targets = _compute_emotion_offsets(
            examples, example_means, recipe.augmented_labels
        )

    def sample_batch(self) -> tuple[Tensor, Tensor]:
        """Return the inputs [batch, frames, size] and the targets [batch, labels]."""
        recipe, length = self._recipe, int(torch.randint(_MIN_WINDOW_FRAMES, _MAX_WINDOW_FRAMES, ()))
        acted_indices = self._acted_weights.multinomial(recipe.acted_example_count, replacement=True)
        ordinary_indices = self._ordinary_weights.multinomial(
            recipe.ordinary_example_count + recipe.offset_example_count, replacement=True
        )
        indices = torch.cat([acted_indices, ordinary_indices])
        lengths = self._lengths[indices, None]
        window_starts = (torch.rand(len(indices), 1) * ((lengths - length).clamp(min=0) + 1)).long()
        inputs = self._frames[
            self._starts[indices, None] + (window_starts + torch.arange(length)) % lengths
        ].float()
        targets = self._targets[indices]

        acted_count = recipe.acted_example_count
        channel_offsets = self._channel_offsets[torch.randint(len(self._channel_offsets), (acted_count,))]
        scales = recipe.channel_offset_scale * torch.rand(acted_count) * self._is_augmented[acted_indices]
        inputs[:acted_count] += (scales[:, None] * channel_offsets)[:, None]

        first_offset_row = acted_count + recipe.ordinary_example_count
        offset_indices = torch.randint(len(self._emotion_offsets), (recipe.offset_example_count,))
        inputs[first_offset_row:] += self._emotion_offsets[offset_indices, None]
        targets[first_offset_row:] = self._emotion_targets[offset_indices]
        inputs *= (torch.rand(len(inputs), 1, inputs.shape[2]) > recipe.dropout) / (1 - recipe.dropout)
        return inputs, targets


def _compute_emotion_offsets(
    examples: Sequence[VoiceExample], example_means: Tensor, labels: Sequence[str]
) -> tuple[Tensor, Tensor]:
    """Return each actor's emotion means minus that actor's neutral mean, with one-hot targets."""
    rows: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for row, example in enumerate(examples):
        if example.votes is not None and example.label in labels:
            rows[example.speaker, example.label].append(row)
    means = {key: example_means[row_indices].mean(dim=0) for key, row_indices in rows.items()}
    pairs = [(actor, label) for actor, label in means if label != "neutral" and (actor, "neutral") in means]
    offsets = torch.stack([means[actor, label] - means[actor, "neutral"] for actor, label in pairs])
    return offsets, torch.eye(len(LABELS))[[LABELS.index(label) for _, label in pairs]]


def train_head(examples: Sequence[VoiceExample], recipe: VoiceRecipe) -> VoiceHead:
    """Train a head on `examples` with `recipe`. It runs on the CPU, in about a minute."""
    torch.manual_seed(recipe.seed)
    head = VoiceHead(examples[0].frames.shape[1], recipe.width, len(LABELS))
    sampler = _WindowSampler(examples, head, recipe)
    optimizer = torch.optim.AdamW(
        head.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, recipe.learning_rate, recipe.steps, pct_start=0.1
    )
    for _ in range(recipe.steps):
        inputs, targets = sampler.sample_batch()
        optimizer.zero_grad()
        torch.autograd.backward(
            cross_entropy(head.compute_attention_logits(inputs), targets, label_smoothing=0.02)
        )
        optimizer.step()
        schedule.step()
    _add_lda_branch(head, examples)
    return head.eval()


@torch.no_grad()
def _add_lda_branch(head: VoiceHead, examples: Sequence[VoiceExample]) -> None:
    weights, biases = fit_lda(examples, head)
    head.lda_weight.copy_(_LDA_WEIGHT * weights)
    head.classifier.weight.mul_(_NETWORK_WEIGHT)
    head.classifier.bias.mul_(_NETWORK_WEIGHT).add_(_LDA_WEIGHT * biases)
    head.classifier.bias[_NEUTRAL_INDEX] += _NEUTRAL_BIAS
