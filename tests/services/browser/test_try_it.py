import re

import pytest
from playwright.sync_api import expect

from erc_services.backends.embedded import open_embedded_backend
from tests.services.browser.driver import DashboardDriver

DROP_FILE_SCRIPT = """([name, text]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
FAIL_MICROPHONE_SCRIPT = """(name) => {
    navigator.mediaDevices.getUserMedia = () => Promise.reject(new DOMException("", name));
}"""


@pytest.fixture
def engine_dashboard(page, stage_loader):
    stage_loader.load_stage()
    with DashboardDriver(lambda: open_embedded_backend(lambda: stage_loader)) as dashboard:
        page.goto(dashboard.url)
        expect(page.get_by_role("button", name="Try it")).to_have_attribute("aria-expanded", "true")
        yield dashboard


def test_a_dropped_transcript_is_analysed_and_a_bad_file_is_explained(page, engine_dashboard):
    page.evaluate(DROP_FILE_SCRIPT, ["chat.csv", "speaker,text\nA,We lost it.\nB,How dare you!\n"])
    page.get_by_label("The agent is on the left channel").check()
    page.get_by_role("button", name="Analyse").click()
    expect(page.locator(".call h2")).to_have_text(re.compile("^try-[0-9a-f]+-chat$"))
    expect(page.locator(".turn p")).to_have_text(["We lost it.", "How dare you!"])
    expect(page.locator('.turn[data-role="customer"] .emotion')).to_have_count(1)
    expect(page.locator(".emotion")).to_have_count(1)

    empty_file = {"name": "notes.txt", "mimeType": "text/plain", "buffer": b""}
    page.locator("input[type=file]").set_input_files(empty_file)
    expect(page.get_by_label("As the file says")).to_be_checked()
    page.keyboard.press("Enter")
    expect(page.locator(".progress")).to_contain_text("notes.txt: is empty")
    page.get_by_role("button", name="Try it").click()
    expect(page.locator(".progress")).to_contain_text("notes.txt: is empty")


def test_the_empty_page_explains_the_product_and_a_trial_waits_for_its_first_words(page, dashboard):
    page.goto(dashboard.url)
    expect(page.locator(".empty")).to_contain_text("what each customer feels and which words caused it")
    assert page.locator("input[type=file]").get_attribute("accept") is None
    page.get_by_role("button", name="Play the demo calls").click()
    expect(page.locator(".notice")).to_have_text("Waiting for the first words…")


@pytest.mark.parametrize(
    ("error_name", "expected_advice"),
    [("NotFoundError", "Connect one"), ("NotReadableError", "Close other programs")],
)
def test_a_missing_or_busy_microphone_shows_advice(page, dashboard, error_name, expected_advice):
    page.goto(dashboard.url)
    page.evaluate(FAIL_MICROPHONE_SCRIPT, error_name)
    page.get_by_role("button", name="Use the microphone").click()
    expect(page.locator(".progress")).to_contain_text(expected_advice)


def test_microphone_audio_is_transcribed_once_permission_is_granted(page, engine_dashboard, context):
    page.get_by_role("button", name="Use the microphone").click()
    expect(page.locator(".progress")).to_contain_text("not allowed to use the microphone")
    context.grant_permissions(["microphone"])
    page.get_by_role("button", name="Use the microphone").click()
    expect(page.locator(".turn p", has_text="thank you").first).to_be_visible()
    expect(page.locator(".speaker-label").first).to_have_text("Speaker")
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("button", name="Erase")).to_be_visible()


def test_the_demo_calls_play_until_they_are_stopped(page, engine_dashboard):
    page.get_by_role("button", name="Play the demo calls").click()
    expect(page.locator(".turn").first).to_contain_text("delivery desk")
    page.keyboard.press("Enter")  # Stop has the focus
    expect(page.get_by_role("button", name="Erase")).to_be_visible()
    expect(page.locator(".notice")).to_contain_text("Incomplete: the trial was stopped")
