"""Options that configure redaction."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from erc_services.cli.options.groups import option_group
from erc_services.cli.options.line_files import read_lines

if TYPE_CHECKING:
    from erc_stream.text.redaction import RedactionConfig


@option_group
class RedactionOptions:
    redact: Annotated[bool, Option(envvar="ERC_REDACT", help="Mask personal data in the text.")] = True
    redact_kinds: Annotated[
        str,
        Option(
            envvar="ERC_REDACT_KINDS",
            metavar="KIND,...",
            help="Mask only these kinds: card, bank, government_id, secret, name, email, phone, address, "
            "birth_date, reference. All by default.",
        ),
    ] = ""
    redact_patterns: Annotated[
        str,
        Option(
            envvar="ERC_REDACT_PATTERNS",
            metavar="FILE",
            help="Also mask the matches of these regular expressions, one per line.",
        ),
    ] = ""
    redact_allow: Annotated[
        str,
        Option(
            envvar="ERC_REDACT_ALLOW", metavar="FILE", help="An allow list: phrases to keep, one per line."
        ),
    ] = ""

    def build_config(self) -> RedactionConfig | bool:
        """Read the files named and return the `redact` argument of `Engine`: False for `--no-redact`."""
        from erc_stream.text.redaction import ALL_KINDS, RedactionConfig

        if not self.redact:
            return False
        return RedactionConfig(
            kinds=self.redact_kinds.lower().replace("-", "_").replace(",", " ").split() or ALL_KINDS,
            patterns=read_lines("--redact-patterns", self.redact_patterns),
            allow_list=read_lines("--redact-allow", self.redact_allow),
        )
