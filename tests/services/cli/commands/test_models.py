import json

from typer.testing import CliRunner

from erc_services.cli.main import app


def test_the_shipped_bundle_is_listed_with_its_labels():
    result = CliRunner().invoke(app, ["models"])
    assert result.stdout.startswith("general: ")
    assert "neutral, joy" in result.stdout


def test_json_lists_the_inputs_and_outputs_of_a_bundle():
    metadata = json.loads(CliRunner().invoke(app, ["models", "general", "--json"]).stdout)
    assert (metadata["name"], metadata["inputs"], metadata["causes"]) == ("general", ["text"], True)
    assert metadata["card"].endswith("README.md")
