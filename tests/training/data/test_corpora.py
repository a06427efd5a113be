import json
import math

import pytest

from erc_stream.errors import InputError
from erc_stream.training.data.conversations import Clip, LabeledTurn
from erc_stream.training.data.corpora import CORPORA, parse_corpus_paths, read_corpus
from tests.training.sample_corpora import write_iemocap, write_meld, write_mosi, write_prosody

MELD_HEADER = "Sr No.,Utterance,Speaker,Emotion,Dialogue_ID,Utterance_ID\r\n"


def write_and_read_corpus(tmp_path, corpus, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    return read_corpus(corpus, tmp_path, "dev")


def test_meld_is_ordered_by_id_and_its_cp1252_quotes_are_normalized(tmp_path):
    rows = '1,"No, I\x92m not",Bob,Anger,4,10\r\n,,,,,\r\n2,You\u2019re late\u2026,Ann,neutral,4,9\r\n'
    assert write_and_read_corpus(tmp_path, "meld", {"dev_sent_emo.csv": "\ufeff" + MELD_HEADER + rows}) == [
        (
            LabeledTurn("Ann", "You're late...", "neutral", utterance_id="dev_dia4_utt9"),
            LabeledTurn("Bob", "No, I'm not", "anger", utterance_id="dev_dia4_utt10"),
        )
    ]


def test_ecf_gives_causes_as_distances_and_meld_utterance_ids(tmp_path):
    text = "7 2\n(1,2),(2,1),(2,2)\n1 | Ann | fear | Oh , no . | {}\n2 | Bob | joy | Yes ! | {}\n"
    files = {
        "dev.txt": text.format("S1E1: 00:01", "S1E1: 00:02"),
        "all_data_pair_ECFvsMELD.txt": text.format("dev_dia1_utt0", ""),
    }
    assert write_and_read_corpus(tmp_path, "ecf", files) == [
        (
            LabeledTurn("Ann", "Oh, no.", "fear", frozenset({-1}), "dev_dia1_utt0"),
            LabeledTurn("Bob", "Yes!", "joy", frozenset({0, 1})),
        )
    ]


def test_reccon_normalizes_variant_labels_and_skips_causes_outside_the_text(tmp_path):
    turns = [
        {"turn": 1, "speaker": "A", "utterance": "It ' s free .", "emotion": "neutral"},
        {"turn": 2, "speaker": "B", "utterance": "Great !", "emotion": "happines"},
    ]
    turns[1]["expanded emotion cause evidence"] = [1, "b"]
    assert write_and_read_corpus(
        tmp_path, "reccon", {"dailydialog_valid.json": json.dumps({"va_1": [turns]})}
    ) == [
        (
            LabeledTurn("A", "It's free.", "neutral", frozenset()),
            LabeledTurn("B", "Great!", "joy", frozenset({1})),
        )
    ]


def test_goemotions_keeps_comments_with_one_of_our_emotions(tmp_path):
    text = 'Ugh\t2,3\te1\nThanks\t15\te2\nMixed\t2,17\te3\n"A ""fact"""\t27\te4\n'
    kept = [
        (turn.text, turn.emotion)
        for [turn] in write_and_read_corpus(tmp_path, "goemotions", {"dev.tsv": text})
    ]
    assert kept == [("Ugh", "anger"), ('A "fact"', "neutral")]


def test_meld_takes_its_prosody_and_whatever_videos_the_user_has(tmp_path):
    meld = write_prosody(write_meld(tmp_path / "meld"))
    video = meld / "dev_splits_complete" / "dia0_utt2.mp4"
    video.parent.mkdir()
    video.touch()
    [(first, _, last)] = read_corpus("meld", meld, "dev")
    assert (last.voice, last.clip, first.clip) == ((75, 260), Clip(str(video)), None)
    assert math.isnan(first.voice[1])


def test_mosi_is_ordered_by_segment_and_its_label_is_no_feature(tmp_path):
    assert read_corpus("mosi", write_mosi(tmp_path), "test") == [
        (
            LabeledTurn("speaker", "And I loved it", "positive", voice=(1.5, 7), face=(1.5, 7)),
            LabeledTurn("speaker", "And I hated it", "negative", voice=(0.5, 7), face=(0.5, 7)),
        )
    ]


def test_mosi_with_a_short_feature_file_is_refused(tmp_path):
    (write_mosi(tmp_path) / "video" / "video_test0.csv").write_text("1,2,0")
    with pytest.raises(InputError, match=r"video_test0\.csv: not 2 rows"):
        read_corpus("mosi", tmp_path, "test")


def test_iemocap_is_ordered_by_time_and_a_disputed_turn_is_context(tmp_path):
    audio_path = write_iemocap(tmp_path) / "Session5/sentences/wav/Ses05F_impro01/Ses05F_impro01_F001.wav"
    audio_path.parent.mkdir(parents=True)
    audio_path.touch()
    assert len(read_corpus("iemocap", tmp_path, "train")) == 3
    assert read_corpus("iemocap", tmp_path, "test") == [
        (
            LabeledTurn("F", "Excuse me.", "neutral"),
            LabeledTurn("M", "Your forms?", None),
            LabeledTurn("F", "Not again!", "frustration", clip=Clip(str(audio_path))),
        )
    ]


@pytest.mark.parametrize(
    ("corpus", "name", "text", "message"),
    [
        ("meld", "dev_sent_emo.csv", "Text,Speaker\n", r'no "Utterance" column \(found: Text, Speaker'),
        ("meld", "dev_sent_emo.csv", MELD_HEADER, "dev split of meld is empty"),
        ("meld", "dev_sent_emo.csv", MELD_HEADER + "1,Hi,A,glee,0,0", 'line 2: unknown emotion "glee"'),
        ("meld", "dev_sent_emo.csv", MELD_HEADER + "1,Hi,A,joy", "line 2: 4 cells under 6"),
        ("meld", "dev_sent_emo.csv", MELD_HEADER + "1,Hi,A,joy,0,x", "line 2: .* whole numbers"),
        ("meld", "dev_sent_emo.csv", MELD_HEADER + '1,"Hi', "line 2: unexpected end"),
        ("meld", "dev_sent_emo.csv", MELD_HEADER + "1,Hi,A,joy,0,0\n" * 2, "line 3: .* two utterances"),
        ("ecf", "dev.txt", "1 2\n1 | A | joy | Hi | x\n", "line 1: 2 turns announced and 1 found"),
        ("ecf", "dev.txt", "<html>", "line 1: not a header"),
        ("reccon", "dailydialog_valid.json", '{"va_1": [[{"turn": 1}]]}', "missing required field"),
        ("goemotions", "dev.tsv", "Hi,27,e1", "line 1: not a text"),
    ],
)
def test_a_damaged_file_is_refused_with_the_location(tmp_path, corpus, name, text, message):
    with pytest.raises(InputError, match=message):
        write_and_read_corpus(tmp_path, corpus, {name: text})


@pytest.mark.parametrize("corpus", CORPORA)
def test_a_wrong_directory_names_the_missing_file(tmp_path, corpus):
    with pytest.raises(InputError, match=r"directory that contains (the publisher's \w+|train\.csv)"):
        read_corpus(corpus, tmp_path, "train")


@pytest.mark.parametrize(
    "arguments", [["meld="], ["=x"], ["meld=x", "meld=y"], ["a/calls.csv", "b/calls.csv"]]
)
def test_a_bad_corpus_argument_is_refused(arguments):
    with pytest.raises(InputError):
        parse_corpus_paths(arguments)
