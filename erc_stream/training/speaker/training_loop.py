"""Train the speaker network with additive-margin softmax over the training speakers, on short crops."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, one_hot

from erc_stream.media.audio import Samples
from erc_stream.models.speaker.architecture import EMBEDDING_SIZE
from erc_stream.training.lr_schedule import compute_lr_factor
from erc_stream.training.speaker.batches import Batch, BatchSampler
from erc_stream.training.speaker.network import SpeakerNetwork
from erc_stream.training.speaker.projection import PooledCrops, fit_projection

_CROP_SECONDS = (0.7, 1.0, 1.4, 2.0)
_AUGMENTED_CROP_SECONDS = 1.4
_CLEAN_CROP_SECONDS = 2.5
_MAX_PROJECTION_BATCH_COUNT = 100
_LOGIT_SCALE = 24.0
_WARMUP_FRACTION = 0.05
_REPORT_INTERVAL_STEPS = 200


@dataclass(frozen=True)
class SpeakerRecipe:
    """The hyperparameters. `margin` is subtracted from the cosine of the true class."""

    steps: int = 1_400
    batch_size: int = 96
    learning_rate: float = 4e-3
    weight_decay: float = 0.15
    margin: float = 0.2
    seed: int = 0


def train_network(
    speech: Mapping[str, Samples], recipe: SpeakerRecipe, device: str, report_progress: Callable[[str], None]
) -> dict[str, Tensor]:
    """Train a network, and return the weights that `SpeakerEmbedder` reads.

    Args:
        speech: Each speaker's concatenated speech, at `FEATURE_RATE_HZ`.
        recipe: The hyperparameters.
        device: The torch device.
        report_progress: Receives a line with the loss at regular intervals.
    """
    torch.manual_seed(recipe.seed)
    sampler, network = BatchSampler(speech, recipe.seed), SpeakerNetwork().to(device)
    centroids = nn.Parameter(torch.randn(sampler.class_count, EMBEDDING_SIZE, device=device) * 0.1)
    optimizer = torch.optim.AdamW(
        [*network.parameters(), centroids], weight_decay=recipe.weight_decay, fused=True
    )
    for step in range(1, recipe.steps + 1):
        progress = (step - 0.5) / recipe.steps
        optimizer.param_groups[0]["lr"] = recipe.learning_rate * compute_lr_factor(progress, _WARMUP_FRACTION)
        batch = sampler.sample_batch(recipe.batch_size, _CROP_SECONDS[step % len(_CROP_SECONDS)])
        features, labels = (torch.from_numpy(array).to(device) for array in (batch.features, batch.labels))
        margins = one_hot(labels, len(centroids)) * recipe.margin * min(3 * progress, 1)
        loss = cross_entropy(_LOGIT_SCALE * (network(features) @ normalize(centroids).T - margins), labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if step % _REPORT_INTERVAL_STEPS == 0:
            report_progress(f"step {step:,} of {recipe.steps:,}: loss {float(loss.detach()):.3f}")
    network.eval()
    batches = range(min(recipe.steps, _MAX_PROJECTION_BATCH_COUNT))
    augmented = (sampler.sample_batch(recipe.batch_size, _AUGMENTED_CROP_SECONDS) for _ in batches)
    clean = (sampler.sample_clean_batch(recipe.batch_size // 3, _CLEAN_CROP_SECONDS) for _ in batches)
    weight, bias = fit_projection(
        _pool_crops(network, augmented, device), _pool_crops(network, clean, device)
    )
    projection = {"projection.weight": torch.tensor(weight), "projection.bias": torch.tensor(bias)}
    return network.export_convolutions() | projection


@torch.no_grad()
def _pool_crops(network: SpeakerNetwork, batches: Iterable[Batch], device: str) -> PooledCrops:
    rows = [
        (network.pool_frames(torch.from_numpy(features).to(device)).cpu().numpy(), labels, levels_db)
        for features, labels, levels_db in batches
    ]
    return PooledCrops(*map(np.concatenate, zip(*rows, strict=True)))
