import json
import re

from typer.testing import CliRunner

from erc_services.cli.main import app
from erc_stream.errors import InputError
from tests.training.sample_corpora import write_ecf, write_labeled_csv, write_meld


def run_evaluate(*arguments):
    return CliRunner().invoke(app, ["evaluate", "--device", "cpu", *arguments])


def test_json_has_one_line_per_corpus_and_causes_only_where_they_are_labelled(tmp_path):
    meld, ecf = write_meld(tmp_path / "meld"), write_ecf(tmp_path / "ecf")
    result = run_evaluate("--corpus", f"meld={meld}", "--corpus", f"ecf={ecf}", "--json")
    first, second = map(json.loads, result.stdout.splitlines())
    assert (first["corpus"], first["split"], first["turns"], first["causes"]) == ("meld", "test", 3, None)
    assert second["labels"]["anger"]["f1"] > 0
    assert second["causes"]["itself_rule_f1"] == 0


def test_the_table_shows_the_baselines(tmp_path):
    result = run_evaluate("--corpus", f"ecf={write_ecf(tmp_path / 'ecf')}", "--split", "dev")
    assert "ecf dev" in result.stdout
    assert "Baseline: an emotional turn causes itself" in result.stdout


def test_a_labelled_file_is_scored_whole_without_its_context_turns_and_plotted(tmp_path):
    calls, plot_path = (
        write_labeled_csv(tmp_path / "calls.csv", "[/b]$calm^$", "anger"),
        tmp_path / "scores.svg",
    )
    result = run_evaluate("--corpus", str(calls), "--picture", str(plot_path))
    assert re.search(r"calls all.*Turns +32 .*precision.*\[/b\]\$calm", result.stdout, re.S)
    assert "calibration error" in plot_path.read_text()


def test_a_wrong_directory_is_an_input_error(tmp_path):
    error = run_evaluate("--corpus", f"meld={tmp_path}").exception
    assert isinstance(error, InputError)
    assert "test_sent_emo.csv" in str(error)
