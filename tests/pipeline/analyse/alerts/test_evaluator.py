import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from erc_stream import AlertEvent
from erc_stream.pipeline.analyse.alerts.rule_file import load_rules
from erc_stream.pipeline.analyse.replay import replay_events
from tests.support.alerts import AlertSimulator, add_turns, get_alert_states, write_rule_file
from tests.support.output_filters import filter_by_type

EMOTION_RULE = """[rules.upset]
when = "emotion"
emotions = ["frustration", "anger"]
above = 0.5
turns = 2
once_above = 0.85
clear_valence = 0.6
"""
TREND_RULE = '[rules.trend]\nwhen = "trend"\n'
DEAD_AIR_RULE = '[rules.quiet]\nwhen = "dead_air"\nseconds = 20\n'
LOST_AUDIO_RULE = '[rules.lost]\nwhen = "lost_audio"\n'
DURATION_RULE = '[rules.long]\nwhen = "duration"\nseconds = 10\n'


@pytest.fixture
def create_call(tmp_path):
    return lambda text: AlertSimulator(write_rule_file(tmp_path, text))


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.7, 0.1, 0.1, 0.7, 0.1], "....."),
        ([0.1, 0.6, 0.6], "..!"),
        ([0.9], "!"),
        ([0.84, 0.2], ".."),  # the mean is high enough, but the alert would come on a calm turn
        ([0.9, 0.1, 0.9, 0.4, 0.1, 0.1, 0.9], "!......"),
        ([0.9, 0.1, 0.1, 0.1, 0.6, 0.6], "!..c.!"),
    ],
)
def test_an_emotion_raises_once_and_clears_after_calm_turns(create_call, scores, expected):
    assert add_turns(create_call(EMOTION_RULE), scores) == expected


@pytest.mark.parametrize(
    ("scores", "expected"), [([0.6, 0.1, 0.1, 0.6], "...!"), ([0.6, 0.1, 0.1, 0.1, 0.6], ".....")]
)
def test_a_window_lets_calm_turns_separate_the_upset_ones(create_call, scores, expected):
    assert add_turns(create_call(EMOTION_RULE + "window = 4"), scores) == expected


def test_the_defaults_raise_one_alert_for_a_bad_call_and_none_for_a_mild_one():
    assert add_turns(AlertSimulator(), [0.1, 0.97, 0.3, 0.05, 0.9, 0.97]) == ".!...."
    assert add_turns(AlertSimulator(), [0.1, 0.35, 0.1, 0.1, 0.3, 0.05]) == "......"
    assert add_turns(AlertSimulator(), [0.1, 0.7, 0.1, 0.1]) == "...."


def test_a_pleased_turn_clears_and_the_summary_keeps_what_is_still_raised(create_call):
    call = create_call(EMOTION_RULE)
    [first] = call.add_turn(0.9)
    [cleared] = call.add_turn(0.05, joy=0.9)
    [second] = call.add_turn(0.9)
    summary = call.add_summary()
    assert (cleared.state, cleared.clears, cleared.speaker) == ("cleared", first.id, "caller")
    assert (summary.open_alerts, summary.alert_counts) == ((second,), {"upset": 2})


def test_under_the_defaults_one_positive_turn_does_not_clear_and_two_do():
    call = AlertSimulator()
    assert add_turns(call, [1.0]) + add_turns(call, [0], joy=1.0) + add_turns(call, [0, 1.0]) == "!..."
    assert add_turns(call, [0, 0], joy=1.0) == ".c"


def test_sadness_raises_nothing_but_is_no_recovery(create_call):
    call = create_call(EMOTION_RULE + 'held_by = ["sadness"]')
    assert add_turns(call, [0, 0], sadness=0.9) + add_turns(call, [0.9, 0, 0]) == "..!.."
    assert add_turns(call, [0], sadness=0.9) + add_turns(call, [0, 0, 0]) == "...c"


def test_the_quoted_cause_is_the_other_speakers_turn_or_else_the_outburst(create_call):
    call = create_call(EMOTION_RULE)
    call.add_agent_turn()
    call.add_turn(0.6, causes=[(0, 0.95), (1, 0.5)])
    call.add_agent_turn()
    [alert] = call.add_turn(0.8, causes=[(0, 0.95), (2, 0.4)])
    assert (alert.turn, alert.text) == (4, "turn 4")
    assert (alert.cause_turn, alert.cause_speaker, alert.cause_text) == (1, "desk", "turn 1")
    assert alert.cause_quote == "quote 1"
    assert create_call(EMOTION_RULE).add_turn(0.9, causes=[(0, 0.9)])[0].cause_turn == 1
    assert create_call(EMOTION_RULE).add_turn(0.9)[0].cause_text is None


