import msgspec
import pytest

from erc_stream import AlertEvent
from tests.support.alerts import AlertSimulator, write_rule_file
from tests.support.output_filters import filter_by_type

PHRASE_RULE = '[rules.a]\nwhen = "phrase"\nphrases = ["lawyer", "cancel my account"]\nroles = ["customer"]\n'
MISSING_RULE = '[rules.a]\nwhen = "missing_phrase"\nphrases = ["this call is recorded"]\nroles = ["agent"]\n'
TIMED_RULE = MISSING_RULE + "within = 30\n"
NOTICE = "Hello. This call is recorded."


@pytest.fixture
def create_call(tmp_path):
    return lambda text: AlertSimulator(write_rule_file(tmp_path, text))


def end_call(call):
    """Return the states of all alerts of `call`, after a late agent turn and the summary."""
    call.add_agent_turn(gap_seconds=60)
    call.add_summary()
    return get_states(call.events)


def get_states(events):
    return [alert.state for alert in filter_by_type(AlertEvent, events)]


def test_a_phrase_raises_once_and_quotes_its_sentence(create_call):
    call, text = create_call(PHRASE_RULE), "Hello there. My Lawyer will call! Goodbye."
    assert call.add_agent_turn(text="Do you have a lawyer?") == []
    [alert] = call.add_turn(text=text)
    assert (alert.message, alert.speaker) == ('the customer said "lawyer"', "caller")
    assert (alert.cause_turn, alert.cause_text, alert.cause_quote) == (2, text, "My Lawyer will call!")
    assert call.add_turn(text="Cancel my account.") == []
    assert call.add_summary().open_alerts == (alert,)


@pytest.mark.parametrize(
    ("interrupt", "expected"),
    [
        (lambda call: None, ["raised"]),
        (lambda call: call.add_agent_turn(text="I see."), ["raised"]),
        (lambda call: call.add_turn(text="Um."), ["raised"]),
        (lambda call: call.add_agent_turn(text="Done. Is there anything else?"), []),
        (lambda call: call.add_status("delayed", gap_seconds=20), []),
        (lambda call: call.add_status("audio_lost", "caller", seconds=2.0), []),
        (lambda call: call.add_turn(text="the pizza and close", asr_confidence=0.1), []),
    ],
    ids=["nothing", "backchannel", "filler", "reply", "long pause", "gap", "doubtful turn"],
)
def test_a_phrase_spans_turns_unless_something_separates_them(create_call, interrupt, expected):
    call = create_call(PHRASE_RULE)
    call.add_turn(text="I want to cancel.")
    interrupt(call)
    assert get_states(call.add_turn(text="My account.")) == expected


def test_neither_two_speakers_nor_doubtful_words_make_a_phrase(create_call):
    call = create_call(PHRASE_RULE)
    call.add_agent_turn(text="Cancel")
    call.add_turn(text="my account")
    call.add_turn(text="lawyer", asr_confidence=0.2)
    assert end_call(call) == []


@pytest.mark.parametrize(("role", "expected"), [("customer", [1]), ("agent", []), ("unknown", [])])
def test_a_phrase_waits_for_its_speakers_role(create_call, role, expected):
    call = create_call(PHRASE_RULE)
    assert call.add_turn(text="A lawyer.", role="unknown") == []
    assert [alert.cause_turn for alert in call.add_turn(role=role)] == expected


def test_a_role_that_only_the_summary_has_raises_a_phrase(create_call):
    call = create_call(PHRASE_RULE)
    call.add_turn(text="A lawyer.", role="unknown")
    call.state.roles["caller"] = "customer"
    assert call.add_summary().alert_counts == {"a": 1}


def test_a_corrected_role_clears_a_phrase(create_call):
    call = create_call(PHRASE_RULE)
    call.add_turn(text="A lawyer.")
    assert call.add_turn(role="unknown") == []
    assert get_states(call.add_turn(role="agent")) == ["cleared"]


def test_other_phrases_reset_the_rule(create_call):
    call = create_call(PHRASE_RULE)
    call.add_turn(text="A lawyer.")
    call.rules = create_call(PHRASE_RULE.replace("lawyer", "attorney")).rules
    assert [alert.message for alert in call.add_turn()] == ["the rule was changed"]


def test_a_missing_phrase_is_raised_after_the_deadline_and_cleared_when_said(create_call):
    call = create_call(TIMED_RULE)
    assert call.add_agent_turn() + call.add_turn(text=NOTICE) + call.add_agent_turn(gap_seconds=20) == []
    [alert] = call.add_agent_turn()
    assert (alert.message, alert.time) == ('"this call is recorded" was not said within 30 s', 30)
    assert get_states(call.add_agent_turn(text=NOTICE)) == ["cleared"]
    assert end_call(call) == ["raised", "cleared"]


