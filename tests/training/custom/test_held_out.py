from pathlib import Path

import pytest

from erc_stream.training.custom.held_out import hold_out_test_and_dev, split_conversations
from erc_stream.training.data.conversations import LabeledTurn


def build_conversations(count):
    return [(LabeledTurn("customer", f"Turn {index}", "joy"),) for index in range(count)]


@pytest.mark.parametrize(
    ("count", "expected"), [(2, [1, 0, 1]), (40, [32, 0, 8]), (800, [640, 0, 160]), (1_000, [680, 120, 200])]
)
def test_splits_are_disjoint_and_a_small_dev_split_is_not_created(count, expected):
    conversations = build_conversations(count)
    splits = hold_out_test_and_dev({"train": conversations, "dev": [], "test": []}, Path("calls.csv"))
    assert [len(split) for split in splits.values()] == expected
    assert {turns for split in splits.values() for turns in split} == {*conversations}


def test_given_splits_are_kept():
    conversations = build_conversations(30)
    splits = {"train": conversations[:10], "dev": conversations[10:20], "test": conversations[20:]}
    assert hold_out_test_and_dev(splits, Path("calls")) == splits


def test_added_data_moves_few_training_conversations_to_the_held_out_side():
    earlier_train, _ = split_conversations(build_conversations(500))
    _, later_test = split_conversations(build_conversations(1_000))
    assert len({*earlier_train} & {*later_test}) < 0.05 * len(later_test)