def test_the_cause_of_an_earlier_dip_is_not_quoted(create_call):
    call = create_call(EMOTION_RULE)
    call.add_agent_turn()
    call.add_turn(0.7, causes=[(1, 0.9)])
    add_turns(call, [0.0, 0.0])
    assert call.add_turn(0.9, causes=[(0, 0.5)])[0].cause_turn == 5


def test_speakers_are_evaluated_separately_and_all_must_recover(create_call):
    call = create_call(EMOTION_RULE)
    assert call.add_turn(0.6, speaker="a") + call.add_turn(0.6, speaker="b") == []
    assert add_turns(call, [0.9], speaker="a") + add_turns(call, [0.9, 0, 0, 0], speaker="b") == "!...."
    assert add_turns(call, [0, 0, 0], speaker="a") == "..c"


def test_roles_limit_a_rule_and_an_agent_is_never_evaluated(create_call):
    call = create_call(EMOTION_RULE + 'roles = ["customer"]')
    assert call.add_agent_turn(upset=0.9) + call.add_turn(0.9, speaker="b", role="unknown") == []
    assert get_alert_states(call.add_turn(0.9) + call.add_turn(0.9, role="agent")) == [
        ("upset", "raised"),
        ("upset", "cleared"),
    ]


def test_lasting_delays_an_alert_and_message_replaces_its_text(create_call):
    call = create_call(EMOTION_RULE + 'lasting = 10\nmessage = "Join"')
    assert add_turns(call, [0.9, 0, 0, 0, 0.9, 0.9, 0.1]) == "......."
    assert call.add_turn(0.5)[0].message == "Join"


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0, 0, 0.4, 0.7, 0.7, 0.7, 0.7, 0.7, 0.7, 0.7, 0, 0, 0], "...!........c"),
        ([0.8] * 6, "......"),
        ([0, 0, 0.5, 0, 0], "....."),
    ],
)
def test_a_trend_is_a_fall_and_holds_while_the_mood_stays_down(create_call, scores, expected):
    assert add_turns(create_call(TREND_RULE), scores) == expected


def test_a_fall_from_joy_to_neutral_is_no_trend(create_call):
    call = create_call(TREND_RULE)
    assert add_turns(call, [0, 0], joy=0.9) + add_turns(call, [0.05, 0.05]) == "...."


def test_duration_raises_once(create_call):
    call = create_call(DURATION_RULE)
    assert add_turns(call, [0] * 5) == "..!.."
    assert call.add_summary().open_alerts[0].time == 10


@pytest.mark.parametrize(
    ("tag_filter", "tags", "applies"),
    [
        ('{ queue = ["billing", "sales"], vip = true }', {"Queue": "Billing", "vip": "true"}, True),
        ('{ queue = "billing", vip = true }', {"queue": "billing"}, False),
        ("{ tier = 3 }", {"tier": "3"}, True),
        ('{ queue = "billing" }', ["queue", "billing"], False),
        ('["vip"]', ["new", "VIP"], True),
        ('["vip"]', None, False),
    ],
)
def test_tags_choose_the_conversations(create_call, tag_filter, tags, applies):
    assert bool(create_call(f"{EMOTION_RULE}tags = {tag_filter}").add_turn(0.9, tags=tags)) == applies
    assert bool(create_call(f"{EMOTION_RULE}unless_tags = {tag_filter}").add_turn(0.9, tags=tags)) != applies


def test_a_tag_of_one_speaker_does_not_make_the_alert_flap(create_call):
    call = create_call('[rules.vip]\nwhen = "tags"\ntags = ["vip"]')
    alerts = [
        call.add_agent_turn(),
        call.add_turn(tags=["vip"]),
        call.add_agent_turn(tags=["desk"]),
        call.add_turn(tags=["vip"]),
    ]
    assert list(map(len, alerts)) == [0, 1, 0, 0]


