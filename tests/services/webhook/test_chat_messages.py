import asyncio
import html
import json
import re
from urllib.parse import parse_qs

import msgspec
import pytest
import typer
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from typer.testing import CliRunner
from yarl import URL

from erc_services.cli.options.groups import expand_option_groups
from erc_services.cli.options.webhook import WebhookOptions
from erc_services.webhook import WebhookEndpoint
from erc_services.webhook.chat_messages import build_slack_message, build_teams_message
from erc_services.webhook.dispatcher import WebhookLimits, open_dispatcher
from erc_stream import AlertEvent, InputError
from tests.services.webhook.receivers import SECRET, start_receiver

DASHBOARD_URL = "https://calls.example.test/erc"
CALL_LINK = f"{DASHBOARD_URL}/#call=call+1&epoch=7"
ALERT = AlertEvent(
    schema=1,
    id="call 1:7:9",
    conversation="call 1",
    epoch=7,
    seq=9,
    rule="upset",
    state="raised",
    severity="critical",
    turn=6,
    text="Outrageous!",
    time=23,
    message="the customer shows anger",
    cause_turn=5,
    cause_speaker="Maria",
    cause_text="Thanks for waiting. We lost your $3.50.",
    cause_quote="We lost your $3.50.",
)
EXPECTED_TEXTS = [
    "Critical alert: upset",
    "The customer shows anger",
    "Cause (Maria, turn 5): “We lost your $3.50.”",
    "Latest turn: “Outrageous!”",
    "Call call 1, turn 6",
]
MARKUP = (
    "<!channel> <@U123> @here <at>Bob</at> <https://a.test|pay> [pay](https://a.test) www.a.test "
    "192.0.2.1 {{DATE(2027-01-01T00:00:00Z)}} ${x} *bold* &lt;"
)
ACTIVE_SYNTAX = re.compile(r"<[!@#/\w]|@\w|\]\(|://|\w\.[a-z]{2}|\d\.\d+\.\d|\{[{\w]|[\n\u202e]")


def get_slack_texts(message, text_type):
    objects = [text for block in message["blocks"] for text in block.get("elements") or [block["text"]]]
    return [text["text"] for text in objects if text["type"] == text_type]


def get_teams_texts(message):
    blocks = message["attachments"][0]["content"]["body"]
    assert {block["type"] for block in blocks} == {"RichTextBlock"}
    return [run["text"] for block in blocks for run in block["inlines"]]


def test_slack_shows_the_cause_and_links_to_the_call():
    message = build_slack_message(ALERT, DASHBOARD_URL)
    assert get_slack_texts(message, "plain_text") == EXPECTED_TEXTS
    assert get_slack_texts(message, "mrkdwn") == [f"<{CALL_LINK.replace('&', '&amp;')}|Open the call>"]


def test_teams_shows_the_cause_and_links_to_the_call():
    message = build_teams_message(ALERT, DASHBOARD_URL + "/")
    [attachment] = message["attachments"]
    assert (message["type"], attachment["contentType"]) == (
        "message",
        "application/vnd.microsoft.card.adaptive",
    )
    assert get_teams_texts(message) == EXPECTED_TEXTS
    assert [action["url"] for action in attachment["content"]["actions"]] == [CALL_LINK]


def test_a_cleared_alert_quotes_nothing_and_an_empty_dashboard_url_gives_no_link():
    alert = replace(ALERT, state="cleared", message="")
    message = build_slack_message(alert, "")
    assert get_slack_texts(message, "plain_text") == ["Cleared: upset", "Call call 1, turn 6"]
    assert get_slack_texts(message, "mrkdwn") == []
    assert "actions" not in build_teams_message(alert, "")["attachments"][0]["content"]


