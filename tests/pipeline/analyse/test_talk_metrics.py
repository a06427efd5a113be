from erc_stream.pipeline.analyse.talk_metrics import TalkMetrics
from erc_stream.records.events import Monologue

SENTENCE = "one two three four"


def compute_metrics(*turns):
    metrics = TalkMetrics()
    for speaker, start, end, *text in turns:
        metrics.add_turn(speaker, start, end, text[0] if text else SENTENCE)
    return metrics


def test_shares_go_by_time_or_else_by_words():
    assert compute_metrics(("a", 0, 3), ("b", 3, 4)).get_talk_shares() == {"a": 0.75, "b": 0.25}
    assert compute_metrics(("a", 0, 0), ("b", 0, 0, "one")).get_talk_shares() == {"a": 0.8, "b": 0.2}


def test_the_later_starter_interrupts_whichever_turn_closes_first():
    assert compute_metrics(("a", 0, 5), ("b", 4, 8)).interruptions == {"a": 0, "b": 1}
    assert compute_metrics(("b", 2, 4), ("a", 0, 8)).interruptions == {"a": 0, "b": 1}


def test_a_backchannel_or_a_slight_overlap_is_no_interruption():
    assert compute_metrics(("b", 2, 3, "I see"), ("a", 0, 5), ("b", 4.9, 8)).interruptions == {"a": 0, "b": 0}


def test_dead_air_counts_long_silences_between_turns():
    assert compute_metrics(("a", 50, 51), ("b", 53, 54), ("a", 60, 61)).dead_air == 6


def test_a_turn_that_closes_late_is_subtracted_from_dead_air():
    assert compute_metrics(("a", 0, 1), ("b", 9, 10), ("a", 2, 12)).dead_air == 0
    assert compute_metrics(("a", 0, 1), ("b", 9, 10), ("a", 5, 12)).dead_air == 4


def test_a_monologue_runs_over_turns_until_someone_else_speaks():
    metrics = compute_metrics(
        ("a", 0, 10), ("b", 12, 13, "mm-hm"), ("a", 10, 20), ("b", 21, 22), ("a", 23, 30)
    )
    assert metrics.longest_monologue == Monologue("a", 0, 20)
    assert compute_metrics(("a", 0, 5), ("b", 5.5, 6, "Yes."), ("a", 6.5, 9)).longest_monologue == Monologue(
        "a", 0, 5
    )
