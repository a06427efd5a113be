"""Options of the commands that run the models."""

import re
from typing import TYPE_CHECKING, Annotated

from typer import Option

from erc_services.cli.options.groups import option_group
from erc_services.cli.options.line_files import read_lines
from erc_services.cli.options.redaction import RedactionOptions
from erc_stream.config import (
    DEFAULT_DEVICE,
    DEFAULT_MODEL,
    DEFAULT_MULTILINGUAL_WHISPER,
    DEFAULT_WHISPER,
    AnalyseConfig,
)

if TYPE_CHECKING:
    from erc_stream.pipeline.analyse.alerts.rule_file import RuleSet

_CELL = re.compile(r'\s*"([^"]+)"|([^,;\t"]+)')
_LIST_MARKER = re.compile(r"^([-*\u2022]|\d+[.)])\s+")

ModelOption = Annotated[
    str, Option(envvar="ERC_MODEL", help="A shipped bundle's name, or a bundle's directory.")
]
WhisperOption = Annotated[
    str,
    Option(
        envvar="ERC_WHISPER",
        help="The ASR model: a Whisper size (tiny.en, base.en, small.en), a hub id or a directory.",
    ),
]
DeviceOption = Annotated[str, Option(envvar="ERC_DEVICE", help="auto, cpu, cuda or cuda:N.")]
RulesOption = Annotated[
    str,
    Option(envvar="ERC_RULES", metavar="FILE", help="A TOML file of alert rules that replace the defaults."),
]


@option_group
class EngineOptions:
    """The alert rules are not a field, since `backtest` takes them as an argument."""

    model: ModelOption = DEFAULT_MODEL
    whisper: WhisperOption = DEFAULT_WHISPER
    device: DeviceOption = DEFAULT_DEVICE
    language: Annotated[
        str,
        Option(envvar="ERC_LANGUAGE", help="auto, or the language of all speakers: en, es, pt, de or fr."),
    ] = "auto"
    multilingual_whisper: Annotated[
        str | None,
        Option(
            envvar="ERC_MULTILINGUAL_WHISPER",
            help="The ASR model for the other languages than English. "
            f"Default: --whisper if that is multilingual, and otherwise {DEFAULT_MULTILINGUAL_WHISPER}.",
        ),
    ] = None
    vocabulary: Annotated[
        str,
        Option(
            envvar="ERC_VOCABULARY",
            metavar="FILE",
            help="Product and company names to bias recognition toward, one per line.",
        ),
    ] = ""
    redaction_options: RedactionOptions

    def build_config(self, rule_set: RuleSet) -> AnalyseConfig:
        """Return the analyse stage's config, with `rule_set`. No model is loaded."""
        from erc_stream.records.languages import parse_language

        return AnalyseConfig(
            model=self.model,
            whisper=self.whisper,
            device=self.device,
            redact=self.redaction_options.build_config(),
            rules=rule_set,
            language=None if self.language.lower() == "auto" else parse_language(self.language),
            multilingual_whisper=self.multilingual_whisper,
            vocabulary=_read_vocabulary(self.vocabulary),
        )


def _read_vocabulary(path: str) -> tuple[str, ...]:
    """Return the terms in the file at `path`. Each cell of a saved spreadsheet is a term."""
    lines = [line for line in read_lines("--vocabulary", path) if not line.startswith("#")]
    cells = (next(filter(None, match.groups())) for line in lines for match in _CELL.finditer(line))
    return tuple(term for cell in cells if (term := _LIST_MARKER.sub("", cell.strip())))
