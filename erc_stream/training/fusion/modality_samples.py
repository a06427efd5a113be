"""Outputs of the serving voice and face classifiers, with the annotators' votes for each input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from erc_stream.models.face.classifier import ExpressionClassifier
from erc_stream.models.turns import NEUTRAL
from erc_stream.models.voice.classifier import VoiceEmotionClassifier
from erc_stream.training.data.audio_augmentation import simulate_random_channel, simulate_telephone_channel
from erc_stream.training.face import ferplus
from erc_stream.training.voice import crema_d as crema_tables
from erc_stream.training.voice.datasets import SpeechClip

_MAX_ACTED_CLIP_COUNT = 900
_MAX_FACE_COUNT = 2_500


@dataclass(frozen=True)
class ModalitySamples:
    """The samples of one modality.

    Attributes:
        vectors: The classifier's log-probabilities, [samples, classifier labels].
        votes: The annotators' vote distributions, [samples, labels].
        labels: The column names of `votes`.
        categories: Each sample's acted or majority label, or "ordinary" for speech that is not acted.
    """

    vectors: Tensor
    votes: Tensor
    labels: tuple[str, ...]
    categories: list[str]

    def get_mask(self, *categories: str) -> Tensor:
        """Return a mask of the samples that belong to any of `categories`."""
        return torch.tensor([category in categories for category in self.categories])


def classify_voices(
    classifier: VoiceEmotionClassifier, clips: Sequence[SpeechClip], *, augment: bool
) -> ModalitySamples:
    """Run `classifier` on a sample of the acted `clips`, and on all others.

    Set `augment` for clips on which the classifier was trained: they pass through new random channels.
    """
    rng, labels = np.random.default_rng(1), crema_tables.LABELS
    acted = [clip for clip in clips if clip.votes]
    selected = [acted[index] for index in rng.permutation(len(acted))[:_MAX_ACTED_CLIP_COUNT]]
    selected += [clip for clip in clips if not clip.votes]
    utterances = [
        simulate_random_channel(clip.samples, rng) if augment else simulate_telephone_channel(clip.samples)
        for clip in selected
    ]
    classified = [
        (clip, vector)
        for clip, vector in zip(selected, classifier(utterances), strict=True)
        if vector is not None
    ]
    neutral_votes = tuple(float(label == NEUTRAL) for label in labels)
    return ModalitySamples(
        torch.from_numpy(np.stack([vector for _, vector in classified])),
        torch.tensor([clip.votes or neutral_votes for clip, _ in classified]),
        labels,
        [clip.label if clip.votes else "ordinary" for clip, _ in classified],
    )


def classify_faces(classifier: ExpressionClassifier, faces: ferplus.FaceDataset) -> ModalitySamples:
    """Run `classifier` on a fixed sample of `faces`."""
    selected = np.random.default_rng(1).permutation(len(faces))[:_MAX_FACE_COUNT]
    votes = torch.from_numpy(faces.votes[selected, : len(ferplus.LABELS)]).float()
    return ModalitySamples(
        torch.from_numpy(classifier.classify_faces(list(faces.images[selected]))),
        votes / votes.sum(dim=1, keepdim=True),
        ferplus.LABELS,
        [ferplus.LABELS[index] for index in votes.argmax(dim=1)],
    )
