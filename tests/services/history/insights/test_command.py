import csv
import json

import pytest
from typer.testing import CliRunner

from erc_services.cli.main import app
from erc_services.history.database import History
from erc_stream.errors import ErcError
from tests.support.causes import build_call, build_calls
from tests.support.history import store_calls


@pytest.fixture
def history_path(tmp_path):
    with History(tmp_path / "calls.db", create=True) as history:
        calls = [*build_calls("parcel", 8), *build_calls("charge", 3, outcome="recovered")]
        formula = build_call("=1+1", "@SUM(A1) \x1b[2J\nzyqvorb", tags={"queue": "-2;=3"})
        store_calls(history, *calls, formula, received_at=history.clock() - 60 * 86_400)
    return tmp_path / "calls.db"


def run_insights(history_path, *arguments):
    command = ["insights", "--history", *map(str, [history_path, *arguments])]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_json_is_one_object_with_the_causes_of_old_calls_largest_first(history_path):
    causes = json.loads(run_insights(history_path, "--json"))["causes"]
    assert [cause["conversation_count"] for cause in causes] == [8, 3, 1]
    assert all(cause["label"] and cause["quotes"][0]["text"] for cause in causes)


def test_text_marks_small_samples_and_has_no_control_characters(history_path):
    output = run_insights(history_path)
    assert "    3* Charged" in output
    assert "3 of 3 upset recovered" in output
    assert "\x1b" not in output
    assert "No call matches" in run_insights(history_path, "--tag", "queue=none")


def test_csv_has_one_row_a_call_and_no_formula(history_path, tmp_path):
    for _ in range(2):  # an earlier file is replaced
        causes = json.loads(run_insights(history_path, "--json", "--csv", tmp_path / "calls.csv"))["causes"]
    with (tmp_path / "calls.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {row["conversation"]: row for row in csv.DictReader(file)}
    assert len(rows) == 12
    assert (rows["parcel-0"]["cause"], rows["charge-0"]["outcome"]) == (causes[0]["label"], "recovered")
    assert (rows["'=1+1"]["queue"], rows["'=1+1"]["cause_quote"]) == ("'-2;'=3", "'@SUM(A1)  [2J zyqvorb")


@pytest.mark.parametrize("option", ["--csv", "--report"])
def test_the_history_is_not_overwritten(history_path, option):
    with pytest.raises(ErcError, match="is also an input"):
        run_insights(history_path, option, history_path)
