"""The training loop of the face network, with the vote distributions as soft labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import torch
from torch import nn
from torch.nn import functional

from erc_stream.models.face.config import FACE_SIZE_PIXELS, FaceConfig
from erc_stream.models.face.network import build_face_network
from erc_stream.training.face.augmentation import augment_faces
from erc_stream.training.face.ferplus import LABELS, FaceDataset
from erc_stream.training.face.muon import Muon
from erc_stream.training.lr_schedule import compute_lr_factor

_BATCH_SIZE = 256
_MUON_LEARNING_RATE, _ADAM_LEARNING_RATE = 0.03, 0.006
_WARMUP_FRACTION = 0.03
# Progressive resizing: early epochs learn as much at low resolution, at under half the cost.
_LOW_RESOLUTION_PIXELS, _LOW_RESOLUTION_EPOCH_FRACTION = 32, 0.35


@dataclass(frozen=True)
class FaceRecipe:
    """The hyperparameters of `erc-stream train-face`."""

    config: FaceConfig
    epochs: int
    seed: int


def train_network(faces: FaceDataset, recipe: FaceRecipe, device: str) -> Iterator[nn.Module]:
    """Train on `faces`, and yield the network after each epoch. The last one is the result."""
    torch.manual_seed(recipe.seed)
    network = build_face_network(recipe.config, len(LABELS)).to(device).to(memory_format=torch.channels_last)
    muon = Muon(weight for weight in network.parameters() if weight.ndim == 4)
    adam = torch.optim.Adam([weight for weight in network.parameters() if weight.ndim < 4], fused=True)
    images = torch.from_numpy(faces.images).to(device)[:, None]
    soft_labels = functional.normalize(torch.from_numpy(faces.votes[:, : len(LABELS)]).float(), p=1).to(
        device
    )
    steps_per_epoch = ceil(len(faces) / _BATCH_SIZE)
    for epoch in range(recipe.epochs):
        network.train()
        size_pixels = (
            _LOW_RESOLUTION_PIXELS
            if epoch + 1 <= _LOW_RESOLUTION_EPOCH_FRACTION * recipe.epochs
            else FACE_SIZE_PIXELS
        )
        for step, batch in enumerate(torch.randperm(len(faces)).to(device).tensor_split(steps_per_epoch)):
            progress = (epoch + (step + 0.5) / steps_per_epoch) / recipe.epochs
            lr_factor = compute_lr_factor(progress, _WARMUP_FRACTION)
            with torch.device(device):
                augmented = augment_faces(images[batch] / 255, size_pixels)
            torch.autograd.backward(functional.cross_entropy(network(augmented), soft_labels[batch]))
            muon.step(_MUON_LEARNING_RATE * lr_factor)
            adam.param_groups[0]["lr"] = _ADAM_LEARNING_RATE * lr_factor
            adam.step()
            adam.zero_grad()
        yield network.eval()
