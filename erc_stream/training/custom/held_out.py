"""Selection of the held-out conversations of a user's data."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from erc_stream.training.data.conversations import Conversation
from erc_stream.training.data.splits import DEV_FRACTION, Splits, list_labeled_parts
from erc_stream.training.text.calibration import MIN_DEV_TURN_COUNT, count_dev_turns

_TEST_FRACTION = 0.2


def split_conversations(
    conversations: Sequence[Conversation], fraction: float = _TEST_FRACTION
) -> tuple[list[Conversation], list[Conversation]]:
    """Return the remaining `conversations`, and the held-out `fraction` of them: at least one of two or more.

    The order is by a hash of the text, so a conversation mostly stays on its side when data is added or
    relabelled, and a bundle from an earlier run has not been trained on the held-out ones.
    """
    ordered = sorted(
        conversations, key=lambda turns: hashlib.sha256(ascii([t.text for t in turns]).encode()).digest()
    )
    held_out_count = min(max(1, round(fraction * len(ordered))), len(ordered) - 1)
    return ordered[held_out_count:], ordered[:held_out_count]


def hold_out_test_and_dev(splits: Splits, path: Path) -> Splits:
    """Return `splits` of the corpus `path` with a test split, and with a dev split if it is large enough.

    The test split selects nothing, so the comparison on it is unbiased.
    """
    train, dev, test = splits["train"], splits["dev"], splits["test"]
    if not test:
        train, test = split_conversations(list_labeled_parts(train, path))
    if not dev:
        remaining, candidates = split_conversations(train, DEV_FRACTION)
        if count_dev_turns(candidates).labeled >= MIN_DEV_TURN_COUNT:
            train, dev = remaining, candidates
    return {"train": train, "dev": dev, "test": test}
