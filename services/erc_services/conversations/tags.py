"""Tag labels: `queue: billing` for a key and its value, and `vip` for an item of a list."""

from collections.abc import Mapping

from erc_stream.records.fields import MAX_TAG_COUNT, Tags


def merge_tag_labels(labels: Mapping[str, str], tags: Tags) -> dict[str, str]:
    """Return `labels`, the label of each key, updated with an event's `tags`.

    A key keeps its latest value. Tags without keys are replaced by the latest list.
    """
    if isinstance(tags, dict):
        merged = {**labels, **{key: f"{key}: {value}" for key, value in tags.items()}}
    else:
        merged = {key: label for key, label in labels.items() if key != label} | {tag: tag for tag in tags}
    return dict(list(merged.items())[-MAX_TAG_COUNT:])


def parse_tag_label(text: str) -> str:
    """Return the label for `text` from a command line: `queue=billing`, or a label itself."""
    key, separator, value = text.partition("=")
    return f"{key.strip()}: {value.strip()}" if separator and ": " not in key else text.strip()
