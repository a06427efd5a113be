"""The voice network: from the ASR encoder's states to the emotion logits of an utterance."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, gelu

_POSITIONS_PER_FRAME = 4  # 80 ms, which averages out phonemes and keeps prosody


def pool_frames(states: Tensor) -> Tensor:
    """Average `states`, [..., positions, size], into [..., frames, size]."""
    return avg_pool1d(states.float().mT, _POSITIONS_PER_FRAME, ceil_mode=True).mT


def compute_statistics(x: Tensor, is_valid: Tensor | None = None) -> Tensor:
    """Map `x`, [batch, frames, size], to each feature's mean and log standard deviation, [batch, 2 x size].

    Only the frames where `is_valid`, [batch, frames, 1], count. By default all do.
    """
    weights = torch.ones_like(x[..., :1]) if is_valid is None else is_valid.to(x.dtype)
    frame_counts = weights.sum(dim=1)
    mean = (weights * x).sum(dim=1) / frame_counts
    variance = (weights * (x - mean[:, None]) ** 2).sum(dim=1) / (frame_counts - 1)
    return torch.cat([mean, (variance.sqrt() + 1e-3).log()], dim=1)


class VoiceHead(nn.Module):
    """Attentive statistics pooling, plus a linear discriminant D. With x_t the standardized frames:

    h_t    = gelu(W x_t), then h_t + gelu(conv(h)_t) over three frames
    a_t    = softmax_t(u . h_t)
    m, s   = the mean and standard deviation of h under a
    logits = V [m, s] + D compute_statistics(x)
    """

    mean: Tensor
    std: Tensor
    lda_weight: Tensor

    def __init__(self, input_size: int, hidden_size: int, label_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(input_size))
        self.register_buffer("std", torch.ones(input_size))
        self.register_buffer("lda_weight", torch.zeros(2 * input_size, label_count))
        self.projection = nn.Linear(input_size, hidden_size)
        self.conv = nn.Conv1d(hidden_size, hidden_size, 3, padding=1, padding_mode="replicate")
        self.attention = nn.Linear(hidden_size, 1)
        self.dropout = nn.Dropout(0.3)
        self.classifier = nn.Linear(2 * hidden_size, label_count)

    def forward(self, frames: Tensor, frame_counts: Tensor | None = None) -> Tensor:
        """Map `frames`, [batch, frames, input size], to logits, [batch, labels].

        With `frame_counts`, [batch], the later frames of each utterance are padding, which has no effect.
        """
        x, is_valid = self.standardize_frames(frames), None
        if frame_counts is not None:
            is_valid = (torch.arange(x.shape[1], device=x.device) < frame_counts[:, None])[..., None]
            # The convolution pads an utterance by repeating its last frame.
            last_indices = (frame_counts - 1)[:, None, None].expand(-1, 1, x.shape[2])
            x = torch.where(is_valid, x, x.gather(1, last_indices))
        return self.compute_attention_logits(x, is_valid) + compute_statistics(x, is_valid) @ self.lda_weight

    def standardize_frames(self, frames: Tensor) -> Tensor:
        return (frames - self.mean) / self.std

    def compute_attention_logits(self, x: Tensor, is_valid: Tensor | None = None) -> Tensor:
        """Return the term V [m, s] for the standardized frames `x`, of those where `is_valid`."""
        h = gelu(self.projection(x))
        h = h + gelu(self.conv(h.mT)).mT
        scores = self.attention(h)
        a = (scores if is_valid is None else scores.masked_fill(~is_valid, -torch.inf)).softmax(dim=1)
        m = (a * h).sum(dim=1)
        s = ((a * (h - m[:, None]) ** 2).sum(dim=1) + 1e-5).sqrt()
        logits: Tensor = self.classifier(self.dropout(torch.cat([m, s], dim=1)))
        return logits
