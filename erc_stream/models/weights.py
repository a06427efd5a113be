"""Read and write weights as safetensors, so that nothing is unpickled, and migrate their old names."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from erc_stream.errors import ModelError

# Module attribute names are the keys in users' bundles and checkpoints. This maps those of release 0.1.0 to
# the present ones, in every model, so no module may use a name on the left again.
_RENAMED_ATTRIBUTES = {
    "absent": "missing_embeddings",
    "attend": "attention",
    "attend_norm": "attention_norm",
    "centre": "mean",
    "classify": "classifier",
    "direct": "lda_weight",
    "distances": "distance_embedding",
    "embed": "embedding",
    "evidence": "late_fusion",
    "feed": "feed_forward",
    "feed_norm": "feed_forward_norm",
    "feeds": "feed_forwards",
    "project": "projection",
    "scales": "standardizers",
    "share": "neutral_redistribution",
    "slots": "input_projections",
    "speakers": "speaker_embedding",
    "spread": "std",
    "tilt": "logit_bias",
}


def migrate_weight_name(name: str) -> str:
    """Return the present state-dict key for the stored key `name`. A present key is returned unchanged."""
    return ".".join(_RENAMED_ATTRIBUTES.get(attribute, attribute) for attribute in name.split("."))


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read the tensors in `path` as float32, under their present names."""
    try:
        return {migrate_weight_name(name): tensor.float() for name, tensor in load_file(path).items()}
    except (OSError, SafetensorError) as error:
        raise ModelError(f"{path}: cannot read weights ({error}); restore the file or train again") from error


def write_weights(path: Path, weights: Mapping[str, Tensor]) -> None:
    """Write `weights` to `path` as float16, which halves a bundle's size."""
    path.write_bytes(save({name: tensor.detach().cpu().half() for name, tensor in weights.items()}))
