"""Recurrent cells that run forward over turns, from the state in the last cached node."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from erc_stream.models.graph.edges import Edges


def scan_turns(cell: Callable[[Tensor, Tensor], Tensor], x: Tensor, past: Tensor, edges: Edges) -> Tensor:
    """Return state_i = cell(x_i, state_(i-1)) for each new turn. Before turn 1 the state is zero.

    `past` is the past turns' states. All conversations advance together, one turn per step.
    """
    adjacent = edges.select_edges(edges.distance == 1)
    previous = dict(zip(adjacent.target.tolist(), adjacent.source.tolist(), strict=True))
    state_rows = {turn: row for row, turn in enumerate(range(-len(past), 0), 1)}
    states = torch.cat([past.new_zeros(1, past.shape[1]), past])
    sources = {turn: source - len(past) for turn, source in previous.items()}  # past turns are negative
    turns = [turn for turn in range(len(x)) if sources.get(turn, -1) < 0]
    order, steps = [], []
    while turns:
        rows = [state_rows[sources[turn]] if turn in sources else 0 for turn in turns]
        states = cell(x[turns], states[rows])
        steps.append(states)
        order += turns
        state_rows = {turn: row for row, turn in enumerate(turns)}
        turns = [turn + 1 for turn in turns if sources.get(turn + 1) == turn]
    return torch.cat(steps)[torch.tensor(order).argsort()]


class TurnLstm(nn.Module):
    """A forward LSTM over turns, with a residual connection that preserves each turn's own features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(width, width)

    def forward(self, x: Tensor, past: Tensor, edges: Edges) -> tuple[Tensor, Tensor]:
        """Return the output, [turns, width], and the state, [turns, 2, width]. `past` is such a state."""
        state = scan_turns(self._run_cell, x, past.flatten(1), edges).view(len(x), 2, -1)
        return x + state[:, 0], state

    def _run_cell(self, x: Tensor, state: Tensor) -> Tensor:
        return torch.cat(self.cell(x, state.chunk(2, dim=1)), dim=1)
