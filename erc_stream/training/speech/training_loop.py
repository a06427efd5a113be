"""Self-distillation: the adapted model reads degraded audio in an exact window, and matches the teacher."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from erc_stream.media.audio import Waveform
from erc_stream.training.lr_schedule import compute_lr_factor
from erc_stream.training.speech.batches import generate_batches
from erc_stream.training.speech.network import TrainableWhisper
from erc_stream.training.speech.teacher import DistillationExample

_LOG_INTERVAL_STEPS = 100
_WARMUP_FRACTION = 0.05


@dataclass(frozen=True)
class SpeechRecipe:
    """The hyperparameters of the speech adapter.

    Attributes:
        max_clips: A random sample of this many clips is trained on.
        reference_weight: The share of the target that a clip's transcript gets. The teacher gets the rest.
    """

    steps: int = 360
    max_clips: int = 3_400
    batch_size: int = 10
    learning_rate: float = 7e-4
    rank: int = 16
    reference_weight: float = 0.6
    seed: int = 0


def train_adapter(
    network: TrainableWhisper,
    examples: Sequence[DistillationExample],
    recipe: SpeechRecipe,
    report_progress: Callable[[str], None],
) -> dict[str, Tensor]:
    """Add an adapter to `network`, train it on `examples`, and return its weights."""
    torch.manual_seed(recipe.seed)
    parameters = network.add_adapter(recipe.rank)
    optimizer = torch.optim.AdamW(parameters.values(), recipe.learning_rate, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: compute_lr_factor((step + 0.5) / recipe.steps, _WARMUP_FRACTION)
    )
    batches = generate_batches([e.samples for e in examples], recipe.steps, recipe.batch_size, recipe.seed)
    loss_sum = 0.0
    for step, (indices, waveforms) in enumerate(batches, 1):
        loss = _compute_loss(network, [examples[index] for index in indices], waveforms)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(parameters.values(), 1.0)
        optimizer.step()
        schedule.step()
        loss_sum += loss.item()
        if step % _LOG_INTERVAL_STEPS == 0:
            report_progress(f"step {step} of {recipe.steps}: loss {loss_sum / _LOG_INTERVAL_STEPS:.3f}")
            loss_sum = 0.0
    return {name: parameter.detach() for name, parameter in parameters.items()}


def _compute_loss(
    network: TrainableWhisper, batch: Sequence[DistillationExample], waveforms: Sequence[Waveform]
) -> Tensor:
    """Each token's KL divergence from the teacher, mixed with the cross-entropy of its label."""
    encoder_states = [one for [one] in network.encode(waveforms, [[network.last_layer]] * len(batch))]
    decoder_states = network.decode_forced(encoder_states, [example.tokens for example in batch])
    student = network.compute_log_probabilities(decoder_states)
    teacher = network.compute_log_probabilities(torch.cat([example.teacher_states for example in batch]))
    labels = torch.cat([example.labels for example in batch]).to(network.device)
    label_weights = torch.cat([example.label_weights for example in batch]).to(network.device)
    divergence = (teacher.exp() * (teacher - student)).sum(dim=1)
    return torch.lerp(divergence, -student.gather(1, labels[:, None])[:, 0], label_weights).mean()
