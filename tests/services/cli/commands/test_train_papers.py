"""Each published architecture is trained by one command, and served by another."""

import json

import pytest
from typer.testing import CliRunner

from erc_services.cli.main import app
from tests.training.sample_corpora import SMALL_ENCODER, write_ecf, write_meld, write_mosi, write_prosody

TRANSCRIPT = "speaker,text\nCy,About my bag.\nDi,We lost your bag.\nCy,I am furious!\n"


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    working_directory = tmp_path_factory.mktemp("papers")
    (
        write_prosody(write_meld(working_directory / "meld")),
        write_ecf(working_directory / "ecf"),
        write_mosi(working_directory / "mosi"),
    )
    (working_directory / "call.csv").write_text(TRANSCRIPT)
    (working_directory / "review.csv").write_text("text\nAnd I hated it\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ERC_CACHE", str(working_directory / "cache"))
        patch.chdir(working_directory)
        yield working_directory


def run_command(*arguments):
    result = CliRunner().invoke(app, [*arguments, "--device", "cpu"])
    assert result.exit_code == 0, result.exception
    return result.stdout


@pytest.mark.parametrize(
    ("recipe", "corpora", "file", "emotion", "causes"),
    [
        ("hcifn-sd", ["meld"], "call.csv", "anger", []),
        ("mer-hgraph", ["meld"], "call.csv", "anger", []),
        ("ter-ca-wgnn", ["mosi"], "review.csv", "negative", []),
        ("multicausenet", ["ecf", "meld"], "call.csv", "anger", [2]),
    ],
)
def test_each_architecture_learns_and_is_served_without_the_corpus_features(
    working_directory, recipe, corpora, file, emotion, causes
):
    corpus_flags = [f"--corpus={name}" for name in corpora]
    run_command(
        "train", recipe, *corpus_flags, "--encoder", SMALL_ENCODER, "--graph-epochs", "15", "--out", recipe
    )
    assert "cannot be computed live" in (working_directory / recipe / "README.md").read_text()

    events = [
        json.loads(line) for line in run_command("analyze", file, "--model", recipe, "--json").splitlines()
    ]
    last_emotion = [event for event in events if event["type"] == "emotion"][-1]
    assert (last_emotion["emotion"], last_emotion["model"], last_emotion["inputs"]) == (
        emotion,
        recipe,
        ["text"],
    )
    assert [event["cause_turn"] for event in events if event["type"] == "cause"] == causes
