"""A self-contained HTML file, made of the page's static files and of JSON data."""

import base64
import hashlib
import re
from collections.abc import Iterable

import msgspec

from erc_services.page.assets import read_asset

_IMPORT_PATTERN = re.compile(r'^import \{[^}]*\} from "\./([\w-]+\.js)";\n', re.MULTILINE)


class HtmlDocument:
    """The text before and after the data. Its Content Security Policy allows only its own script and style.

    Args:
        entry_module: The static file that draws the page.
        stylesheets: The static files that style it.
    """

    def __init__(self, entry_module: str, stylesheets: Iterable[str]) -> None:
        script, style = _inline_imports(entry_module, set()), "".join(map(read_asset, stylesheets))
        policy = (
            f"default-src 'none'; script-src {_compute_csp_hash(script)}; "
            f"style-src {_compute_csp_hash(style)}; "
            "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
        )
        self.header = (
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<title>erc-stream report</title>\n'
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f"<style>{style}</style>\n<body>\n"
            "<noscript>This report needs JavaScript: save it, and open it in a browser.</noscript>\n"
        )
        self.footer = f'<script type="module">{script}</script>\n</body>\n</html>\n'


def render_json_script(kind: str, value: object) -> str:
    """Embed `value` as `data-{kind}`. `<` is escaped, so that no user text can close the element."""
    text = msgspec.json.encode(value).decode().replace("<", r"\u003c")
    return f'<script type="application/json" data-{kind}>{text}</script>\n'


def _inline_imports(module: str, included: set[str]) -> str:
    """Return `module` with its imports inlined, except those `included`. Top-level names must be unique."""
    if module in included:
        return ""
    included.add(module)
    return _IMPORT_PATTERN.sub(lambda match: _inline_imports(match[1], included), read_asset(module))


def _compute_csp_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
