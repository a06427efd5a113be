import asyncio
import os
import subprocess
import sys
import threading
from dataclasses import replace

import msgspec
import pytest
from yarl import URL

from deploy.local.servers import find_free_port
from erc_services.backends.backend import MissedEvents
from erc_services.runtime.state_directory import open_memory_store, open_state_directory
from erc_services.webhook import WebhookEndpoint, forward_alerts
from erc_services.webhook.dispatcher import WebhookLimits
from erc_stream import AlertEvent
from tests.services.webhook.receivers import SECRET, start_receiver
from tests.support.alerts import AlertSimulator
from tests.test_docs import read_code_blocks

FAST_LIMITS = WebhookLimits(
    initial_backoff_seconds=0.01, max_backoff_seconds=0.05, shutdown_timeout_seconds=60
)


def build_alert(seq, conversation="call"):
    envelope = {"id": f"{conversation}:1:{seq}", "conversation": conversation, "epoch": 1, "seq": seq}
    return AlertEvent(
        schema=1,
        **envelope,
        rule="upset",
        state="raised",
        severity="info",
        turn=1,
        text="",
        time=0,
        message="",
    )


@pytest.fixture(autouse=True)
def capture_info_logs(caplog):
    caplog.set_level("INFO", "erc_services")


def forward_stream(events, url, limits=FAST_LIMITS, secret=SECRET, state_directory=None):
    with open_state_directory(state_directory) if state_directory else open_memory_store() as store:
        asyncio.run(
            asyncio.wait_for(forward_alerts(events, WebhookEndpoint.parse(url, secret), store, limits), 60)
        )


def forward_events(events, url, limits=FAST_LIMITS, **options):
    async def generate_events():
        for event in events:
            yield event

    forward_stream(generate_events(), url, limits, **options)


def get_ids(alerts):
    return [alert["id"] for alert in alerts]


def test_only_alerts_are_posted_and_a_conversation_id_injects_no_header():
    call = AlertSimulator()
    [raised] = call.add_turn(0.97)
    with start_receiver() as server:
        forward_events([*call.events, MissedEvents(1), build_alert(1, "Zoë\r\nX-Evil: 1")], server.url)
    assert set(get_ids(server.accepted)) == {raised.id, "Zoë\r\nX-Evil: 1:1:1"}
    assert not any("X-Evil" in headers for _, headers, _ in server.attempts)


def test_a_failure_is_retried_in_order_under_one_id_and_no_redirect_is_followed(caplog):
    statuses = iter([500, 307, 401, 429])
    with start_receiver(lambda alert: next(statuses, 204)) as server:
        forward_events([build_alert(1), build_alert(2)], server.url)
    paths, headers, alerts = zip(*server.attempts, strict=True)
    assert [alert["seq"] for alert in alerts] == [1, 1, 1, 1, 1, 2]
    assert [len({h["webhook-id"] for h in part}) for part in (headers[:5], headers)] == [1, 2]
    assert set(paths) == {"/secret-path"}
    assert "redirects are not followed" in caplog.text and "secret-path" not in caplog.text


def test_a_failing_conversation_blocks_no_other_and_a_permanent_failure_is_not_retried():
    def get_status(alert):
        if alert["conversation"] == "other":
            return 422 if alert["seq"] == 1 else 204
        return 204 if server.accepted else 503

    with start_receiver(get_status) as server:
        forward_events([build_alert(1), build_alert(1, "other"), build_alert(2, "other")], server.url)
    assert get_ids(server.accepted) == ["other:1:2", "call:1:1"]
    assert get_ids(alert for *_, alert in server.attempts).count("other:1:1") == 1


def test_a_receiver_that_hangs_blocks_no_event_and_alerts_past_the_memory_limit_wait_on_disk(caplog):
    all_read = threading.Event()

    async def generate_events():
        for seq in range(1, 21):
            yield build_alert(seq)
            await asyncio.sleep(0)
        while "did not answer" not in caplog.text:
            await asyncio.sleep(0.01)
        all_read.set()
        while "call:1:18" not in get_ids(server.accepted):
            await asyncio.sleep(0.01)

    with start_receiver(lambda alert: 204 if all_read.wait(60) else 500) as server:
        forward_stream(
            generate_events(),
            server.url,
            replace(FAST_LIMITS, max_pending_count=3, max_stored_count=18, request_timeout_seconds=0.3),
        )
    assert {alert["seq"] for alert in server.accepted} == set(range(1, 19))
    dropped = [record for record in caplog.records if "is dropped" in record.message]
    assert [record.conversation for record in dropped] == ["call", "call"]


def test_alerts_undelivered_at_a_stop_are_sent_in_order_by_the_next_process_and_then_erased(tmp_path, caplog):
    alerts = [msgspec.structs.replace(build_alert(seq), text="an angry quote") for seq in (1, 2)]
    with start_receiver(lambda alert: 503) as server:
        forward_events(
            alerts, server.url, replace(FAST_LIMITS, shutdown_timeout_seconds=0.05), state_directory=tmp_path
        )
    [logged] = [record for record in caplog.records if "alerts are stored" in record.message]
    assert (logged.conversation, logged.alert_count) == ("call", 2)

    with start_receiver() as server:
        forward_events([build_alert(3)], server.url, state_directory=tmp_path)
        forward_events([], server.url, state_directory=tmp_path)
    assert get_ids(server.accepted) == ["call:1:1", "call:1:2", "call:1:3"]
    assert not any(b"angry quote" in path.read_bytes() for path in tmp_path.iterdir())


def test_after_410_nothing_is_posted_and_the_alerts_are_kept(tmp_path, caplog):
    async def generate_events():
        yield build_alert(1)
        while "answered 410" not in caplog.text:
            await asyncio.sleep(0.01)
        yield build_alert(1, "other")
        await asyncio.sleep(0.1)

    with start_receiver(lambda alert: 410) as server:
        forward_stream(generate_events(), server.url, state_directory=tmp_path)
    assert len(server.attempts) == 1
    with open_state_directory(tmp_path) as store:
        assert store.count_alerts() == {"call": 1, "other": 1}


def test_an_alert_is_posted_through_its_proxy():
    async def generate_events():
        yield build_alert(1)

    with start_receiver() as target, start_receiver() as proxy, open_memory_store() as store:
        endpoint = replace(WebhookEndpoint.parse(target.url, SECRET), proxy=URL(proxy.url).origin())
        asyncio.run(forward_alerts(generate_events(), endpoint, store, FAST_LIMITS))
    assert [path for path, *_ in proxy.attempts] == [target.url]
    assert target.attempts == []


def test_the_documented_receiver_accepts_each_signed_alert_once(caplog):
    port, code = find_free_port(), read_code_blocks("docs/alerts.md", "python")[0]
    environment = os.environ | {"ERC_WEBHOOK_SECRET": SECRET, "PORT": str(port)}
    url = f"http://127.0.0.1:{port}"

    async def generate_forged_events():
        yield build_alert(2)
        while "answered 401" not in caplog.text:
            await asyncio.sleep(0.01)

    with subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE) as process:
        try:
            forward_events([build_alert(1), build_alert(1)], url)  # retried until it listens
            forward_stream(
                generate_forged_events(),
                url,
                replace(FAST_LIMITS, shutdown_timeout_seconds=0),
                secret="whsec_" + "A" * 32,
            )
        finally:
            process.terminate()
        assert process.stdout.read() == b"raised upset None\n"
