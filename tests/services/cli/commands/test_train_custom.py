"""`train custom` on the default bundle. Only the graph is trained, so that one encoder export serves all."""

import csv

import numpy as np
import pytest
from typer.testing import CliRunner

from erc_services.cli.corrections import convert_corrected_call
from erc_services.cli.main import app
from erc_services.history.actions import add_action, read_corrected_calls
from erc_services.history.database import History
from erc_services.history.filters import ALL_CALLS
from erc_services.history.keys import compute_epoch_key
from erc_stream.models.bundle import open_bundle
from erc_stream.models.predictor import load_predictor
from erc_stream.models.turns import TurnInput
from erc_stream.training.data import feature_cache
from tests.support.event_builder import EventBuilder
from tests.support.history import store_calls

ITEMS = ("car", "bill", "order", "room", "phone", "seat", "card", "parcel", "router", "ticket")


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def run_train(tmp_path, cache_directory, monkeypatch):
    monkeypatch.setattr(feature_cache, "get_cache_directory", lambda: cache_directory)
    monkeypatch.chdir(tmp_path)
    flags = ["--out", "tuned", "--epochs", "0", "--graph-epochs", "8", "--device", "cpu"]
    return lambda *arguments, **options: CliRunner().invoke(app, ["train", *arguments, *flags], **options)


@pytest.fixture
def history(tmp_path):
    with History(str(tmp_path / "history.db"), create=True) as opened:
        opened.prepare()
        yield opened


def add_correction(history, conversation, kind, turn, value):
    key = compute_epoch_key(conversation, 1)
    add_action(history, key, conversation, kind=kind, turn=turn, value=value, user_name="ann")


def predict_turns(predictor, *texts, **features):
    batch = [((), [TurnInput("customer", text, **features)]) for text in texts]
    return [prediction for [prediction] in predictor.predict(batch)]


def test_a_small_file_keeps_the_other_labels_the_causes_the_inputs_and_the_thresholds(
    run_train, tmp_path, history
):
    with (tmp_path / "calls.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["conversation", "role", "text", "emotion"])
        for item in ITEMS:
            for kind, text, emotion in [
                ("late", f"My {item} is late again.", "frustration"),
                ("lost", f"You people lost my {item}!", "frustration"),
                ("asks", f"I have a question about my {item}.", "neutral"),
                ("price", f"Is the {item} cheaper elsewhere?", "shopping"),
            ]:
                rows.writerow([f"{item} {kind}", "customer", text, emotion])
    # The history has no corrections, so the run would fail if the variable selected it.
    result = run_train("custom", "--corpus", "calls.csv", env={"ERC_HISTORY": "history.db"})
    assert result.exit_code == 0, result.exception

    base, tuned = open_bundle("support"), open_bundle("tuned")
    assert tuned.labels == (*base.labels, "shopping")
    for name in ("live_inputs", "cause_threshold", "upset_threshold", "temperature", "languages"):
        assert getattr(tuned.config, name) == getattr(base.config, name)
    for text in (result.stdout, (tmp_path / "tuned" / "README.md").read_text()):
        assert "8 labelled turns in 8 conversations. That is too few" in text
        assert f"The cause threshold stays {base.config.cause_threshold}" in text
        assert "weighted F1" not in text

    predictor = load_predictor("tuned", "cpu")
    texts = ("I'm terrified that someone has my card.", "Wonderful, I'm so happy!", "Thank you for calling.")
    expected = [prediction.emotion for prediction in predict_turns(load_predictor("support", "cpu"), *texts)]
    assert [prediction.emotion for prediction in predict_turns(predictor, *texts)] == expected
    assert predict_turns(predictor, "Is the sofa cheaper elsewhere?")[0].emotion == "shopping"
    voice = np.zeros(base.config.graph.voice_size, np.float32)
    [prediction] = predict_turns(predictor, "Okay.", voice=voice)
    assert prediction.inputs == ("text", "voice")
    assert prediction.scores["shopping"] < 0.2


def test_corrections_are_learned_and_the_gain_is_measured_on_held_out_calls(run_train, history, tmp_path):
    texts = [
        f"Please send me the {noun} for my {item}." for item in ITEMS for noun in ("form", "code", "link")
    ]
    for text in texts:
        call = EventBuilder(text, epoch=1).add_turn("Hello.", "neutral").add_turn(text, "neutral")
        store_calls(history, call)
        add_correction(history, text, "emotion", 2, "confusion")
    result = run_train("custom", "--history", "history.db")
    assert result.exit_code == 0, result.exception

    card = (tmp_path / "tuned" / "README.md").read_text()
    assert "| Emotions, accuracy | 0.0 (0 to 39) | 100.0 (61 to 100) |" in card
    assert "0 of 6 uncorrected turns changed" in result.stdout
    assert "--history history.db" in card
    assert "Please send" not in card


def test_only_corrected_turns_become_labels(history):
    call = EventBuilder("c", epoch=1).add_escalation().add_turn("Fine.", "joy", causes=[4])
    store_calls(history, call.add_turn("Well.", "sadness", causes=[5]).add_turn("Bye.", "joy", causes=[6]))
    for correction in [("cause", 3, "1"), ("emotion", 4, "frustration"), ("cause", 5, "")]:
        add_correction(history, "c", *correction)
    [turns] = map(convert_corrected_call, read_corrected_calls(history, ALL_CALLS))
    assert [(turn.emotion, turn.causes) for turn in turns] == [
        (None, None),
        (None, None),
        ("anger", {2}),
        ("frustration", None),
        ("sadness", set()),
        (None, None),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["custom"], "no training data"),
        (["custom", "--history", "history.db"], "has no corrections"),
        (["support", "--history", "history.db"], "need the recipe custom"),
    ],
)
def test_a_run_without_usable_data_is_refused_before_it_writes(
    run_train, history, tmp_path, arguments, message
):
    assert message in str(run_train(*arguments).exception)
    assert not (tmp_path / "tuned").exists()
