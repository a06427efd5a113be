import pytest

from erc_services.history.actions import add_action, list_actions, list_actions_since, read_corrected_calls
from erc_services.history.audit import AuditEntry, add_audit_entry, list_audit_entries
from erc_services.history.filters import ALL_CALLS, CallFilter
from erc_services.history.keys import compute_epoch_key
from erc_stream.errors import InputError
from tests.support.event_builder import EventBuilder
from tests.support.history import store_calls

KEY = compute_epoch_key("c", 1)


def test_actions_on_any_epoch_belong_to_the_call_even_before_it_is_stored(history):
    later_key = compute_epoch_key("c", 2)
    first = add_action(history, KEY, "c", kind="acknowledgement", value="c:1:8", user_name="ann")
    history.clock.now += 10
    second = add_action(history, later_key, "c", kind="note", value="Called back", user_name="bob")
    other = add_action(history, compute_epoch_key("d", 1), "d", kind="note", value="Other", user_name="bob")
    assert list_actions(history, [KEY]) == [first]

    store_calls(history, *(EventBuilder("c", epoch=epoch).add_escalation() for epoch in (1, 2)))
    assert list_actions(history, [KEY]) == list_actions(history, [later_key]) == [first, second]
    assert list_actions_since(history, history.clock()) == [second, other]
    assert list_actions_since(history, 0, after_id=second.id) == [other]


def test_training_gets_the_latest_correction_of_each_customer_turn(history):
    store_calls(history, *(EventBuilder(name, epoch=1).add_escalation().add_summary() for name in "cd"))
    for kind, turn, value in [
        ("emotion", 3, "sadness"),
        ("emotion", 3, "frustration"),
        ("emotion", 2, "anger"),  # the agent's
        ("emotion", 9, "anger"),  # no such turn
        ("cause", 3, "1"),
        ("cause", 1, ""),
        ("note", 1, "Not a correction"),
    ]:
        add_action(history, KEY, "c", kind=kind, turn=turn, value=value, user_name="ann")

    (call,) = read_corrected_calls(history, ALL_CALLS)
    assert (call.emotions, call.causes) == ({3: "frustration"}, {3: 1, 1: None})
    assert [turn.result and turn.result.emotion for turn in call.turns] == ["neutral", None, "anger"]
    assert list(read_corrected_calls(history, CallFilter(allowed_tags=frozenset({"vip"})))) == []


def test_an_invalid_action_is_refused_with_its_reason(history):
    for kind, turn, value, reason in [
        ("note", None, " ", "is empty"),
        ("note", None, "x" * 4_001, "limit is 4,000"),
        ("emotion", None, "anger", "requires a turn"),
        ("emotion", 2**70, "anger", "turn must be"),
        ("cause", 2, "3", "from 1 to 2"),
        ("cause", 2, "first", "from 1 to 2"),
    ]:
        with pytest.raises(InputError, match=reason):
            add_action(history, KEY, "c", kind=kind, turn=turn, value=value, user_name="ann")
    assert list_actions(history, [KEY]) == []


def test_the_audit_log_is_filtered_by_time_user_and_conversation(history):
    entries = [
        AuditEntry(
            created_at=1, user_name="ann", action="view", conversation="c", client_address="127.0.0.1"
        ),
        AuditEntry(created_at=2, user_name="bob", action="export", detail="CSV"),
        AuditEntry(created_at=3, user_name="ann", action="view", conversation="d"),
    ]
    for entry in entries:
        add_audit_entry(history, entry)

    assert list_audit_entries(history) == entries
    assert list_audit_entries(history, limit=2) == entries[1:]
    assert list_audit_entries(history, since=2, until=3) == [entries[1]]
    assert list_audit_entries(history, user_name="ann") == entries[::2]
    assert list_audit_entries(history, conversation="c") == entries[:1]
