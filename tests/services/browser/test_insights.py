import pytest
from playwright.sync_api import expect

from erc_services.history.database import History
from tests.services.browser.driver import DashboardDriver
from tests.services.browser.test_page import MARKUP_PAYLOAD
from tests.support.causes import build_call, build_calls
from tests.support.history import store_calls

CAUSE_COUNTS = ".causes:not(.trends) .group-count"


@pytest.fixture
def dashboard(tmp_path):
    with History(tmp_path / "calls.db", create=True) as history:
        billing, now = {"queue": "billing"}, history.clock()
        store_calls(
            history, *build_calls("charge", 40, prefix="old-", tags=billing), received_at=now - 40 * 86_400
        )
        store_calls(
            history,
            *build_calls("charge", 40, outcome="recovered", tags=billing),
            received_at=now - 32 * 86_400,
        )
        markup = build_call(MARKUP_PAYLOAD, f"</script>{MARKUP_PAYLOAD}", tags={"queue": MARKUP_PAYLOAD})
        store_calls(
            history,
            markup,
            *build_calls("parcel", 16, tags={"queue": "delivery"}),
            received_at=now - 30 * 86_400,
        )
        with DashboardDriver(history=history) as dashboard:
            yield dashboard


def test_causes_are_shown_and_filtered_and_a_quote_opens_its_call_on_a_phone(page, dashboard):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(dashboard.url)
    page.get_by_role("link", name="Insights").click()
    expect(page.locator(CAUSE_COUNTS)).to_have_text(["40 calls", "16 calls*", "1 call*"])
    expect(page.locator(".trends .change")).to_have_text(["New"])
    expect(page.locator(".call-quote").filter(has_text=MARKUP_PAYLOAD)).to_be_visible()
    assert page.locator(".insights").evaluate("element => element.scrollWidth") <= 360

    page.locator(".trends summary").click()
    quote = page.locator(".trends").get_by_role("link", name="The courier lost my parcel.")
    quote.click()
    expect(page.locator('[data-turn="1"]')).to_contain_text("The courier lost my parcel.")
    page.get_by_role("button", name="Close the call").click()
    expect(quote).to_be_focused()

    page.get_by_role("link", name="delivery", exact=True).click()
    expect(page.locator(CAUSE_COUNTS)).to_have_text(["16 calls*"])
    page.get_by_role("combobox", name="Period").select_option("7")
    expect(page.locator(".insights .empty")).to_have_text("No call matches these filters.")


def test_the_csv_is_downloaded_and_the_report_opens_and_prints_without_the_server(page, dashboard, tmp_path):
    page.goto(f"{dashboard.url}#view=insights")
    for label, name in ("CSV", "calls.csv"), ("Report", "insights.html"):
        with page.expect_download() as download:
            page.get_by_role("button", name=label).click()
        download.value.save_as(tmp_path / name)
    assert len((tmp_path / "calls.csv").read_text().splitlines()) == 1 + 57
    page.goto((tmp_path / "insights.html").as_uri())
    page.emulate_media(media="print")
    expect(page.locator(CAUSE_COUNTS)).to_have_text(["40 calls", "16 calls*", "1 call*"])
    expect(page.locator(".call-quote").filter(has_text=MARKUP_PAYLOAD)).to_be_visible()
    expect(page.get_by_role("button")).to_have_count(0)
    expect(page.get_by_role("link")).to_have_count(0)
