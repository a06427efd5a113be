import re

from playwright.sync_api import expect

from tests.services.browser.driver import DashboardDriver
from tests.services.browser.pages import MARKUP_PAYLOAD, VISIBLE_NAMES, find_card, write_report
from tests.support.event_builder import EventBuilder


def test_the_wall_puts_the_worst_first_and_filters_by_tag_state_and_name(page, dashboard):
    billing = {"queue": "billing"}
    calm = dashboard.start_call("calm", tags=billing).add_turn("Hello.", "neutral")
    dashboard.start_call("waiting").add_agent_turn("Good morning.")
    dashboard.start_call("paused", tags=["vip"]).add_turn("Hello.", "joy").add_status("paused")
    dashboard.start_call("upset").add_turn("Not again.", "frustration")
    wrong = dashboard.start_call("wrong", tags=billing).add_escalation()
    page.goto(dashboard.url)
    expect(page.locator(VISIBLE_NAMES)).to_have_text(["wrong", "upset", "paused", "waiting", "calm"])
    expect(page.locator(".badge")).to_have_text(["Needs help", "Upset", "Not monitored", "Waiting", "Calm"])
    expect(find_card(page, "wrong")).to_contain_text("That is your problem.")
    expect(find_card(page, "paused")).to_have_css("border-top-style", "dashed")
    expect(page).to_have_title("(1) erc-stream")

    calm.add_turn("This is theft.", "anger").add_alert()
    wrong.add_summary()
    dashboard.start_call("quiet").add_agent_turn("Please hold.").add_alert(
        severity="warning", rule="dead-air"
    )
    expect(page.locator(VISIBLE_NAMES)).to_have_text(["calm", "quiet", "upset", "paused", "waiting", "wrong"])
    expect(find_card(page, "quiet").locator(".badge")).to_have_text("Warning")
    expect(page.get_by_role("log")).to_contain_text("Alert on quiet")

    page.get_by_label("Tag", exact=True).select_option("queue: billing")
    page.reload()
    expect(page.locator(VISIBLE_NAMES)).to_have_text(["calm", "wrong"])
    page.get_by_label("Tag", exact=True).select_option("")
    page.locator(".counter", has_text="Not monitored").click()
    expect(page.locator(VISIBLE_NAMES)).to_have_text(["paused"])
    page.get_by_label("Find a call").fill("nobody")
    expect(page.locator(".empty")).to_have_text("No call matches the filters.")


def test_the_call_view_grows_with_the_call_and_its_arrow_joins_cause_to_emotion(page, dashboard):
    call = (
        dashboard.start_call("c")
        .add_turn("I am calling about a fee.", "neutral")
        .add_agent_turn("That is your problem. " * 12)
    )
    page.goto(f"{dashboard.url}#call=c")
    expect(page.locator(".turn")).to_have_count(2)
    call.add_status("audio_lost", "caller").add_turn("How dare you!", "anger", causes=[3, 2]).add_alert(
        cause=2
    )
    expect(page.locator(".alert")).to_contain_text("That is your problem.")
    expect(page.locator(".emotion")).to_have_text(["neutral 90%", "anger 90%"])
    expect(page.get_by_role("img", name="Emotions in order: neutral, anger")).to_be_visible()
    expect(page.locator(".metrics")).to_contain_text("67% caller (customer)")

    for width in 1280, 400:
        page.set_viewport_size({"width": width, "height": 900})
        arrow = page.locator(".arrow").bounding_box()
        for turn, y in (2, arrow["y"]), (3, arrow["y"] + arrow["height"]):
            name = page.locator(f'[data-turn="{turn}"] .speaker-label').bounding_box()
            assert name["y"] < y < name["y"] + name["height"]
        assert page.evaluate("document.documentElement.scrollWidth") == width

    call.add_turn("Thank you.", "joy").add_alert("cleared").add_summary()
    expect(page.locator(".alerts summary")).to_have_text("1 cleared alert")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Erase").click()
    expect(page.locator(".card")).to_have_count(0)
    assert dashboard.store.names == []
    assert "your problem" not in page.content()


def test_keyboard_navigation_works_while_cards_are_reordered(page, dashboard):
    dashboard.start_call("first").add_turn("Not again.", "frustration")
    second = dashboard.start_call("second").add_turn("Hello.", "neutral")
    page.goto(dashboard.url)
    expect(page.locator(".card")).to_have_count(2)
    for key in "/", "Tab", "ArrowRight":
        page.keyboard.press(key)
    expect(find_card(page, "second")).to_be_focused()

    second.add_agent_turn("That is your problem.").add_turn("How dare you!", "anger", causes=[2]).add_alert(
        cause=2
    )
    expect(page.locator(VISIBLE_NAMES)).to_have_text(["second", "first"])
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="second")).to_be_focused()
    expect(page.locator(".alert")).to_be_visible()
    for key in "Tab", "Tab", "Tab", "Enter":  # past the link and Close, to the alert's cause
        page.keyboard.press(key)
    expect(page.locator('[data-turn="2"]')).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator(".call")).to_be_hidden()
    expect(find_card(page, "second")).to_be_focused()


