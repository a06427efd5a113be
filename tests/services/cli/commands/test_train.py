import pytest
from typer.testing import CliRunner

from erc_services.cli.main import app
from erc_stream.errors import InputError
from erc_stream.models.predictor import load_predictor
from erc_stream.models.turns import TurnInput
from tests.training.sample_corpora import SMALL_ENCODER, write_ecf, write_labeled_csv, write_meld


@pytest.fixture
def run_train(tmp_path, monkeypatch):
    monkeypatch.setenv("ERC_CACHE", str(tmp_path / "cache"))
    corpora = [
        f"--corpus=ecf={write_ecf(tmp_path / 'ecf')}",
        f"--corpus=meld={write_meld(tmp_path / 'meld')}",
    ]
    flags = ["--out", str(tmp_path / "mine"), "--encoder", SMALL_ENCODER, "--device", "cpu"]
    return lambda *arguments: CliRunner().invoke(app, ["train", *arguments, *corpora, *flags])


def test_a_trained_bundle_has_a_card_and_serves_what_it_learned(run_train, tmp_path):
    result = run_train("general", "--epochs", "10", "--graph-epochs", "0")
    assert result.exit_code == 0, result.exception
    assert [line[:6] for line in result.stderr.splitlines()] == ["epoch "] * 10

    output_directory = tmp_path / "mine"
    card = (output_directory / "README.md").read_text()
    assert "research only" in card
    assert "| Causes, pair F1 | 100.0 | 100.0 |" in card
    assert "--epochs 10" in card
    assert str(tmp_path) not in card
    assert not (output_directory / "checkpoint.safetensors").exists()

    lines = [("Cy", "About my bag."), ("Di", "We lost your bag."), ("Cy", "I'm furious!")]
    [results] = load_predictor(str(output_directory), "cpu").predict(
        [([], [TurnInput(*line) for line in lines])]
    )
    assert [result.emotion for result in results] == ["neutral", "neutral", "anger"]
    assert results[-1].causes[0][0] == 1

    # The same bundle, fine-tuned_directory on one file with other labels.
    calls, tuned_directory = write_labeled_csv(tmp_path / "calls.csv"), tmp_path / "tuned"
    arguments = [
        "--from",
        output_directory,
        "--corpus",
        calls,
        "--out",
        tuned_directory,
        "--epochs",
        0,
        "--graph-epochs",
        6,
    ]
    result = CliRunner().invoke(app, ["train", "custom", "--device", "cpu", *map(str, arguments)])
    assert result.exit_code == 0, result.exception
    assert "started from the bundle `mine`" in (tuned_directory / "README.md").read_text()
    [results] = load_predictor(str(tuned_directory), "cpu").predict(
        [([], [TurnInput(*line) for line in lines])]
    )
    assert [result.emotion for result in results[::2]] == ["calm", "upset"]


def test_a_non_empty_output_directory_is_not_overwritten(run_train, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "README.md").write_text("mine")
    assert "is not empty" in str(run_train("general").exception)
    assert (tmp_path / "mine" / "README.md").read_text() == "mine"


def test_resuming_needs_a_checkpoint(run_train):
    assert "no checkpoint" in str(run_train("general", "--resume").exception)


def test_an_unknown_recipe_lists_the_known_ones(run_train):
    error = run_train("genral").exception
    assert isinstance(error, InputError)
    assert "choose from custom, general" in str(error)
