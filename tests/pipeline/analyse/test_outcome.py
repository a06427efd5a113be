import pytest
from msgspec.structs import replace

from erc_stream.pipeline.analyse.alerts.rule_file import load_rules
from erc_stream.pipeline.analyse.replay import replay_events
from erc_stream.records.outcome import assess_summary
from erc_stream.records.status import MAX_OPEN_GAP_COUNT, Gap, GapTracker
from tests.support.alerts import AlertSimulator, write_rule_file


def run_call(*steps, rules="default"):
    """A step is a turn's upset score, or a status code with its `seconds`."""
    call = AlertSimulator(rules)
    for step in steps:
        if isinstance(step, tuple):
            call.add_status(step[0], "caller", seconds=step[1])
        else:
            call.add_turn(step)
    call.add_summary()
    return call


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([0, 0], "calm"),
        ([0, *[("audio_lost", 0.02)] * 200, 0], "calm"),
        ([0, ("paused", None), ("resumed", None), ("delayed", 9.0), 0], "calm"),
        ([0, ("audio_lost", 8.0), 0], "incomplete"),
        ([0, *[("audio_lost", 0.8)] * 3, 0], "incomplete"),
        ([0, ("no_audio", None), ("audio_resumed", None), 0], "incomplete"),
        ([0, ("analysis_skipped", None), 0], "incomplete"),
        ([], "incomplete"),
        ([1, 1, 0, 0, 0], "recovered"),
        ([1, ("state_reset", None), 0, 0, 0], "incomplete"),
        ([0, 1, 0], "upset"),
        ([0, 1, ("timed_out", None)], "upset"),
    ],
)
def test_outcome(steps, expected):
    summary = run_call(*steps).events[-1]
    assert summary.outcome == expected
    assert assess_summary(summary) == (expected, summary.risk)


def test_weak_negative_labels_order_a_calm_call_but_do_not_change_its_outcome():
    calls = AlertSimulator(), AlertSimulator()
    for call, label in zip(calls, ("anger", "neutral"), strict=True):
        for _ in range(3):
            call.add_turn(0.3, label=label)
    weak, neutral = (call.add_summary() for call in calls)
    assert (weak.outcome, neutral.outcome) == ("calm", "calm")
    assert weak.risk > neutral.risk


def test_risk_orders_calls_worst_first():
    calls = [[1, 1, 1], [0, 0, 1], [0, ("timed_out", None)], [1, 0, 0, 0], [0, 0]]
    risks = [run_call(*steps).events[-1].risk for steps in calls]
    assert risks == sorted(set(risks), reverse=True)


def test_replay_recomputes_the_outcome_of_a_summary_without_one(tmp_path):
    *events, summary = run_call(0, ("analysis_failed", None), 1).events
    events.append(replace(summary, outcome=None, risk=None))
    assert list(replay_events(events, load_rules()))[-1] == summary
    assert list(replay_events(events, load_rules(write_rule_file(tmp_path, ""))))[-1].outcome == "incomplete"


def test_an_open_phrase_alert_raises_the_risk_but_does_not_prevent_a_recovery(tmp_path):
    rules = 'extends = "default"\n[rules.legal]\nwhen = "phrase"\nphrases = ["turn 1"]'
    summary = run_call(1, 1, 0, 0, 0, rules=write_rule_file(tmp_path, rules)).events[-1]
    assert [alert.when for alert in summary.open_alerts] == ["phrase"]
    assert (summary.outcome, summary.risk) == ("recovered", 40)


def test_doubtful_words_raise_no_alert_and_clear_none():
    call = AlertSimulator()
    assert call.add_turn(1.0, asr_confidence=0.1) == []
    assert [alert.state for alert in call.add_turn(1.0, asr_confidence=0.9)] == ["raised"]
    assert not any(call.add_turn(joy=1.0, asr_confidence=0.1) for _ in range(4))
    assert call.add_summary().outcome == "upset"


def test_gaps_close_by_speaker_by_reset_and_by_emotion():
    gaps = GapTracker()
    for code, speaker in ("no_audio", "a"), ("no_audio", "b"), ("paused", None), ("audio_resumed", "a"):
        gaps.apply_status(Gap(code, "", speaker))
    assert [(gap.code, gap.speaker) for gap in gaps.open_gaps] == [("no_audio", "b"), ("paused", None)]
    gaps.apply_status(Gap("state_reset", ""))
    assert [gap.code for gap in gaps.open_gaps] == ["paused", "state_reset"]
    gaps.apply_emotion()
    assert [gap.code for gap in gaps.open_gaps] == ["paused"]
    assert gaps.first_loss == Gap("no_audio", "", "a")


def test_open_gaps_are_bounded():
    gaps = GapTracker()
    for index in range(2 * MAX_OPEN_GAP_COUNT):
        gaps.apply_status(Gap("no_audio", "", str(index)))
    assert len(gaps.open_gaps) == MAX_OPEN_GAP_COUNT
