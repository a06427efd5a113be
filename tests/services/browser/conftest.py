"""One browser for this package. It must close before other tests start event loops, hence `__init__.py`."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.services.browser.driver import DashboardDriver, open_chromium
from tests.support.audio import concatenate_audio, write_audio_file

expect.set_options(timeout=60_000)


@pytest.fixture(scope="package")
def context(tmp_path_factory):
    audio_path = write_audio_file(
        tmp_path_factory.mktemp("microphone") / "microphone.wav",
        concatenate_audio(0.5, "thank-you", 1),
        16_000,
        "pcm_s16le",
    )
    microphone = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={audio_path}"]
    with open_chromium(*microphone) as browser:
        context = browser.new_context(viewport={"width": 1280, "height": 800})
        context.set_default_timeout(60_000)
        yield context


@pytest.fixture
def page(context):
    """Fails the test on a script error, a CSP violation, or a request to another host."""
    page, errors = context.new_page(), []

    def record_console_error(message):
        # Chromium fetches the icon again at each change of URL, even if the server has stopped.
        is_icon_refused = message.location["url"].endswith("icon.svg") and "ERR_CONNECTION" in message.text
        if message.type == "error" and "WebSocket connection" not in message.text and not is_icon_refused:
            errors.append((message.text, message.location))

    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", record_console_error)
    page.on(
        "request",
        lambda request: urlsplit(request.url).hostname in ("127.0.0.1", None) or errors.append(request),
    )
    yield page
    page.close()
    assert not errors


@pytest.fixture
def dashboard():
    with DashboardDriver() as dashboard:
        yield dashboard
