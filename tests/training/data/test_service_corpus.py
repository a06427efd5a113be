import csv
from collections import defaultdict

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from tests.support.paths import REPOSITORY_ROOT

CORPUS_DIRECTORY = REPOSITORY_ROOT / "corpora" / "service"


def read_csv_rows(name):
    return list(csv.DictReader((CORPUS_DIRECTORY / name).read_text(encoding="utf-8").splitlines()))


@pytest.fixture(scope="module")
def calls():
    turns_by_conversation = defaultdict(list)
    for split in "train", "dev", "test":
        for row in read_csv_rows(f"{split}.csv"):
            turns_by_conversation[row["conversation"]].append(row)
    return turns_by_conversation


def test_each_customer_turn_is_labelled_and_no_cause_is_a_later_turn(calls):
    for turns in calls.values():
        for number, turn in enumerate(turns, 1):
            assert bool(turn["emotion"]) == (turn["role"] == "customer")
            assert all(1 <= int(cause) <= number for cause in turn["causes"].split())
            assert not (turn["causes"] and turn["emotion"] in ("", "neutral"))


def test_the_test_calls_are_from_other_trades(calls):
    trades = defaultdict(set)
    for row in read_csv_rows("calls.csv"):
        trades[row["conversation"].startswith("test")].add(row["trade"])

    assert [row["conversation"] for row in read_csv_rows("calls.csv")] == list(calls)
    assert trades[True].isdisjoint(trades[False])


def test_no_call_is_a_near_duplicate_of_another(calls):
    texts = [" ".join(turn["text"] for turn in turns) for turns in calls.values()]
    vectors = TfidfVectorizer(ngram_range=(1, 3), sublinear_tf=True).fit_transform(texts)
    similarity = (vectors @ vectors.T).toarray()
    np.fill_diagonal(similarity, 0)

    assert similarity.max() < 0.2
