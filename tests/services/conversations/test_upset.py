import pytest
from msgspec.structs import replace

from erc_services.conversations.store import ConversationStore
from erc_stream.pipeline.analyse.alerts.rule_file import load_rules
from erc_stream.records.events import EmotionEvent
from tests.support.event_builder import EventBuilder

RULE = load_rules().rules["upset"]
HIGH, MIDDLE, LOW = RULE.above + 0.01, (RULE.above + RULE.calm_threshold) / 2, RULE.calm_threshold / 2


def get_states(*turns, rules=None):
    """Return the card's state after each turn: a label, its scores, and optionally `asr_confidence`."""
    call, store, states = EventBuilder("c"), ConversationStore(rules=rules), []
    for label, scores, *asr_confidence in turns:
        turn, emotion = call.add_turn("Well.", label).events[-2:]
        assert isinstance(emotion, EmotionEvent)
        store.add_event(turn)
        store.add_event(replace(emotion, scores=scores, asr_confidence=next(iter(asr_confidence), None)))
        states.append(store.get_card("c").state)
    return states


@pytest.mark.parametrize(
    ("turn", "expected"),
    [
        (("frustration", {"frustration": MIDDLE}), "calm"),
        (("neutral", {"frustration": HIGH / 2, "anger": HIGH / 2}), "upset"),
        (("anger", {"anger": 0.99}, 0.2), "calm"),
    ],
)
def test_the_summed_score_of_a_trusted_turn_decides_and_not_its_label(turn, expected):
    assert get_states(turn) == [expected]


def test_upset_lasts_until_a_turn_that_the_rule_counts_as_calm():
    turns = [
        ("anger", {"anger": HIGH}),
        ("neutral", {"anger": MIDDLE}),
        ("joy", {"joy": 0.99}, 0.2),
        ("sadness", {"sadness": 0.99}),
        ("neutral", {"anger": LOW}),
    ]
    assert get_states(*turns) == ["upset"] * 4 + ["calm"]


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ('extends = "default"\n[rules.upset]\nabove = 0.3', ["upset", "upset"]),
        ('extends = "default"\n[rules.upset]\nabove = 0.8', ["calm", "calm"]),
        (
            '[rules.happy]\nwhen = "emotion"\nemotions = ["joy"]\n'
            '[rules.angry]\nwhen = "emotion"\nemotions = ["anger"]\nabove = 0.3',
            ["upset", "upset"],
        ),
        ('[rules.long]\nwhen = "duration"\nseconds = 10', ["calm", "upset"]),
        ('extends = "default"\n[rules.upset]\nabove = 0.8\nroles = ["participant"]', ["calm", "upset"]),
    ],
    ids=["lower", "higher", "another name", "no emotion rule", "another role"],
)
def test_upset_follows_the_rule_file(tmp_path, tables, expected):
    (tmp_path / "rules.toml").write_text(f"version = 1\n{tables}\n")
    turns = [("anger", {"anger": 0.4}), ("anger", {"anger": 0.7})]
    assert get_states(*turns, rules=load_rules(tmp_path / "rules.toml")) == expected
