"""The edges of a batch of conversations: directed, speaker-aware and past-only."""

from typing import NamedTuple, cast

import torch
from torch import Tensor


class Edges(NamedTuple):
    """One edge into each new turn from itself, and from each turn of its window.

    `source` indexes the batch's past nodes followed by its new ones; `target` indexes only the new ones.
    Edges are ordered by target and then by distance. Every field is [edges].
    """

    source: Tensor
    target: Tensor
    distance: Tensor
    same_speaker: Tensor

    @property
    def turn_count(self) -> int:
        """The number of new turns. It is valid only while every turn's self-loop is present."""
        count = self.target[-1] + 1
        # An ONNX export would store a Python integer as a constant.
        return cast(int, count) if torch.onnx.is_in_onnx_export() else int(count)

    @property
    def edge_index(self) -> Tensor:
        """torch-geometric's `edge_index`: [2, edges]."""
        return torch.stack([self.source, self.target])

    def select_edges(self, mask: Tensor) -> Edges:
        """Return the edges for which `mask` is true."""
        return Edges(*(field[mask] for field in self))
