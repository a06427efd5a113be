"""The wall's states, filters and keys, live and in a report."""

import re

from playwright.sync_api import expect

from tests.services.browser.pages import VISIBLE_NAMES, find_card, write_report
from tests.support.event_builder import EventBuilder

IS_CLIPPED_SCRIPT = (
    "(element) => element.scrollWidth > element.clientWidth || element.scrollHeight > element.clientHeight"
)


def build_outcome_calls(start_call):
    return [
        start_call("calm").add_turn("Hello.", "joy").add_summary(),
        start_call("recovered")
        .add_escalation()
        .add_turn("Thanks.", "joy")
        .add_alert("cleared")
        .add_summary(),
        start_call("cut")
        .add_turn("Hello.", "joy")
        .add_status("input_incomplete", message="row 7 has no text")
        .add_summary(),
        start_call("upset").add_escalation().add_summary(),
        start_call("furious")
        .add_escalation()
        .add_turn("Thieves!", "anger")
        .add_turn("Liars!", "anger")
        .add_summary(),
    ]


def test_ended_calls_show_their_outcome_worst_first_and_a_report_lists_what_it_lacks(
    page, dashboard, tmp_path
):
    calls = build_outcome_calls(dashboard.start_call)
    for url in dashboard.url, write_report(tmp_path / "r.html", *calls, input_errors=["a.wav: is empty"]):
        page.goto(url)
        expect(page.locator(VISIBLE_NAMES)).to_have_text(["furious", "upset", "cut", "recovered", "calm"])
        badges = ["Ended upset", "Ended upset", "Incomplete", "Recovered", "Ended calm"]
        expect(page.locator(".badge")).to_have_text(badges)
        expect(find_card(page, "cut")).to_contain_text("Row 7 has no text")
        expect(find_card(page, "furious")).to_contain_text(f"risk {calls[-1].events[-1].risk}")
    expect(page.locator(".input-errors li")).to_have_text(["a.wav: is empty"])


def test_a_call_keeps_its_alert_its_age_and_its_transcript_across_the_idle_timeout(page, dashboard):
    dashboard.store.clock = lambda: 1_000.0
    dashboard.start_call("c").add_escalation().add_status("timed_out").add_summary()
    page.goto(f"{dashboard.url}#call=c")
    expect(page.locator(".card .badge")).to_have_text("Ended upset")
    dashboard.store.clock = lambda: 1_630.0
    dashboard.start_call("c", epoch=1).add_status("state_reset").add_turn("Hello again.", "neutral")
    expect(page.locator(".card .badge")).to_have_text("Needs help")
    expect(page.locator(".card .age")).to_have_text("10 min ago")
    expect(page.locator(".notice")).to_have_text("Incomplete: timed out")
    expect(page.locator(".turn .extent")).to_contain_text(["turn 1", "turn 2", "turn 3", "turn 4"])


def test_a_card_shows_each_tag_and_an_ended_match_is_not_called_no_match(page, dashboard):
    tags = {"queue": "billing and payments", "site": "Leeds north", "tier": "gold", "a": 1, "b": 2}
    dashboard.start_call("live").add_turn("Hello.", "joy")
    dashboard.start_call("over", tags=tags).add_turn("Hello.", "joy").add_summary()
    page.goto(dashboard.url)
    page.get_by_label("Find a call").fill("over")
    expect(page.locator(".empty")).to_have_text("Only ended calls match the filters.")
    visible_tags = find_card(page, "over").locator(".tag:visible")
    expect(visible_tags).to_have_text(
        ["queue: billing and payments", "site: Leeds north", "tier: gold", "+2"]
    )
    for tag in visible_tags.all():
        expect(tag).to_be_in_viewport(ratio=1)


def test_the_focus_moves_to_a_neighbour_when_its_card_leaves_the_filter(page, dashboard):
    first, second = (
        dashboard.start_call(name).add_turn("No.", "frustration") for name in ("first", "second")
    )
    page.goto(dashboard.url)
    page.locator(".counter", has_text="Upset").click()
    find_card(page, "first").focus()
    first.add_turn("Thanks.", "joy")
    expect(find_card(page, "second")).to_be_focused()
    second.add_turn("Thanks.", "joy")
    expect(page.get_by_label("Find a call")).to_be_focused()


def test_escape_and_slash_work_in_a_narrow_window_from_a_field_and_with_alt_graph(page, dashboard):
    dashboard.start_call("c").add_escalation()
    page.goto(f"{dashboard.url}#call=c")
    search = page.get_by_label("Find a call")
    page.locator("body").dispatch_event("keydown", {"key": "/", "ctrlKey": True, "altKey": True})
    expect(search).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator(".call")).to_be_hidden()
    page.set_viewport_size({"width": 400, "height": 800})
    find_card(page, "c").click()
    page.keyboard.press("/")
    expect(search).to_be_focused()


def test_an_id_over_the_length_limit_does_not_disconnect_the_page(page, dashboard):
    page.goto(f"{dashboard.url}#call={'x' * 300}")
    expect(page.locator(".notice")).to_contain_text("not on the dashboard")
    dashboard.start_call("c").add_turn("Hello.", "joy")
    expect(page.locator(".badge")).to_have_text("Calm")


def test_a_printed_report_has_every_call_with_whole_names_and_causes(page, tmp_path):
    long_call = EventBuilder("a-long-name-" * 8).add_agent_turn("That is your problem. " * 12)
    long_call.add_turn("How dare you!", "anger", causes=[1]).add_alert(cause=1).add_summary()
    reused_id = EventBuilder("calm", epoch=1).add_turn("Another caller.", "joy").add_summary()
    page.goto(write_report(tmp_path / "r.html", long_call, *build_outcome_calls(EventBuilder), reused_id))
    pdf = page.pdf()
    assert len(re.findall(rb"/Type /Page\b", pdf)) >= 8

    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.locator(".call h2:visible")).to_have_count(7)
    expect(page.locator(".turn", has_text="Another caller.")).to_be_visible()
    assert not any(
        element.evaluate(IS_CLIPPED_SCRIPT) for element in page.locator(".name, .quote, .card").all()
    )
