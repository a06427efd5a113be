import base64
import os
import time

import pytest
from standardwebhooks import Webhook
from yarl import URL

from erc_services.webhook import WebhookEndpoint
from erc_stream import InputError
from tests.services.webhook.receivers import SECRET


@pytest.fixture
def proxy_environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return monkeypatch


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://hooks.example.test", URL("http://proxy.test:3128")),
        ("https://hooks.internal.test", None),
        ("https://127.0.0.1:9000", None),
    ],
)
def test_https_proxy_applies_except_to_loopback_and_no_proxy(proxy_environment, url, expected):
    proxy_environment.setenv("https_proxy", "proxy.test:3128")
    proxy_environment.setenv("no_proxy", ".internal.test")
    assert WebhookEndpoint.parse(url, SECRET).proxy == expected


def test_each_of_two_secrets_signs_and_padding_is_optional():
    other = "whsec_" + base64.b64encode(bytes(range(32))).decode()
    endpoint = WebhookEndpoint.parse("https://example.test", f"{SECRET} {other.rstrip('=')}")
    headers = endpoint.build_headers("id", b"{}", time.time())
    assert Webhook(SECRET).verify(b"{}", headers) == Webhook(other).verify(b"{}", headers) == {}


@pytest.mark.parametrize(
    ("url", "secret", "expected_message"),
    [
        ("example.test/hush", SECRET, "https://"),
        ("ftp://example.test/hush", SECRET, "https://"),
        ("https://example.test:hush", SECRET, "https://"),
        ("http://example.test/hush", SECRET, "--webhook-allow-http"),
        ("https://example.test", " ", "ERC_WEBHOOK_SECRET"),
        ("https://example.test", "whsec_hush", "16 bytes"),
        ("https://example.test", "hush" * 8, "must begin with whsec_"),
        ("https://example.test", "whsec_" + "hush_-" * 8, "standard base64"),
        ("https://example.test", "whsec_hushé", "base64"),
    ],
)
def test_unsafe_settings_are_refused_and_not_quoted(url, secret, expected_message):
    with pytest.raises(InputError, match=expected_message) as raised:
        WebhookEndpoint.parse(url, secret)
    assert "hush" not in str(raised.value)
