"""Excerpts of conversations: their informative turns, and their routine ones."""

import random
from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from erc_stream.training.data.conversations import Conversation

_MAX_UNABRIDGED_TURN_COUNT = 6
_MIN_UPSET_FRACTION = 0.2
_OTHER_TURN_PROBABILITY = 0.15
_MIN_ROUTINE_TURN_COUNT = 2


def extract_excerpt(conversation: Conversation) -> Conversation:
    """Return the informative turns of `conversation`, with their cause distances adjusted.

    These are the reason, each emotional or slightly upset turn with its causes and its previous turn, and a
    fixed sample of the rest. A short conversation is returned whole.
    """
    if len(conversation) <= _MAX_UNABRIDGED_TURN_COUNT:
        return conversation
    rng, kept_indices = random.Random(str([turn.text for turn in conversation])), set()
    for index, turn in enumerate(conversation):
        if turn.is_emotional or (turn.upset_fraction or 0) >= _MIN_UPSET_FRACTION:
            kept_indices |= {index - distance for distance in (0, 1, *(turn.causes or ()))}
        elif turn.is_reason or rng.random() < _OTHER_TURN_PROBABILITY:
            kept_indices.add(index)
    new_indices = {
        index: new_index for new_index, index in enumerate(sorted(kept_indices & {*range(len(conversation))}))
    }
    turns = []
    for index, new_index in new_indices.items():
        turn = conversation[index]
        causes = turn.causes and frozenset(
            new_index - new_indices[index - distance]
            for distance in turn.causes
            if index - distance in new_indices
        )
        turns.append(replace(turn, causes=causes))
    return tuple(turns)


def find_routine_spans(conversation: Conversation) -> Iterator[slice]:
    """Yield the maximal runs of turns of `conversation` that are labelled as neither the reason nor upset.

    A run has no emotional turn and no cause, and at least `_MIN_ROUTINE_TURN_COUNT` turns.
    """
    cause_indices = {
        index - distance for index, turn in enumerate(conversation) for distance in turn.causes or ()
    }

    def is_routine(index: int) -> bool:
        turn = conversation[index]
        return turn.is_reason is False and not (
            turn.is_emotional or turn.upset_fraction or index in cause_indices
        )

    for is_routine_run, group in groupby(range(len(conversation)), key=is_routine):
        indices = list(group)
        if is_routine_run and len(indices) >= _MIN_ROUTINE_TURN_COUNT:
            yield slice(indices[0], indices[-1] + 1)
