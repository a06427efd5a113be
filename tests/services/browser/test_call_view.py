"""The call view's reading position and layout."""

from itertools import combinations

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from tests.support.event_builder import EventBuilder

GET_BOXES_SCRIPT = "(elements) => elements.map((element) => element.getBoundingClientRect().toJSON())"


@pytest.fixture
def call(page, dashboard):
    """A call of 30 turns, open in the page."""
    call = dashboard.start_call("c")
    for index in range(15):
        call.add_agent_turn(f"Question {index}.").add_turn(f"Answer {index}.", "neutral")
    page.goto(f"{dashboard.url}#call=c")
    expect(find_turn(page, 30)).to_be_in_viewport()
    return call


def find_turn(page, number):
    return page.locator(f'[data-turn="{number}"]')


def test_following_a_recent_cause_stops_the_scrolling_until_the_jump_to_the_latest_turn(page, call):
    call.add_agent_turn("That is your problem.").add_turn("How dare you!", "anger", causes=[31]).add_alert(
        cause=31
    )
    page.get_by_role("button", name="Cause, desk (agent), turn 31").click()
    for _ in range(15):
        call.add_agent_turn("More.")
    expect(find_turn(page, 47)).to_be_attached()
    expect(find_turn(page, 31)).to_be_in_viewport()
    expect(find_turn(page, 31)).to_be_focused()

    page.get_by_role("button", name="Jump to latest").click()
    call.add_agent_turn("The latest.")
    expect(find_turn(page, 48)).to_be_in_viewport()
    expect(page.get_by_role("button", name="Jump to latest")).to_be_hidden()


def test_the_transcript_keeps_following_when_a_notice_or_an_alert_shrinks_it(page, call):
    call.add_status("paused").add_alert(cause=1)
    expect(page.locator(".notice")).to_be_visible()
    for _ in range(10):
        call.add_agent_turn("More.")
    expect(find_turn(page, 40)).to_be_in_viewport()


def test_a_reconnection_keeps_the_reading_position_and_the_focus(page, dashboard, call):
    call.add_turn("How dare you!", "anger", causes=[3])
    find_turn(page, 31).get_by_role("button", name="turn 3").click()
    scroll_top = page.locator(".scroll-area").evaluate("(element) => element.scrollTop")
    dashboard.stop()
    expect(page.locator(".banner")).to_contain_text("lost the server")
    dashboard.start(call.events)
    call.add_agent_turn("After the restart.")
    expect(find_turn(page, 32)).to_be_attached()
    expect(find_turn(page, 3)).to_be_focused()
    assert page.locator(".scroll-area").evaluate("(element) => element.scrollTop") == scroll_top


def test_a_cause_link_keeps_the_focus_when_the_alerts_change(page, call):
    call.add_alert(cause=1)
    link = page.get_by_role("button", name="Cause, desk (agent), turn 1")
    link.focus()
    call.add_alert(rule="other", severity="warning")
    expect(page.locator(".alert")).to_have_count(2)
    expect(link).to_be_focused()


def test_many_alerts_leave_room_for_the_transcript_and_no_chart_labels_overlap(page, call):
    for emotion in "frustration", "anger", "disgust":
        call.add_turn("No.", emotion, causes=[1]).add_alert(cause=1).add_turn("Well.", "surprise").add_alert(
            "cleared"
        )
    for rule in "upset", "worsening", "dead-air":
        call.add_turn("No.", "frustration", causes=[1]).add_alert(cause=1, rule=rule)
    expect(page.locator(".alert:visible")).to_have_count(3)
    expect(page.locator(".alerts summary")).to_have_text("3 cleared alerts")
    for width in 1280, 400:
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate("async () => { for (let i = 0; i < 3; i++) await new Promise(requestAnimationFrame); }")
        pane = page.locator(".scroll-area").bounding_box()
        assert pane["height"] >= 300 and pane["y"] + pane["height"] <= 801
        for a, b in combinations(page.locator(".plot text").evaluate_all(GET_BOXES_SCRIPT), 2):
            is_apart = a["right"] <= b["left"] or b["right"] <= a["left"]
            assert is_apart or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]


def test_doubtful_words_are_marked(page, dashboard):
    events = EventBuilder("c").add_agent_turn("Clear.").add_agent_turn("Garbled.").events
    for event, confidence in zip(events, (0.95, 0.1), strict=True):
        dashboard.publish(replace(event, asr_confidence=confidence))
    page.goto(f"{dashboard.url}#call=c")
    expect(page.locator(".low-confidence p")).to_have_text(["Garbled."])
    expect(page.locator(".confidence-warning")).to_have_text("words doubtful (10% confidence)")