def test_no_call_looks_calm_without_the_engine_or_the_server_and_the_page_catches_up(page):
    token = "v" * 16
    with DashboardDriver(view_token=token) as dashboard:
        dashboard.start_call("calm").add_turn("Hello.", "joy")
        dashboard.start_call("wrong").add_escalation()
        page.goto(dashboard.url.replace("//", f"//anyone:{token}@") + "#call=calm")
        expect(page.locator(".badge")).to_have_text(["Needs help", "Calm", "Calm"])

        dashboard.backend.ready = False
        expect(page.locator(".banner")).to_contain_text("Kafka does not answer")
        expect(page.locator(".badge")).to_have_text(["Needs help", "Not monitored", "Not monitored"])
        dashboard.backend.ready = True
        expect(page.locator(".badge")).to_have_text(["Needs help", "Calm", "Calm"])

        dashboard.stop()
        expect(page.locator(".banner")).to_contain_text("lost the server")
        expect(page.locator(".badge")).to_have_text(["Needs help", "Not monitored", "Not monitored"])
        expect(find_card(page, "wrong")).to_contain_text("this page is disconnected")
        expect(page.locator('.counter[data-state="calm"] b')).to_have_text("0")

        dashboard.start()
        dashboard.start_call("calm").add_agent_turn("Since the restart.").add_turn(
            "Not again.", "frustration"
        )
        expect(page.locator(".badge")).to_have_text(["Upset", "Upset"])
        expect(page.locator(".turn p")).to_have_text(["Since the restart.", "Not again."])
        expect(page.locator(".banner")).to_be_empty()


def test_a_connection_that_stalls_without_closing_is_detected(page, dashboard):
    dashboard.start_call("calm").add_turn("Hello.", "joy")
    page.clock.install()
    page.goto(dashboard.url)
    expect(page.locator(".badge")).to_have_text("Calm")
    with dashboard.block_event_loop():
        page.clock.fast_forward(6_000)
        expect(page.locator(".badge")).to_have_text("Not monitored")
    expect(page.locator(".badge")).to_have_text("Calm")


def test_markup_in_user_text_is_not_interpreted_in_the_page_and_in_the_report(page, dashboard, tmp_path):
    call = dashboard.start_call(MARKUP_PAYLOAD, tags={MARKUP_PAYLOAD: MARKUP_PAYLOAD}).add_turn(
        MARKUP_PAYLOAD + "x" * 5_000, speaker=MARKUP_PAYLOAD
    )
    call.add_turn(MARKUP_PAYLOAD, MARKUP_PAYLOAD, causes=[1], speaker=MARKUP_PAYLOAD).add_status(
        "no_audio", MARKUP_PAYLOAD
    )
    call.add_alert(cause=1, rule=MARKUP_PAYLOAD, message=MARKUP_PAYLOAD).add_summary()
    other = EventBuilder("other").add_turn("Hello.", "neutral").add_summary()
    for url in (
        dashboard.url,
        write_report(tmp_path / "report.html", other, call, input_errors=[MARKUP_PAYLOAD]),
    ):
        page.goto(url)
        page.locator(".card").first.click()
        expect(page.locator(".turn p").last).to_have_text(MARKUP_PAYLOAD)
        page.reload()
        expect(page.locator(".call h2")).to_have_text(MARKUP_PAYLOAD)
        expect(page.locator(".alert")).to_contain_text(MARKUP_PAYLOAD)
        assert page.locator("img").count() == 0
        assert "run" not in page.title()
        assert page.evaluate("document.documentElement.scrollWidth") == 1280


def test_a_report_of_one_call_is_its_call_view_in_light_and_dark(page, tmp_path):
    page.goto(write_report(tmp_path / "report.html", EventBuilder("c").add_escalation().add_summary()))
    expect(page.locator(".alert")).to_contain_text("That is your problem.")
    expect(page.locator('.arrow[data-from="2"][data-to="3"]')).to_be_visible()
    expect(page.locator(".wall")).to_have_count(0)
    for scheme in "light", "dark":
        page.emulate_media(color_scheme=scheme)
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(re.search(r"\d+", background)[0]) < 128) == (scheme == "dark")
