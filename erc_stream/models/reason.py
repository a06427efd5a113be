"""The reason turn, in which the customer says why they called. It is a cause candidate for the whole call."""

from collections.abc import Sequence

from erc_stream.models.turns import Node

_MIN_PROBABILITY = 0.15
# The first turn to reach this is final: a later one may restate the reason, or raise a second matter.
_FINAL_PROBABILITY = 0.5


def replaces_reason(node: Node, reason: Node | None) -> bool:
    """Return whether `node` becomes the reason, given that the reason among earlier turns is `reason`."""
    if reason is None:
        return node.reason_probability >= _MIN_PROBABILITY
    return reason.reason_probability < min(node.reason_probability, _FINAL_PROBABILITY)


def find_reason_index(nodes: Sequence[Node]) -> int | None:
    """Return the index of the reason turn in `nodes`, which are oldest first, or None if there is none."""
    reason_index = None
    for index, node in enumerate(nodes):
        if replaces_reason(node, None if reason_index is None else nodes[reason_index]):
            reason_index = index
    return reason_index


def select_context_indices(nodes: Sequence[Node], window: int) -> list[int]:
    """Return the indices of the `nodes` that later turns need: the reason, and the last `window`."""
    indices, reason_index = list(range(len(nodes)))[-window:], find_reason_index(nodes)
    return indices if reason_index is None or reason_index in indices else [reason_index, *indices]
