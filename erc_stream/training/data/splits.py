"""Reading a training run's corpora into train, dev and test splits."""

import random
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from erc_stream.errors import InputError
from erc_stream.pipeline.analyse.valence import get_sentiment
from erc_stream.text.redaction import RedactionConfig
from erc_stream.training.data.conversations import Conversation, Split, split_long_conversations
from erc_stream.training.data.corpora import get_corpus, read_corpus
from erc_stream.training.data.media_features import create_training_feature_source
from erc_stream.training.data.redaction import redact_conversations
from erc_stream.training.text.recipes import SENTIMENTS, Recipe

DEV_FRACTION = 0.15

Splits = dict[Split, list[Conversation]]


def hold_out_dev(splits: Splits, path: Path) -> Splits:
    """Return `splits` of the corpus `path` with a dev split: its own, or 15% of its conversations."""
    if splits["dev"]:
        return splits
    parts = list_labeled_parts(splits["train"], path)
    random.Random(0).shuffle(parts)
    dev_count = max(1, round(DEV_FRACTION * len(parts)))
    return splits | {"train": parts[dev_count:], "dev": parts[:dev_count]}


def list_labeled_parts(conversations: Sequence[Conversation], path: Path) -> list[Conversation]:
    """Return the parts of `conversations`, or raise `InputError` for `path` if none could be held out."""
    parts = list(split_long_conversations(conversations))
    if len(parts) < 2:
        raise InputError(
            f'{path}: at least 2 conversations are required; identify them in a "conversation" column'
        )
    return parts


def list_held_out(corpora: Mapping[str, Splits]) -> list[Conversation]:
    """Return the dev and test conversations of all `corpora`."""
    return [turns for splits in corpora.values() for turns in (*splits["dev"], *splits["test"])]


def read_splits(
    recipe: Recipe,
    paths: Mapping[str, Path],
    device: str,
    redact: bool | RedactionConfig = True,
    hold_out: Callable[[Splits, Path], Splits] = hold_out_dev,
) -> dict[str, Splits]:
    """Read and redact each corpus, in the recipe's order, and attach voice and face features.

    Args:
        recipe: Supplies the corpus order, the labels and the modalities.
        paths: Each corpus's file or directory, by corpus name.
        device: The torch device for feature extraction.
        redact: What to mask; `True` for the default kinds and `False` for nothing.
        hold_out: Creates the splits that a corpus lacks.
    """
    corpora: dict[str, Splits] = {}
    for name in dict.fromkeys([*filter(paths.__contains__, recipe.turns_per_epoch), *paths]):
        path, read_split = paths[name], get_corpus(name).reader
        train = read_corpus(name, path, "train")
        dev, test = (read_split(path, "dev"), read_split(path, "test")) if path.is_dir() else ([], [])
        train, dev, test = (
            redact_conversations(conversations, redact) for conversations in (train, dev, test)
        )
        corpora[name] = hold_out({"train": train, "dev": dev, "test": test}, path)
    all_conversations = [
        conversation
        for splits in corpora.values()
        for conversations in splits.values()
        for conversation in conversations
    ]
    feature_source = create_training_feature_source(all_conversations, recipe.modalities, device)
    return {
        name: {
            split: feature_source.attach_features(map_to_model_labels(conversations, recipe.labels))
            for split, conversations in splits.items()
        }
        for name, splits in corpora.items()
    }


def map_to_model_labels(
    conversations: Sequence[Conversation], labels: Sequence[str]
) -> Sequence[Conversation]:
    """Map emotions to sentiments, as events do, if `labels` are the three sentiments."""
    if set(labels) != set(SENTIMENTS):
        return conversations
    return [
        tuple(replace(turn, emotion=turn.emotion and get_sentiment(turn.emotion)) for turn in conversation)
        for conversation in conversations
    ]
