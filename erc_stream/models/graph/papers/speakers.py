"""Speaker embeddings for speakers who are not known in advance."""

import torch
from torch import Tensor, nn

from erc_stream.models.config import GraphConfig
from erc_stream.models.graph.edges import Edges


class SpeakerEmbedding(nn.Module):
    """Assigns embedding slots to speakers in order of first appearance.

    A slot is freed when its speaker has no turn in the window, since only the window is stored. So any
    number of speakers fit in window + 1 slots.
    """

    def __init__(self, config: GraphConfig) -> None:
        super().__init__()
        self.vectors = nn.Embedding(config.window + 1, config.width)
        nn.init.normal_(self.vectors.weight, std=0.02)

    def forward(self, past: Tensor, edges: Edges) -> tuple[Tensor, Tensor]:
        """Return each new turn's vector, and a row that holds its slot. `past` is the past turns' rows."""
        windows: list[list[tuple[int, int]]] = [[] for _ in range(edges.turn_count)]
        for source, target, _, is_same_speaker in torch.stack(
            edges.select_edges(edges.distance > 0), dim=1
        ).tolist():
            windows[target].append((source, is_same_speaker))
        slots: list[int] = past[:, 0].long().tolist()
        for window in windows:
            speaker_slots = [slots[source] for source, is_same_speaker in window if is_same_speaker]
            free_slots = set(range(len(window) + 1)) - {slots[source] for source, _ in window}
            slots.append(speaker_slots[0] if speaker_slots else min(free_slots))
        new_slots = torch.tensor(slots[len(past) :], device=past.device)
        vectors = self.vectors(new_slots)
        return vectors, new_slots[:, None].expand_as(vectors).float()
