"""The protocol that both stages implement and both runners call."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct


class Reject(Struct, frozen=True):
    """A rejected input.

    Attributes:
        conversation: The conversation's id.
        index: The input's index among that conversation's inputs in the batch.
        reason: An error message, which never contains conversation content.
    """

    conversation: str
    index: int
    reason: str


class Stage[State, Input, Output](Protocol):
    """A function of per-conversation state that does no I/O and reads no clock.

    States are bounded msgspec Structs with `conversation`, `epoch`, `ended` and `version` fields.
    """

    def create_state(self, conversation: str, epoch: int, *, lost: bool = False) -> State:
        """Create the initial state of an epoch.

        Args:
            conversation: The conversation's id.
            epoch: Greater than every earlier epoch of that id.
            lost: The conversation's previous state was lost. The first output is then `state_reset`.
        """

    def __call__(
        self, batch: Sequence[tuple[State, Sequence[Input]]]
    ) -> list[tuple[State, list[Output | Reject]]]:
        """Apply each conversation's inputs in order. A conversation appears once in `batch`.

        The stage owns the states in `batch` and may mutate them, even when it raises; callers must use the
        returned states. Outputs do not depend on how inputs are split into batches.
        """
