import json
import subprocess

from tests.services.cli.command import COMMAND


def test_demo_detects_the_anger_and_the_agent_turn_that_caused_it():
    result = subprocess.run([*COMMAND, "demo", "--json", "--speed", "100"], capture_output=True, check=True)
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert b"synthetic" in result.stderr
    assert {event["conversation"] for event in events if event.get("sentiment") == "negative"} == {
        "goes-wrong"
    }
    causes = [event for event in events if event["type"] == "cause" and event["emotion"] == "anger"]
    assert any("your problem" in cause["cause_text"] for cause in causes)
