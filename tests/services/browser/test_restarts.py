"""Restarts of real processes under an open page, with one alerted call and one paused call."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from deploy.local.servers import KafkaServer, RedisServer, find_free_port
from tests.services.browser.driver import ServerProcess
from tests.services.browser.pages import find_card
from tests.services.workers.deployment import KafkaDeployment

TIMEOUT_MS = 300_000
RECORD_BADGES_SCRIPT = """() => {
    window.badges = new Set();
    new MutationObserver(() => {
        for (const badge of document.querySelectorAll(".card .badge")) badges.add(badge.textContent);
    }).observe(document.body, { childList: true, subtree: true });
}"""


def start_calls(page, gateway, dashboard):
    page.goto(f"{dashboard.url}#call=alerted")
    gateway.send_text("alerted", "We lost your payment, but that is your problem.", "agent")
    gateway.send_text("alerted", "That is ridiculous. How dare you blame me for your mistake!")
    gateway.send_text("alerted", "I am furious. I am sick of this company. Get me your manager right now.")
    gateway.send_text("paused", "Thank you, I would like to pay now.")
    gateway.send_chunk("paused", type="pause")
    expect(find_card(page, "alerted")).to_have_attribute("data-state", "alert", timeout=TIMEOUT_MS)
    expect(find_card(page, "paused")).to_have_attribute("data-state", "unmonitored", timeout=TIMEOUT_MS)
    page.evaluate(RECORD_BADGES_SCRIPT)


def continue_calls(page, gateway, text, role):
    """Send a turn to each call, and wait for that of the alerted one."""
    gateway.send_text("paused", "This is confidential.")
    gateway.send_text("alerted", text, role)
    expect(page.locator(".turn p").last).to_have_text(text, timeout=TIMEOUT_MS)
    expect(page.locator(".connection-status")).to_have_text("Live", timeout=TIMEOUT_MS)
    expect(find_card(page, "paused").locator(".headline")).to_contain_text("paused")


def assert_never_calm_and_pause_held(page, gateway):
    badges = page.evaluate("[...badges]")
    assert "Not monitored" in badges and not [badge for badge in badges if "calm" in badge.lower()]
    gateway.send_chunk("paused", type="resume")
    gateway.send_text("paused", "The payment is done.", "agent")
    find_card(page, "paused").click()
    expect(page.locator(".turn p").last).to_have_text("The payment is done.", timeout=TIMEOUT_MS)
    expect(page.locator(".call")).not_to_contain_text("confidential")


@pytest.mark.parametrize("kill", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["kill", "term"])
def test_after_a_restart_of_serve_no_call_is_calm_and_the_pause_holds(page, kill):
    with ServerProcess("serve", "--device=cpu") as server:
        start_calls(page, server, server)
        server.restart(kill=kill)
        continue_calls(page, server, "Okay, thank you very much.", "customer")
        expect(find_card(page, "alerted").locator(".badge")).to_have_text("Incomplete")
        assert_never_calm_and_pause_held(page, server)


@pytest.mark.slow
def test_with_a_history_a_restart_of_serve_keeps_the_turns_and_the_acknowledgement(page, tmp_path):
    options = f"--history={tmp_path / 'history.db'}", f"--state-dir={tmp_path / 'state'}"
    with ServerProcess("serve", "--device=cpu", *options) as server:
        start_calls(page, server, server)
        page.get_by_role("button", name="Acknowledge").click()
        expect(find_card(page, "alerted")).to_contain_text("Taken")
        server.restart(kill=False)
        continue_calls(page, server, "Are you still there?", "agent")
        expect(page.locator(".turn").first).to_contain_text("that is your problem")
        expect(find_card(page, "alerted")).to_contain_text("Taken")
        assert_never_calm_and_pause_held(page, server)
        page.get_by_role("link", name="History").click()
        expect(page.locator(".result .name")).to_have_text(["alerted", "paused"])


@pytest.mark.slow
def test_after_a_restart_of_each_kafka_part_no_call_is_calm_and_the_pause_holds(page, tmp_path):
    kafka = KafkaServer(tmp_path / "kafka", find_free_port(), {"group.min.session.timeout.ms": 1_000})
    redis = RedisServer(tmp_path / "redis", find_free_port())
    with ExitStack() as stack:
        for server in kafka, redis:
            stack.callback(server.stop, kill=True)
            server.start()
        flags = ["--session-timeout=6", "--device=cpu"]
        deployment = stack.enter_context(KafkaDeployment(kafka, redis, tmp_path, worker_flags=flags))
        workers = {stage: deployment.start_worker(f"--stage={stage}") for stage in ("segment", "analyse")}
        gateway = stack.enter_context(ServerProcess("gateway", environment=deployment.environment))
        dashboard = stack.enter_context(ServerProcess("dashboard", environment=deployment.environment))
        start_calls(page, gateway, dashboard)
        expect(page.get_by_role("button", name="Try it")).to_be_hidden()

        for part in "gateway", "segment", "analyse", "dashboard", "redis", "kafka":
            if part in workers:
                workers[part].process.kill()
                workers[part] = deployment.start_worker(f"--stage={part}")
            elif server := {"redis": redis, "kafka": kafka}.get(part):
                server.stop()
                server.start()
            else:
                {"gateway": gateway, "dashboard": dashboard}[part].restart()
            continue_calls(page, gateway, f"The {part} was restarted.", "agent")
            expect(find_card(page, "alerted")).to_have_attribute("data-state", "alert")
            expect(page.locator(".turn").first).to_contain_text("that is your problem")
        assert_never_calm_and_pause_held(page, gateway)

        redis.stop()
        for text in "Nothing can be committed.", "Nor can this.":
            gateway.send_text("paused", text)
        expect(page.locator(".connection-status")).to_have_text("Engine not ready")
        redis.start()
        expect(page.locator(".connection-status")).to_have_text("Live", timeout=TIMEOUT_MS)
