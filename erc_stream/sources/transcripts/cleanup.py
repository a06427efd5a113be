"""Removing what an export adds to a message: HTML, control codes and encoding damage."""

import html
import re
import unicodedata

from ftfy import fix_encoding
from ftfy.fixes import remove_terminal_escapes

_BLOCK_TAGS = "p|div|br|hr|li|ul|ol|tr|td|th|table|tbody|thead|h[1-6]|blockquote|pre|html|body|img|meta|o:p"
_INLINE_TAGS = "a|b|i|u|s|em|strong|span|font|code|sub|sup|small|mark|strike|del|ins"
# Only HTML's own tags, with attributes that have values, so that "<3", "a <b or c> d" and "<me@x.org>" stay.
_ATTRIBUTES = r"(?:\s[^<>=]{0,99}=[^<>]*+)?\s*+/?"
_BLOCK_TAG = re.compile(rf"</?(?:{_BLOCK_TAGS}){_ATTRIBUTES}>", re.IGNORECASE)
_INLINE_TAG = re.compile(rf"</?(?:{_INLINE_TAGS}){_ATTRIBUTES}>|<!doctype[^<>]*>", re.IGNORECASE)
_HIDDEN_ELEMENT = re.compile(
    r"<(style|script|title)\b[^<>]*+>[^<]*+</\1>|</?head>|<!--[^<>]*+>", re.IGNORECASE
)
_ENTITY = re.compile(r"&(?:[a-zA-Z]\w{1,30}|#\d{1,7}|#[xX][\da-fA-F]{1,6});")


def normalize_text(text: str) -> str:
    """Remove terminal escapes and NUL padding, and make equivalent characters equal."""
    if not text.isascii():
        # Excel opens UTF-8 as Windows-1252, and saves the result.
        text = unicodedata.normalize("NFC", fix_encoding(text)).replace("\xa0", " ")
    return remove_terminal_escapes(text).replace("\0", "")


def html_to_text(message: str) -> str:
    """Remove the tags from `message` and decode its entities. Text without either is returned unchanged."""
    if "<" not in message and "&" not in message:
        return message
    text = _INLINE_TAG.sub("", _BLOCK_TAG.sub(" ", _HIDDEN_ELEMENT.sub("", message)))
    text = _ENTITY.sub(lambda match: html.unescape(match[0]), text)
    return message if text == message else " ".join(text.split())