@settings(max_examples=50)
@given(text=st.lists(st.sampled_from(MARKUP.split()) | st.text(min_size=1), min_size=1).map("".join))
@example(MARKUP)
@example("<" * 1_000)
@example("&" * 1_000)
@example("\U0001f621" * 1_000)
def test_conversation_data_stays_text_within_the_size_limits(text):
    fields = dict.fromkeys(["text", "message", "cause_quote", "cause_speaker"], text)
    alert = replace(ALERT, conversation=text[:256], **fields)
    slack, teams = build_slack_message(alert, DASHBOARD_URL), build_teams_message(alert, DASHBOARD_URL)

    slack_texts = get_slack_texts(slack, "plain_text")
    assert slack["text"] == EXPECTED_TEXTS[0]
    assert all(0 < len(text) <= 3_000 and "<" not in text for text in slack_texts)
    assert list(map(html.unescape, slack_texts)) == get_teams_texts(teams)
    assert not any(map(ACTIVE_SYNTAX.search, get_teams_texts(teams)))
    assert len(msgspec.json.encode(teams)) < 28_000
    for link in get_slack_texts(slack, "mrkdwn"):
        url = URL(html.unescape(re.fullmatch(r"<([^<>|]+)\|Open the call>", link)[1]), encoded=True)
        assert parse_qs(url.raw_fragment) == {"call": [alert.conversation], "epoch": ["7"]}


def test_markup_reads_the_same_after_it_is_neutralized():
    texts = get_teams_texts(build_teams_message(replace(ALERT, text=MARKUP), ""))
    assert MARKUP in texts[3].replace("\u2060", "")


def parse_options(*arguments, **environment):
    endpoints, app = [], typer.Typer()

    def parse_endpoint(*, options: WebhookOptions):
        endpoints.append(options.parse_endpoint())

    app.command()(expand_option_groups(parse_endpoint))
    CliRunner().invoke(app, arguments, env=environment, catch_exceptions=False)
    return endpoints[0]


@pytest.mark.parametrize("body_format", ["slack", "teams"])
def test_a_chat_message_needs_no_secret_and_is_retried_after_a_rate_limit(body_format):
    async def send_alerts(endpoint):
        async with open_dispatcher(endpoint, WebhookLimits(initial_backoff_seconds=0.01)) as dispatcher:
            bodies = b'{"type": "alert"}', msgspec.json.encode(ALERT)
            return [await dispatcher.send("call 1", ALERT.id, body) for body in bodies]

    statuses = iter([429, 200 if body_format == "slack" else 202])
    with start_receiver(lambda message: next(statuses), is_signed=False) as server:
        endpoint = parse_options(
            f"--webhook-url={server.url}", f"--webhook-format={body_format}", ERC_DASHBOARD_URL=DASHBOARD_URL
        )
        assert asyncio.run(send_alerts(endpoint)) == ["the record is not a valid alert event", None]
    build_message = build_slack_message if body_format == "slack" else build_teams_message
    assert [message for _, _, message in server.attempts] == [build_message(ALERT, DASHBOARD_URL)] * 2


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://hooks.slack.com/services/T0/B0/x", "slack"),
        ("https://hooks.slack.com/triggers/T0/x", "json"),
        ("https://example.test/services/x", "json"),
    ],
)
def test_the_default_format_follows_the_url(url, expected):
    endpoint = parse_options(ERC_WEBHOOK_URL=url, ERC_WEBHOOK_SECRET=SECRET, ERC_WEBHOOK_FORMAT="")
    assert endpoint.body_format == expected


def test_the_link_has_no_credentials_and_a_given_dashboard_url_is_kept():
    def parse_endpoint(dashboard_url):
        return WebhookEndpoint.parse("https://a.test", "", body_format="teams", dashboard_url=dashboard_url)

    endpoint = parse_endpoint("https://user:hush@calls.example.test/erc?token=hush#hush")
    body = endpoint.with_default_dashboard_url("http://localhost:8080").build_body(msgspec.json.encode(ALERT))
    assert json.loads(body) == build_teams_message(ALERT, DASHBOARD_URL)
    assert parse_endpoint("").with_default_dashboard_url(DASHBOARD_URL).dashboard_url == DASHBOARD_URL
    with pytest.raises(InputError, match="--dashboard-url must be a URL"):
        parse_endpoint("calls.example.test")
