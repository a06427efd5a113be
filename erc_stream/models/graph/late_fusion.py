"""Late fusion of a voice or face vector with the text's emotion logits."""

import torch
from torch import Tensor, nn

_HIDDEN_SIZE = 16
_INITIAL_NEUTRAL_LOGIT = 5.0


class LateFusion(nn.Module):
    """Label 0 is neutral. With z the text logits and v the voice or face vector:

        w  = exp(z + logit_bias(v))
        w' = w, with w_0 distributed over all labels by softmax(neutral_redistribution(v))

    So a confident voice decides a turn whose text is neutral, however confident the text model is. Against
    emotional text, it acts only through the small bias.
    """

    def __init__(self, input_size: int, label_count: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(input_size, _HIDDEN_SIZE), nn.Tanh())
        self.logit_bias, self.neutral_redistribution = (
            nn.Linear(_HIDDEN_SIZE, label_count),
            nn.Linear(_HIDDEN_SIZE, label_count),
        )
        for weight in (*self.logit_bias.parameters(), *self.neutral_redistribution.parameters()):
            weight.data *= 0.1
        self.neutral_redistribution.bias.data[0] = _INITIAL_NEUTRAL_LOGIT

    def forward(self, z: Tensor, v: Tensor) -> Tensor:
        """Map `z`, [turns, labels], and `v`, [turns, input size], to the fused logits."""
        hidden = self.hidden(v)
        z = z + self.logit_bias(hidden)
        redistributed = z[:, :1] + self.neutral_redistribution(hidden).log_softmax(dim=1)
        return torch.cat([redistributed[:, :1], torch.logaddexp(z[:, 1:], redistributed[:, 1:])], dim=1)
