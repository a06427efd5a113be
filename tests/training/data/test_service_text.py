"""The readers of public service text with this project's labels, and of BRIGHTER."""

import gzip
import json

import pytest

from erc_stream.errors import InputError
from erc_stream.training.data.conversations import LabeledTurn
from erc_stream.training.data.corpora import read_corpus
from erc_stream.training.data.excerpts import extract_excerpt

CHAT = [
    ["customer", "My boots never came."],
    ["action", "Account opened."],
    ["agent", "No refunds."],
    ["customer", "Unbelievable."],
    ["customer", "Not read."],
]
CHAT_LABELS = {
    "id": "7",
    "turn_count": 4,
    "reason": 0,
    "turns": {"3": {"emotion": "anger", "upset": 9, "causes": [2, 0]}},
}


@pytest.fixture
def data_directory(tmp_path):
    call = {"dialogue_id": "1", "turns": [{"speaker_role": "Customer", "utterance": "#Ah no."}]}
    files = {
        "abcd/abcd_v1.1.json.gz": json.dumps({"train": [{"convo_id": 7, "original": CHAT}]}),
        "cfpb/complaints.csv.gz": 'Complaint ID,Consumer complaint narrative\n5,"Hi.\r\nPaid XX/XX/2020."\n',
        **{f"natcs/{name}.jsonl.gz": json.dumps(call) for name in ("banking", "finance", "insurance")},
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(gzip.compress(text.encode()))
    (tmp_path / "labels").mkdir()
    return tmp_path


def write_labels(data_directory, name, *labels):
    (data_directory / f"labels/{name}-train.jsonl").write_text("\n".join(map(json.dumps, labels)))


def test_labels_join_the_published_chat_and_distances_skip_action_rows(data_directory):
    write_labels(data_directory, "abcd", CHAT_LABELS)
    assert read_corpus("abcd", data_directory / "abcd", "train") == [
        (
            LabeledTurn("customer", CHAT[0][1], "neutral", frozenset(), upset_fraction=0, is_reason=True),
            LabeledTurn("agent", CHAT[2][1], None, is_reason=False),
            LabeledTurn(
                "customer", CHAT[3][1], "anger", frozenset({1, 2}), upset_fraction=1, is_reason=False
            ),
        )
    ]


def test_sampled_turns_come_from_each_source_without_its_markup(data_directory):
    label = {"emotion": "neutral", "upset": 3}
    write_labels(
        data_directory,
        "sampled-turns",
        label | {"source": "cfpb", "id": "5", "span": [5, 21]},
        label | {"source": "cfpb", "id": "withdrawn", "span": [0, 3]},
        label | {"source": "natcs", "id": "1", "turn": 0},
    )
    conversations = read_corpus("sampled-turns", data_directory / "labels", "train")
    assert [turn.text for [turn] in conversations] == ["Paid [redacted].", "Ah no."]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": "8"}, "no such conversation"),
        ({"turn_count": 9}, "no such"),
        ({"turn_count": "all"}, "turn_count"),
    ],
)
def test_labels_that_do_not_fit_name_their_line(data_directory, change, message):
    write_labels(data_directory, "abcd", CHAT_LABELS, CHAT_LABELS | change)
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        read_corpus("abcd", data_directory / "abcd", "train")


def test_brighter_keeps_a_second_emotion_and_skips_texts_with_more(tmp_path):
    (tmp_path / "train").mkdir()
    for language in ("deu", "esp", "ptbr"):
        rows = "id,text,anger,disgust,joy\n1,Hola,0,0,0\n2,Qué asco,1,1,0\n3,Todo,1,1,1\n"
        (tmp_path / f"train/{language}.csv").write_text(rows, encoding="utf-8")
    turns = [turn for [turn] in read_corpus("brighter", tmp_path, "train")]
    assert [(turn.emotion, turn.secondary_emotion) for turn in turns] == [
        ("neutral", None),
        ("anger", "disgust"),
    ] * 3


@pytest.mark.parametrize(
    ("emotion", "expected"),
    [("anger", [0.25, 0, 0.75, 0]), ("neutral", [0.25, 0.75, 0, 0]), ("fear", [0, 0.75, 0, 0.25])],
)
def test_the_upset_fraction_is_the_target_of_the_upset_labels(emotion, expected):
    turn = LabeledTurn("customer", "Well?", emotion, upset_fraction=0.75)
    assert turn.compute_target(("neutral", "frustration", "anger", "fear")) == expected


def test_an_excerpt_keeps_each_emotion_with_its_cause():
    turns = [LabeledTurn("customer", f"turn {index}", "neutral", frozenset()) for index in range(60)]
    turns[50] = LabeledTurn("customer", "outburst", "anger", frozenset({45}))
    excerpt = extract_excerpt(tuple(turns))
    index = [turn.text for turn in excerpt].index("outburst")
    [distance] = excerpt[index].causes
    assert len(excerpt) < 30
    assert (excerpt[index - distance].text, excerpt[index - 1].text) == ("turn 5", "turn 49")
