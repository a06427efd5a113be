from erc_stream.pipeline.scheduling.ticks import TickSource


def test_a_conversation_is_due_when_its_watermark_reaches_its_timer_and_it_has_no_backlog():
    ticks, watermarks = TickSource(), {"due": 5, "early": 4.9, "queued": 9, "cancelled": 9, "postponed": 9}
    for conversation in watermarks:
        ticks.set_due_time(conversation, 5)
    ticks.set_due_time("cancelled", None)
    ticks.set_due_time("postponed", 10)

    assert ticks.get_due_conversations(watermarks.get, lambda name: name == "queued") == ["due"]
    assert ticks.get_due_conversations(watermarks.get, lambda name: False) == ["due", "queued"]
