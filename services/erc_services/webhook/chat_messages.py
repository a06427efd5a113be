"""An alert as a Slack or Microsoft Teams message.

Conversation data goes only into elements that have no markup: Slack's `plain_text` and the `TextRun` of an
Adaptive Card. Both services' size limits hold for any alert.
"""

import html
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from erc_services.conversations.text import strip_control_characters, truncate_text
from erc_stream.records.events import AlertEvent

# Escaping multiplies a length by up to 5, and a Slack text object holds 3,000 characters.
_MAX_PARAGRAPH_LENGTH = 600
_MAX_LINK_LENGTH = 2_900
_MAX_NAME_LENGTH = 80
_LINK_LABEL = "Open the call"
_WORD_JOINER = "\u2060"
# Positions within a mention, a tag, a template, a Markdown link, a URL or a host name.
_MARKUP_POSITIONS = re.compile(r"(?<=[@<{])|(?<=\])(?=\()|(?<=:)(?=//)|(?<=\w\.)(?=[^\W\d]{2}|\d+\.\d)")
_TEAMS_COLORS = {"info": "Accent", "warning": "Warning", "critical": "Attention"}


@dataclass(frozen=True)
class ChatMessage:
    """What both formats show. Only `paragraphs` and `footer` hold conversation data."""

    title: str
    paragraphs: list[str]
    footer: str
    link: str | None


def build_slack_message(alert: AlertEvent, dashboard_url: str) -> dict[str, Any]:
    """Return the Block Kit body of an incoming webhook. An empty `dashboard_url` omits the link."""

    def build_plain_text(text: str) -> dict[str, Any]:
        return {"type": "plain_text", "text": html.escape(text, quote=False), "emoji": False}

    message = _build_chat_message(alert, dashboard_url)
    blocks: list[dict[str, Any]] = [
        {"type": "header", "text": build_plain_text(message.title)},
        *({"type": "section", "text": build_plain_text(text)} for text in message.paragraphs),
        {"type": "context", "elements": [build_plain_text(message.footer)]},
    ]
    if message.link:  # a button would need an interactivity endpoint
        link = f"<{html.escape(message.link, quote=False)}|{_LINK_LABEL}>"
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": True}})
    # `text` is the notification. It is parsed as markup, so it has no conversation data.
    return {"text": html.escape(message.title, quote=False), "blocks": blocks, "unfurl_links": False}


def build_teams_message(alert: AlertEvent, dashboard_url: str) -> dict[str, Any]:
    """Return the Adaptive Card body of a Workflows webhook. An empty `dashboard_url` omits the link."""

    def build_rich_text(text: str, **style: object) -> dict[str, Any]:
        return {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, **style}]}

    message = _build_chat_message(alert, dashboard_url)
    color = _TEAMS_COLORS[alert.severity] if alert.state == "raised" else "Good"
    card: dict[str, Any] = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [
            build_rich_text(message.title, size="Medium", weight="Bolder", color=color),
            *map(build_rich_text, message.paragraphs),
            build_rich_text(message.footer, size="Small", isSubtle=True),
        ],
    }
    if message.link:
        card["actions"] = [{"type": "Action.OpenUrl", "title": _LINK_LABEL, "url": message.link}]
    attachment = {
        "contentType": "application/vnd.microsoft.card.adaptive",
        "contentUrl": None,
        "content": card,
    }
    return {"type": "message", "attachments": [attachment]}


def _build_chat_message(alert: AlertEvent, dashboard_url: str) -> ChatMessage:
    is_raised, cause = alert.state == "raised", alert.cause_quote or alert.cause_text
    paragraphs = [alert.message[:1].upper() + alert.message[1:]]
    if is_raised and cause:
        speaker = truncate_text(alert.cause_speaker or "unknown speaker", _MAX_NAME_LENGTH)
        paragraphs.append(f"Cause ({speaker}, turn {alert.cause_turn}): “{cause}”")
    if is_raised and alert.text and alert.cause_turn != alert.turn:
        paragraphs.append(f"Latest turn: “{alert.text}”")
    title = f"{alert.severity.capitalize()} alert" if is_raised else "Cleared"
    link = f"{dashboard_url.rstrip('/')}/#{urlencode({'call': alert.conversation, 'epoch': alert.epoch})}"
    return ChatMessage(
        title=_neutralize_text(f"{title}: {truncate_text(alert.rule, _MAX_NAME_LENGTH)}"),
        paragraphs=[_neutralize_text(text) for text in paragraphs if text.strip()],
        footer=_neutralize_text(f"Call {alert.conversation}, turn {alert.turn}"),
        link=link if dashboard_url and len(link) <= _MAX_LINK_LENGTH else None,
    )


def _neutralize_text(text: str) -> str:
    """Return `text` on one line, with an invisible character inside whatever a client could activate.

    Clients may detect URLs in plain text, and Adaptive Cards expand `{{DATE(...)}}` in it.
    """
    text = truncate_text(strip_control_characters(text), _MAX_PARAGRAPH_LENGTH)
    return _MARKUP_POSITIONS.sub(_WORD_JOINER, text)
