"""The section that `erc-stream fuse` adds to a bundle's model card."""

from collections.abc import Sequence
from pathlib import Path

from erc_stream.models.bundle import CARD_FILE, Bundle
from erc_stream.training.data.conversations import Split
from erc_stream.training.model_card import Table, format_markdown_table

_HEADING = "\n## Voice and face\n"
_SECTION_TEMPLATE = """
`erc-stream fuse` added the {modalities} input by late fusion. Text-only predictions are unchanged. The
licences and limits of the shipped {modalities} bundles apply to those inputs.

**The pairing is synthetic.** Training turns of `{corpus}` were paired with unrelated speakers' clips and
images, both matching and mismatched. Accuracy with a speaker's own voice or face has not been measured.

In percent, for {split} turns paired at random with {split} samples of each category. Neutral text is
predicted as neutral from text alone. Emotional text is predicted as another label with confidence >= 0.8.
"Ordinary" is read speech and calm calls.

{table}
"""


def write_fused_card(
    bundle: Bundle,
    output_directory: Path,
    table: Table,
    *,
    modalities: Sequence[str],
    corpus: str,
    split: Split,
) -> None:
    """Copy the card of `bundle` to `output_directory`, with a new "Voice and face" section.

    Args:
        bundle: The bundle before fusion. It may have no card.
        output_directory: The directory of the fused bundle.
        table: The measured effects of the new inputs.
        modalities: The new inputs: "voice", "face" or both.
        corpus: The name of the corpus that supplied the text.
        split: The split on which `table` was measured.
    """
    source_path = bundle.directory / CARD_FILE
    card = source_path.read_text(encoding="utf-8") if source_path.is_file() else ""
    card = card.partition(_HEADING)[0].replace("- Reads: text.", f"- Reads: text, {', '.join(modalities)}.")
    section = _SECTION_TEMPLATE.format(
        modalities=" and ".join(modalities), corpus=corpus, split=split, table=format_markdown_table(table)
    )
    (output_directory / CARD_FILE).write_text(card + _HEADING + section, encoding="utf-8")
