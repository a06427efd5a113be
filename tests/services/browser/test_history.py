import json
import re
from datetime import date, timedelta

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect
from typer.testing import CliRunner

from erc_services.cli.main import app
from erc_services.history.actions import read_corrected_calls
from erc_services.history.database import History
from erc_services.history.filters import ALL_CALLS
from tests.services.browser.driver import DashboardDriver, ServerProcess
from tests.services.browser.pages import MARKUP_PAYLOAD, find_card
from tests.services.dashboard.server import get_token, write_accounts
from tests.support.event_builder import EventBuilder
from tests.support.history import store_calls

RESULT_NAMES = ".result .name"


@pytest.fixture
def history(tmp_path):
    with History(tmp_path / "history.db", create=True) as history:
        yield history


def sign_in(page, dashboard, user, fragment=""):
    page.goto(dashboard.url.replace("//", f"//{user}:{get_token(user)}@") + fragment)


def test_past_calls_are_searched_and_filtered_and_a_link_survives_a_restart(page, history):
    wrong = EventBuilder("wrong", tags={"queue": "billing"}).add_turn("About a fee.", "neutral")
    wrong.add_agent_turn("That is your problem.").add_turn("How dare you!", "anger", causes=[2]).add_alert(
        cause=2
    )
    for _ in range(30):
        wrong.add_agent_turn("Please hold.")
    wrong.add_agent_turn("Your refunds were refused.").add_summary()
    store_calls(history, wrong, received_at=history.clock() - 3 * 86_400)
    calm = EventBuilder(MARKUP_PAYLOAD, tags=[MARKUP_PAYLOAD]).add_turn(f"A refund! {MARKUP_PAYLOAD}", "joy")
    store_calls(history, calm.add_summary())
    with DashboardDriver(history=history) as dashboard:
        page.goto(dashboard.url)
        page.get_by_role("link", name="History").click()
        names = page.locator(RESULT_NAMES)
        expect(names).to_have_text(["wrong", MARKUP_PAYLOAD])
        expect(page.locator(".result").first).to_contain_text("That is your problem.")
        for label, value, expected in [
            ("Outcome", "upset", "wrong"),
            ("Emotion", "joy", MARKUP_PAYLOAD),
            ("Period", "1", MARKUP_PAYLOAD),
        ]:
            page.get_by_role("combobox", name=label).select_option(value)
            expect(names).to_have_text([expected])
            page.get_by_role("combobox", name=label).select_option("")
            expect(names).to_have_count(2)
        page.get_by_role("combobox", name="Period").select_option("custom")
        page.get_by_label("Past calls").get_by_label("To", exact=True).fill(
            str(date.today() - timedelta(days=2))
        )
        expect(names).to_have_text(["wrong"])
        page.get_by_role("combobox", name="Tag").select_option("queue: billing")
        page.get_by_label("Search what was said").fill("refund")
        expect(page.locator(".result mark")).to_have_text(["refunds"])
        page.locator(".result").click()
        expect(page.locator('[data-turn="34"]')).to_be_in_viewport()

        dashboard.stop()
        dashboard.start()
        page.set_viewport_size({"width": 360, "height": 740})
        page.reload()
        expect(page.locator(".alert")).to_contain_text("That is your problem.")
        page.get_by_role("button", name="Close the call").click()
        expect(page.locator(".result")).to_be_focused()
        expect(page.get_by_label("Search what was said")).to_have_value("refund")
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        page.locator(".result").click()
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Erase").click()
        expect(page.locator(".result-count")).to_have_text("No call matches.")
        assert page.locator("img").count() == 0