def test_a_transcripts_silence_is_detected_at_its_end_unless_it_was_not_monitored(create_call):
    call = create_call(DEAD_AIR_RULE)
    assert call.add_turn(gap_seconds=100) + call.add_turn(gap_seconds=19) == []
    raised, cleared = call.add_agent_turn(gap_seconds=25)
    assert (raised.turn, raised.time, cleared.turn, cleared.time) == (2, 145, 3, 150)
    assert call.add_status("paused") + call.add_status("resumed", gap_seconds=60) + call.add_turn() == []
    assert (
        call.add_status("no_audio", "caller") + call.add_agent_turn() + call.add_agent_turn(gap_seconds=60)
        == []
    )


def test_lost_audio_holds_until_every_track_is_back(create_call):
    call = create_call(LOST_AUDIO_RULE)
    [alert] = call.add_status("no_audio", "caller")
    assert (alert.turn, alert.text, alert.speaker) == (0, "", "caller")
    assert call.add_status("no_audio", "desk") + call.add_status("audio_resumed", "caller") == []
    assert get_alert_states(call.add_status("audio_resumed", "desk")) == [("lost", "cleared")]


def test_audio_gaps_add_up_within_the_window(create_call):
    call = create_call(LOST_AUDIO_RULE)
    assert not any(call.add_status("audio_lost", "caller", gap_seconds=10, seconds=1.0) for _ in range(20))
    assert get_alert_states(call.add_status("audio_lost", "caller", seconds=6.0)) == [("lost", "raised")]
    assert call.add_turn(gap_seconds=50) == []
    assert get_alert_states(call.add_turn(gap_seconds=10)) == [("lost", "cleared")]


@pytest.mark.parametrize(
    ("new_rules", "expected"),
    [
        (EMOTION_RULE.replace("turns = 2", "turns = 5").replace("0.85", "0.99") + 'severity = "info"', []),
        (LOST_AUDIO_RULE, ["the rule was removed"]),
        (EMOTION_RULE + 'tags = ["vip"]', ["the rule was changed"]),
        (TREND_RULE.replace("trend]", "upset]"), ["the rule was changed"]),
    ],
    ids=["thresholds", "removed", "tags", "kind"],
)
def test_changing_the_rules_during_a_call_neither_repeats_an_alert_nor_leaves_it_open(
    create_call, new_rules, expected
):
    call = create_call(EMOTION_RULE)
    [raised] = call.add_turn(0.9)
    call.rules = create_call(new_rules).rules
    assert [alert.message for alert in call.add_turn(0.9)] == expected
    add_turns(call, [0, 0, 0])
    _, cleared = filter_by_type(AlertEvent, call.events)
    assert (cleared.clears, cleared.severity) == (raised.id, raised.severity)


@pytest.fixture(scope="module")
def all_rule_types(tmp_path_factory):
    return load_rules(
        write_rule_file(
            tmp_path_factory.mktemp("rules"),
            EMOTION_RULE + TREND_RULE + DEAD_AIR_RULE + LOST_AUDIO_RULE + DURATION_RULE,
        )
    )


TURNS = st.tuples(st.sampled_from(["a", "b"]), st.floats(0, 1), st.sampled_from([0, 1, 30]))
STATUSES = st.sampled_from(["paused", "resumed", "no_audio", "audio_resumed", "audio_lost", "state_reset"])


@settings(max_examples=40)
@given(steps=st.lists(TURNS | STATUSES, min_size=5, max_size=30))
def test_alerts_alternate_and_a_replay_gives_what_the_rules_would_have(all_rule_types, steps):
    calls = AlertSimulator(all_rule_types), AlertSimulator()
    for call in calls:
        for step in steps:
            if isinstance(step, str):
                call.add_status(step, "a", seconds=6.0)
            else:
                call.add_turn(step[1], speaker=step[0], gap_seconds=step[2], causes=[(0, 0.5)])
        call.add_summary()
    for name in all_rule_types.rules:
        alerts = [alert for alert in filter_by_type(AlertEvent, calls[0].events) if alert.rule == name]
        assert [alert.state for alert in alerts] == [("raised", "cleared")[n % 2] for n in range(len(alerts))]
    assert list(replay_events(calls[1].events, all_rule_types)) == calls[0].events


def test_the_alert_state_is_bounded(all_rule_types):
    call, sizes = AlertSimulator(all_rule_types), []
    for _ in range(12):
        for score in 0, 0, 0, 0.9, 0.9:
            call.add_turn(score, causes=[(0, 0.5)], gap_seconds=25)
            call.add_status("audio_lost", "caller", seconds=1.0)
        sizes.append(len(msgspec.msgpack.encode(call.state.alerts)))
    assert sizes[-1] < sizes[2] + 30