@pytest.mark.parametrize(("gap_seconds", "expected"), [(29, []), (31, ["raised", "cleared"])])
def test_the_start_of_the_phrases_first_turn_decides(create_call, gap_seconds, expected):
    call = create_call(TIMED_RULE)
    call.add_agent_turn(text="This call", gap_seconds=gap_seconds)
    call.add_agent_turn(text="is recorded.")
    assert end_call(call) == expected


def test_a_turn_that_overlaps_the_notice_raises_nothing(create_call):
    call = create_call(TIMED_RULE)
    call.add_turn(gap_seconds=31)
    call.add_agent_turn(text=NOTICE, gap_seconds=-9, duration_seconds=14)
    assert end_call(call) == []


def test_a_silence_or_the_customer_alone_passes_the_deadline(create_call):
    silent_call, monologue = create_call(TIMED_RULE), create_call(TIMED_RULE)
    assert silent_call.add_agent_turn() + silent_call.add_silence(25) == []
    assert get_states(silent_call.add_silence(30)) == ["raised"]
    assert get_states(monologue.add_turn(gap_seconds=45)) == ["raised"]


@pytest.mark.parametrize(
    ("rule", "duration_seconds", "expected"),
    [
        (TIMED_RULE, 20, {}),
        (TIMED_RULE, 35, {"a": 1}),
        (TIMED_RULE, 0, {"a": 1}),
        (MISSING_RULE, 20, {"a": 1}),
    ],
    ids=["before the deadline", "after it", "no times", "no deadline"],
)
def test_the_end_of_a_conversation_decides_a_missing_phrase(create_call, rule, duration_seconds, expected):
    call = create_call(rule)
    assert call.add_agent_turn(gap_seconds=0, duration_seconds=duration_seconds) == []
    assert call.add_summary().alert_counts == expected


@pytest.mark.parametrize(
    ("code", "speaker", "fields", "expected"),
    [
        ("paused", None, {}, []),
        ("state_reset", None, {"gap_seconds": 100}, []),
        ("no_audio", "desk", {}, []),
        ("analysis_failed", "desk", {}, []),
        ("audio_lost", "new channel", {"seconds": 3.0}, []),
        ("audio_lost", "desk", {"seconds": 0.1}, ["raised"]),
        ("audio_lost", "caller", {"seconds": 3.0}, ["raised"]),
        ("paused", None, {"gap_seconds": 25}, ["raised"]),
        ("delayed", None, {}, ["raised"]),
    ],
)
def test_no_phrase_is_missing_if_a_gap_may_hold_it(create_call, code, speaker, fields, expected):
    call = create_call(TIMED_RULE)
    call.add_agent_turn()
    call.add_turn()
    call.add_status(code, speaker, **fields)
    assert end_call(call) == expected


@pytest.mark.parametrize(("text", "expected"), [("the skull is wreck ordered", []), ("Hey you", ["raised"])])
def test_no_phrase_is_missing_if_a_doubtful_sentence_may_hold_it(create_call, text, expected):
    call = create_call(TIMED_RULE)
    call.add_agent_turn(text=text, asr_confidence=0.2)
    assert end_call(call) == expected


@pytest.mark.parametrize(("role", "expected"), [("agent", []), ("unknown", []), ("customer", ["raised"])])
def test_a_notice_by_an_unknown_role_counts_until_the_role_is_known(create_call, role, expected):
    call = create_call(TIMED_RULE)
    call.add_turn(text=NOTICE, role="unknown")
    assert call.add_turn(role="unknown", gap_seconds=60) == []
    call.add_turn(role=role)
    assert end_call(call) == expected


def test_a_notice_before_the_tags_or_before_the_rule_is_not_missing(create_call):
    tagged_call, restarted_call = create_call(TIMED_RULE + 'tags = ["sales"]'), create_call("")
    for call in tagged_call, restarted_call:
        call.add_agent_turn(text=NOTICE)
    restarted_call.rules = tagged_call.rules
    for call in tagged_call, restarted_call:
        call.add_turn(tags=["sales"])
        assert end_call(call) == []


def test_the_state_does_not_grow_with_the_conversation(create_call):
    call, sizes = create_call(PHRASE_RULE + MISSING_RULE.replace("rules.a", "rules.b")), []
    for _ in range(20):
        call.add_turn(text="one more sentence without any of those words in it")
        sizes.append(len(msgspec.msgpack.encode(call.state.alerts)))
    assert sizes[-1] == sizes[1]