def test_one_supervisor_acts_and_a_view_only_user_sees_it(page, context, history, tmp_path):
    accounts = write_accounts(tmp_path / "accounts.toml", maria="", guest="view_only = true")
    with (
        DashboardDriver(history=history, accounts=accounts) as dashboard,
        context.browser.new_context() as guest_context,
    ):
        call = dashboard.start_call("c", epoch=5).add_escalation()
        store_calls(history, call)
        guest = guest_context.new_page()
        sign_in(guest, dashboard, "guest", "#call=c&epoch=5")
        sign_in(page, dashboard, "maria")
        find_card(page, "c").click()
        expect(page).to_have_url(re.compile("#call=c&epoch=5$"))

        page.get_by_role("button", name="Acknowledge").click()
        expect(find_card(guest, "c")).to_contain_text("Taken by maria")
        page.get_by_label("Note").press_sequentially("A/B: ")
        call.add_agent_turn("One moment.")
        expect(page.locator(".turn")).to_have_count(4)
        page.keyboard.insert_text(MARKUP_PAYLOAD)
        page.keyboard.press("Enter")
        expect(guest.locator(".supervisor-note p")).to_have_text(f"A/B: {MARKUP_PAYLOAD}")

        page.get_by_role("button", name="anger 90%").click()
        page.get_by_role("group", name="Emotion").get_by_role("button", name="neutral").click()
        expect(guest.locator(".correction-label")).to_have_text("corrected by maria (was anger)")
        page.locator('[data-turn="1"]').get_by_role("button", name="Cause of turn 3").click()
        expect(guest.locator(".arrow")).to_have_attribute("data-from", "1")
        (corrected,) = read_corrected_calls(history, ALL_CALLS)
        assert (corrected.emotions, corrected.causes) == ({3: "neutral"}, {3: 1})

        expect(guest.locator(".account")).to_have_text("guest · view only")
        expect(
            guest.locator(".call").get_by_role("button", name=re.compile("Release|note|neutral"))
        ).to_have_count(0)


def test_the_dashboard_command_needs_no_kafka_and_audit_prints_the_view(page, history, tmp_path):
    store_calls(history, EventBuilder("c").add_escalation().add_summary())
    option = f"--history={tmp_path / 'history.db'}"

    def read_audit_log():
        lines = CliRunner().invoke(app, ["audit", option, "--conversation=c", "--json"]).stdout.splitlines()
        return [(entry["user"], entry["action"]) for entry in map(json.loads, lines)]

    with ServerProcess("dashboard", option) as server:
        page.goto(f"{server.url}#view=history")
        page.locator(".result").click()
        page.get_by_role("button", name="Acknowledge").click()
        expect(page.locator(".taken")).to_have_text("Taken")
        expect(page.locator(".connection-status")).to_have_text("Past calls only")
        expect(page.get_by_role("link", name="Live calls")).to_have_count(0)
        assert read_audit_log()[0] == ("(local)", "view")


def test_without_a_history_the_page_says_how_to_turn_it_on(page, dashboard):
    page.goto(f"{dashboard.url}#view=history")
    expect(page.locator(".history-off:visible")).to_contain_text("erc-stream serve --history calls.db")


def test_a_late_role_the_language_a_second_voice_and_the_quoted_sentence_are_shown(page, dashboard):
    def publish(event):
        fields = {"language": "es", "cause_quote": "No hay reembolso."}
        dashboard.publish(
            replace(event, **{key: value for key, value in fields.items() if hasattr(event, key)})
        )

    call = EventBuilder("c", publish)
    call.add_turn("Lo he mirado. No hay reembolso.", "neutral", speaker="speaker-1", role="unknown")
    call.add_turn("¡Qué vergüenza!", "anger", causes=[1], speaker="speaker-2", role="unknown").add_alert(
        cause=1
    )
    page.goto(f"{dashboard.url}#call=c")
    expect(page.locator(".turn mark")).to_have_text("No hay reembolso.")
    expect(page.locator(".card q")).to_have_text("No hay reembolso.")
    expect(page.locator(".call-state")).to_contain_text("Spanish")

    call.add_turn("Lo siento.", speaker="speaker-1", role="agent").add_status("second_voice")
    expect(page.locator(".speaker-label")).to_have_text(
        ["Speaker-1 (agent)", "Speaker-2", "Speaker-1 (agent)"]
    )
    expect(page.locator(".emotion")).to_have_text(["anger 90%"])
    expect(page.locator(".alert")).to_contain_text("speaker-1 (agent)")
    expect(page.locator(".card-notice")).to_have_text("Second voice")
