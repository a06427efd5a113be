"""Training checkpoints: run state, weights and optimizer state in one safetensors file."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

import msgspec
import torch
from msgspec.structs import replace
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.optim import Optimizer

from erc_stream.errors import InputError
from erc_stream.models.config import EncoderConfig, GraphConfig, ModelConfig
from erc_stream.models.weights import migrate_weight_name
from erc_stream.training.data.conversations import LabeledTurn
from erc_stream.training.data.training_set import TrainingSet
from erc_stream.training.text.recipes import Recipe

CHECKPOINT_FILE = "checkpoint.safetensors"
FORMAT_VERSION = 2

_STORED_STATE_FIELDS = {
    "run_digest": "identity",
    "completed_epochs": "epochs_done",
    "best_selection_metric": "best_merit",
}

# The number of fields that each struct had in release 0.1.0. A later field enters the digest only if it
# differs from its default, so that older checkpoints resume. New fields must therefore be appended.
_RELEASED_FIELD_COUNTS = {Recipe: 25, ModelConfig: 7, EncoderConfig: 4, GraphConfig: 9, LabeledTurn: 10}

_get_fields = cache(msgspec.structs.fields)


class RunState(msgspec.Struct, rename=_STORED_STATE_FIELDS):
    """A run's progress. `run_digest` is the result of `compute_run_digest`."""

    run_digest: str
    completed_epochs: int = 0
    best_epoch: int = 0
    best_selection_metric: float = -1.0
    format_version: int = 1
    """Version 1 did not store this field, and its digest is of unredacted data."""


def compute_run_digest(recipe: Recipe, training_set: TrainingSet) -> str:
    """Return a digest of `recipe` and `training_set`, which must be unchanged when a run resumes."""
    corpora = {
        name: [list(map(_encode_digest_fields, turns)) for turns in conversations]
        for name, conversations in training_set.corpora.items()
    }
    encoded = msgspec.json.encode([_encode_digest_fields(recipe), corpora], order="deterministic")
    return hashlib.sha256(encoded).hexdigest()


def _encode_digest_fields(struct: msgspec.Struct) -> msgspec.Raw:
    """Encode `struct` as JSON, without the fields added since release 0.1.0 that have their defaults."""
    released_field_count = _RELEASED_FIELD_COUNTS.get(type(struct), 0)
    fields = {}
    for index, field in enumerate(_get_fields(type(struct))):
        value = getattr(struct, field.name)
        if index < released_field_count or value != field.default:
            fields[field.encode_name] = (
                _encode_digest_fields(value)
                if isinstance(value, msgspec.Struct)
                else msgspec.Raw(msgspec.json.encode(value, order="deterministic"))
            )
    return msgspec.Raw(msgspec.json.encode(fields))


def save_checkpoint(path: Path, state: RunState, weights: Mapping[str, Tensor], optimizer: Optimizer) -> None:
    """Write `state`, `weights` and the state of `optimizer` to `path`, atomically."""
    tensors = {f"weight/{name}": weight.detach() for name, weight in weights.items()}
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"{index}/{name}": moment for name, moment in moments.items()}
    temporary_path = path.with_suffix(".partial")
    save_file(tensors, temporary_path, metadata={"state": msgspec.json.encode(state).decode()})
    temporary_path.replace(path)


def read_run_state(
    path: Path, run_digest: str, compute_unredacted_digest: Callable[[], str] | None = None
) -> RunState:
    """Return the state in the checkpoint `path`, or raise `InputError` if it belongs to another run.

    Args:
        path: The checkpoint file.
        run_digest: The digest of the run that resumes.
        compute_unredacted_digest: Returns that run's digest without redaction, which a version 1
            checkpoint may match instead. The run then continues on redacted data.
    """
    try:
        with safe_open(path, framework="pt") as file:
            state = msgspec.json.decode(file.metadata()["state"], type=RunState)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path}: no checkpoint to resume; train without --resume") from error
    if state.run_digest != run_digest and not (
        state.format_version == 1
        and compute_unredacted_digest
        and state.run_digest == compute_unredacted_digest()
    ):
        raise InputError(f"{path}: made with other data or settings; repeat the first command with --resume")
    return replace(state, run_digest=run_digest, format_version=FORMAT_VERSION)


@torch.no_grad()
def load_checkpoint(path: Path, weights: Mapping[str, Tensor], optimizer: Optimizer) -> None:
    """Restore `weights` and `optimizer` in place from the checkpoint `path`."""
    groups: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in load_file(path).items():
        group, name = key.split("/")
        groups[group][name] = tensor.clone()
    for name, saved in groups.pop("weight").items():
        weights[migrate_weight_name(name)].copy_(saved)
    moments = {int(index): group for index, group in groups.items()}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
