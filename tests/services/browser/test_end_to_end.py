"""`serve`, a client that speaks Twilio's protocol, the real models and the browser."""

import subprocess
import sys
from importlib.resources import files

import aiohttp
import numpy as np
import pytest
import soxr
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect

from erc_stream import AudioChunk
from erc_stream.media.audio import decode_samples, to_waveform
from erc_stream.sources.files import open_source
from tests.services.gateway.clients import TwilioClient
from tests.support.audio import TEST_SAMPLE_RATE, create_audio_chunks

CAUSE_QUOTE = "you will have to pay it again"


def load_telephone_tracks():
    call = open_source(str(files("erc_stream") / "demo_calls/goes-wrong.opus"))
    audio = [chunk for chunk in call if isinstance(chunk, AudioChunk)]
    tracks = {}
    for track, speaker in ("inbound", "channel-1"), ("outbound", "channel-2"):
        waveform = np.concatenate([decode_samples(chunk.data) for chunk in audio if chunk.speaker == speaker])
        waveform = soxr.resample(to_waveform(waveform), audio[0].rate, TEST_SAMPLE_RATE)
        tracks[track] = b"".join(
            chunk.data
            for chunk in create_audio_chunks(waveform, rate=8_000, encoding="mulaw", chunk_seconds=60)
        )
    return tracks


async def send_demo_call(url):
    async with aiohttp.ClientSession(url) as http:
        call = await TwilioClient.start(http, "CA-goes-wrong", roles="customer,agent")
        await call.send_audio(**load_telephone_tracks())
        await call.stop()


@pytest.fixture
def url():
    command = [sys.executable, "-m", "erc_services.cli", "serve", "--port=0", "--device=cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


def test_a_phone_call_that_goes_wrong_shows_its_alert_and_the_cause(page, url):
    page.goto(url)
    with start_blocking_portal() as portal:
        portal.call(send_demo_call, url)
    card = page.locator('.card[data-state="alert"]', has_text="CA-goes-wrong")
    expect(card.locator(".cause-quote")).to_contain_text(CAUSE_QUOTE, ignore_case=True, timeout=300_000)

    card.click()
    expect(page.locator(".alert")).to_contain_text(CAUSE_QUOTE, ignore_case=True)
    cause = page.locator('.turn[data-role="agent"]', has_text="that is your problem")
    expect(
        page.locator(f'.arrow.negative[data-from="{cause.get_attribute("data-turn")}"]').first
    ).to_be_visible()
    expect(page.locator('.turn[data-role="agent"] .emotion')).to_have_count(0)
