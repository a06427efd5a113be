import pytest

from erc_stream import InputError
from erc_stream.pipeline.analyse.alerts.rule_file import load_rules
from tests.support.alerts import write_rule_file
from tests.test_docs import read_code_blocks

EMOTION_RULE = '[rules.upset]\nwhen = "emotion"\nemotions = ["anger"]\n'
EMOTION_LABELS = ["neutral", "joy", "surprise", "sadness", "fear", "disgust", "anger"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (EMOTION_RULE + "abvoe = 0.5", 'rule "upset": unknown key "abvoe"; did you mean "above"?'),
        (EMOTION_RULE + "seconds = 5", 'rule "upset": unknown key "seconds"; choose from'),
        (EMOTION_RULE + "above = 60", 'rule "upset", key "above": expected float <= 1.0'),
        (EMOTION_RULE + "above = nan", 'rule "upset", key "above"'),
        (EMOTION_RULE + 'turns = "2"', 'key "turns": expected int, got str'),
        (EMOTION_RULE + "clear_below = 0.7", 'rule "upset": "clear_below" (0.7) may not exceed "above"'),
        (EMOTION_RULE + "once_above = 0.2", '"once_above" (0.2)'),
        (
            EMOTION_RULE + 'severity = "high"',
            "key \"severity\": cannot be 'high'; choose from info, warning, critical",
        ),
        (EMOTION_RULE + 'roles = ["agent"]', "key \"roles\": cannot be 'agent'; choose from customer"),
        (EMOTION_RULE + "tags = { queue = [] }", 'key "tags"'),
        (EMOTION_RULE + EMOTION_RULE, "is not valid TOML"),
        ('[rules.a]\nwhen = "emotion"', 'rule "a": the key "emotions" is missing'),
        ('[rules.a]\nwhen = "phrase"', 'rule "a": the key "phrases" is missing'),
        ('[rules.a]\nwhen = "phrase"\nphrases = "lawyer"', 'key "phrases": expected array, got str'),
        ('[rules.a]\nwhen = "phrase"\nphrases = ["lawyer", "?!"]', "'?!', which contains no word"),
        ('[rules.a]\nwhen = "missing_phrase"\nphrases = ["a"]\nwithin = 0', 'key "within": expected float >'),
        ('[rules.a]\nwhen = "tags"', 'rule "a": the key "tags" is missing'),
        ('[rules.a]\nwhen = "dead air"', 'key "when": unknown value "dead air"; did you mean "dead_air"?'),
        ('[rules.a]\nwhen = "dead_air"\nseconds = 1', 'key "seconds": expected float >= 5'),
        ('extends = "default"\n[rules.upsett]\nabove = 0.5', 'rule "upsett": the key "when" is missing'),
        ('extends = "other.toml"', '"extends" can only be "default"'),
        ('[rule.a]\nwhen = "dead_air"', 'unknown key "rule"; did you mean "rules"?'),
        ('[[rules]]\nwhen = "dead_air"', "[rules.upset]"),
        ('[rules."\\u001b[2J"]\nwhen = "dead_air"', "a name is"),
        pytest.param("".join(f"[rules.r{n}]\n" for n in range(101)), "100 rules", id="many"),
        pytest.param("#" * 100_000, "100,000 bytes", id="large"),
        pytest.param("a = " + "[" * 20_000, "nested too deeply", id="deep"),
    ],
)
def test_an_error_is_one_line_that_names_its_location(tmp_path, text, expected):
    with pytest.raises(InputError) as raised:
        load_rules(write_rule_file(tmp_path, text))
    message = str(raised.value)
    assert expected in message
    assert message.startswith(str(tmp_path / "rules.toml")) and message.isprintable()


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (None, "cannot be read"),
        (b"", "version = 1"),
        (b"version = true", "version = 1"),
        (b"version = 2\nnew_key = 1", "upgrade erc-stream"),
        ("version = 1".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_missing_or_unsupported_file_is_refused(tmp_path, data, expected):
    if data is not None:
        (tmp_path / "rules.toml").write_bytes(data)
    with pytest.raises(InputError, match=expected):
        load_rules(tmp_path / "rules.toml")


@pytest.mark.parametrize("key", ["clear_below", "above", "once_above"])
@pytest.mark.parametrize("value", [0.05, 0.99])
def test_overriding_one_default_threshold_keeps_the_others_in_order(tmp_path, key, value):
    path = write_rule_file(tmp_path, f'extends = "default"\n[rules.upset]\n{key} = {value}')
    rule = load_rules(path).rules["upset"]
    assert getattr(rule, key) == value
    assert rule.clear_below <= rule.above <= rule.once_above


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = write_rule_file(tmp_path, EMOTION_RULE)
    rules = load_rules(path)
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert load_rules(path) == rules
    assert list(rules.rules) == ["upset"]


def test_labels_are_checked_against_the_vocabulary_and_the_model(tmp_path):
    def check_labels(emotions, labels):
        load_rules(write_rule_file(tmp_path, EMOTION_RULE.replace('["anger"]', emotions))).check_labels(
            labels
        )

    check_labels('["frustration", "anger"]', EMOTION_LABELS)
    check_labels('["livid"]', ["calm", "livid"])
    with pytest.raises(
        InputError, match=r'"emotions": unknown label "frustation"; did you mean "frustration"'
    ):
        check_labels('["anger", "frustation"]', EMOTION_LABELS)
    with pytest.raises(InputError, match="the model has none of these"):
        check_labels('["frustration"]', EMOTION_LABELS)


def test_the_defaults_only_warn_of_a_model_with_other_labels(caplog):
    for labels in EMOTION_LABELS, ["negative", "neutral", "positive"]:
        load_rules().check_labels(labels)
    assert not caplog.text
    load_rules().check_labels(["calm", "livid"])
    assert "livid" in caplog.text


def test_the_manuals_example_changes_drops_and_adds_to_the_defaults(tmp_path):
    (tmp_path / "rules.toml").write_text(read_code_blocks("docs/alerts.md", "toml")[0])
    loaded = load_rules(tmp_path / "rules.toml")
    loaded.check_labels(EMOTION_LABELS)
    assert list(loaded.rules) == [
        "upset",
        "dead-air",
        "still-upset",
        "going-downhill",
        "threat",
        "recording-notice",
        "long-call",
    ]
    assert (loaded.rules["upset"], loaded.rules["dead-air"].seconds) == (load_rules().rules["upset"], 60)
