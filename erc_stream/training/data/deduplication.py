"""Deduplication of training data against held-out splits and across corpora."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from erc_stream.training.data.conversations import Conversation

# Shorter texts, such as "I don't know what to say", recur by chance.
_MIN_DISTINCTIVE_CHARACTERS = 30
# A text in more training conversations than this is boilerplate, such as a scripted greeting.
_MAX_DISTINCTIVE_OCCURRENCES = 3
_DUPLICATE_TURN_FRACTION = 0.7


def remove_held_out_overlap(
    train: Sequence[Conversation], held_out: Iterable[Conversation]
) -> list[Conversation]:
    """Return the `train` conversations that share no utterance, by id or text, with `held_out`."""
    held_out_keys = {key for conversation in held_out for key in _compute_overlap_keys(conversation)}
    occurrences = Counter(key for conversation in train for key in _compute_overlap_keys(conversation))
    held_out_keys -= {key for key, count in occurrences.items() if count > _MAX_DISTINCTIVE_OCCURRENCES}
    return [
        conversation
        for conversation in train
        if held_out_keys.isdisjoint(_compute_overlap_keys(conversation))
    ]


def merge_duplicate_conversations(
    corpora: Mapping[str, Sequence[Conversation]],
) -> dict[str, list[Conversation]]:
    """Keep each conversation only in the first of `corpora` that has it, with all text variants.

    ECF is largely MELD with expanded contractions. After merging, an epoch includes such a conversation
    once, always with its cause labels, and in either variant.
    """
    texts_by_id: dict[str | None, list[str]] = {}
    unique_conversations = {}
    for name, conversations in corpora.items():
        unique_conversations[name] = [
            conversation
            for conversation in conversations
            if sum(turn.utterance_id in texts_by_id for turn in conversation)
            < _DUPLICATE_TURN_FRACTION * len(conversation)
        ]
        for turn in (turn for conversation in conversations for turn in conversation):
            if turn.utterance_id is not None:
                texts_by_id.setdefault(turn.utterance_id, []).append(turn.text)
    return {
        name: [
            tuple(
                replace(
                    turn,
                    text_variants=tuple(
                        text for text in texts_by_id.get(turn.utterance_id, ()) if text != turn.text
                    ),
                )
                for turn in conversation
            )
            for conversation in conversations
        ]
        for name, conversations in unique_conversations.items()
    }


def _compute_overlap_keys(conversation: Conversation) -> set[str]:
    normalized_texts = (re.sub(r"[\W_]", "", turn.text.lower()) for turn in conversation if turn.emotion)
    utterance_ids = {turn.utterance_id for turn in conversation if turn.utterance_id is not None}
    return utterance_ids | {text for text in normalized_texts if len(text) >= _MIN_DISTINCTIVE_CHARACTERS}
