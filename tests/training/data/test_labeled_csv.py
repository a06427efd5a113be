import pytest

from erc_stream.errors import InputError
from erc_stream.training.data.conversations import Clip, LabeledTurn
from erc_stream.training.data.corpora import parse_corpus_paths
from erc_stream.training.data.corpora.labeled_csv import read_labeled_csv
from erc_stream.training.data.splits import read_splits
from erc_stream.training.data.training_set import TrainingSet
from erc_stream.training.text.recipes import RECIPES
from tests.training.sample_corpora import write_labeled_csv


def write_and_read_csv(tmp_path, text):
    (tmp_path / "calls.csv").write_text(text, encoding="utf-8")
    return read_labeled_csv(tmp_path / "calls.csv", "train")


def test_a_spreadsheet_export_gives_labels_context_and_causes(tmp_path):
    text = (
        "\ufeffMarch calls\r\nConversation;Role;Text;Emotion;Causes\r\n"
        "7;Agent;No refund.;;\r\n8;customer;Hello;Neutral;\r\n;;;;\r\nTotal;;;;3\r\n"
        "7;customer;What?; ANGER ;1 2.0\r\n"
    )
    assert write_and_read_csv(tmp_path, text) == [
        (
            LabeledTurn("agent", "No refund.", None, frozenset()),
            LabeledTurn("customer", "What?", "anger", frozenset({0, 1})),
        ),
        (LabeledTurn("customer", "Hello", "neutral", frozenset()),),
    ]


def test_a_file_that_names_no_cause_at_all_does_not_label_causes(tmp_path):
    assert write_and_read_csv(tmp_path, "text,emotion,causes\nHi,joy,\n") == [
        (LabeledTurn("speaker", "Hi", "joy"),)
    ]


def test_media_is_found_beside_the_file_and_an_agents_is_never_read(tmp_path):
    text = "text,emotion,role,media,start,end,channel\n"
    text += "Hi,joy,customer,a.wav,0:01,2.5,2\nHi,joy,agent,a.wav,3,4,1\n"
    [turns] = write_and_read_csv(tmp_path, text)
    assert [turn.clip for turn in turns] == [Clip(str(tmp_path / "a.wav"), 1.0, 2.5, 2), None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("words,emotion\nHi,joy\n", 'calls.csv: no "text" column'),
        ("text,label\nHi,joy\n", 'no labels.*"emotion"'),
        ("text,emotion,emotion\nHi,joy,fear\n", 'two "emotion" columns'),
        ("text,emotion\n,joy\n", 'row 2: a label with no "text"'),
        ("text,emotion,causes\nHi,joy,2\n", "row 2: .* from 1 to 1"),
        ("text,emotion,causes\nHi,joy,the fee\n", "row 2: .* turn numbers"),
        ("text,emotion\nHi, there,joy\n", "row 2: 3 cells under 2"),
        (f"text,emotion\nHi,{'x' * 41}\n", "row 2: .* 40 characters"),
    ],
)
def test_a_bad_file_is_refused_with_the_location(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        write_and_read_csv(tmp_path, text)


@pytest.mark.parametrize("name", ["calls.csv", "train.csv"])
def test_with_no_dev_split_whole_conversations_are_held_out(tmp_path, name):
    file = write_labeled_csv(tmp_path / name)
    paths = parse_corpus_paths([str(tmp_path if name == "train.csv" else file)])
    [splits] = read_splits(RECIPES["custom"], paths, "cpu").values()
    assert {split: len(part) for split, part in splits.items()} == {"train": 14, "dev": 2, "test": 0}


def test_a_secondary_label_is_read_and_must_be_a_primary_label_too(tmp_path):
    turns = write_and_read_csv(tmp_path, "text,emotion,Also\nIt broke,neutral, Sadness\nGood,joy,\n")
    assert [turn.secondary_emotion for turn in turns[0]] == ["sadness", None]
    with pytest.raises(InputError, match='"also" has the label "sadness"'):
        TrainingSet(RECIPES["custom"], {"calls": turns}, [])


@pytest.mark.parametrize(("options", "expected"), [({}, "[redacted]"), ({"redact": False}, "Ada Okafor")])
def test_every_split_is_redacted_unless_redaction_is_off(tmp_path, options, expected):
    rows = [f"{index},agent,Your name please?,\n{index},customer,Ada Okafor,joy\n" for index in range(4)]
    (tmp_path / "calls.csv").write_text("conversation,role,text,emotion\n" + "".join(rows))
    [splits] = read_splits(RECIPES["custom"], {"calls": tmp_path / "calls.csv"}, "cpu", **options).values()
    assert [turns[1].text for turns in (*splits["train"], *splits["dev"])] == [expected] * 4
