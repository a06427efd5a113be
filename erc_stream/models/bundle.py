"""The loader of every kind of bundle: a directory of config, labels, weights and a model card.

Reading a bundle's metadata loads no weights and no model library.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from erc_stream.config import SHIPPED_BUNDLES_DIRECTORY
from erc_stream.errors import ModelError, get_first_line
from erc_stream.models.config import ModelConfig

if TYPE_CHECKING:
    from torch import nn

CONFIG_FILE = "config.json"
LABELS_FILE = "labels.json"
ADAPTERS_FILE = "adapters.safetensors"
GRAPH_FILE = "graph.safetensors"
CARD_FILE = "README.md"


@dataclass(frozen=True)
class Bundle[Config = ModelConfig]:
    """A bundle's metadata. By default that of a text bundle, the only kind with fingerprints."""

    directory: Path
    config: Config
    labels: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.directory.resolve().name

    def compute_fingerprint(self: Bundle[ModelConfig]) -> str:
        """Return a short digest of everything that a node's values depend on."""
        return self._compute_digest([self.config.encoder, self.config.graph], ADAPTERS_FILE, GRAPH_FILE)

    def compute_encoder_fingerprint(self: Bundle[ModelConfig]) -> str:
        """Return a short digest of the text encoder. Bundles that differ only in their graphs share it."""
        return self._compute_digest(self.config.encoder, ADAPTERS_FILE)

    def _compute_digest(self, settings: object, *file_names: str) -> str:
        digest = hashlib.sha256(msgspec.json.encode(settings))
        for file_name in file_names:
            digest.update((self.directory / file_name).read_bytes())
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class BundleFormat[Config]:
    """The files of one kind of bundle, and how to read them.

    Attributes:
        kind: The word for this kind in error messages.
        config_type: The struct in `config_file`.
        config_file: The name of the JSON config.
        weights_file: The name of the safetensors file that `load_weights` reads.
        remedy: What an error message tells the user to do.
        other_files: The other files that must exist, apart from `LABELS_FILE`.
        has_labels: Whether there is a `LABELS_FILE`.
    """

    kind: str
    config_type: type[Config]
    config_file: str
    weights_file: str
    remedy: str
    other_files: tuple[str, ...] = ()
    has_labels: bool = True

    def read_metadata(self, directory: Path) -> Bundle[Config]:
        """Read the config and labels in `directory`. Raise `ModelError` if a file is missing or invalid."""
        label_files = (LABELS_FILE,) if self.has_labels else ()
        for file_name in (self.config_file, *label_files, *self.other_files, self.weights_file):
            if not (directory / file_name).is_file():
                raise self._create_error(directory, f"it has no {file_name}")
        config = self._read_json(directory / self.config_file, self.config_type)
        labels = self._read_json(directory / LABELS_FILE, tuple[str, ...]) if self.has_labels else ()
        return Bundle(directory, config, labels)

    def load_weights(self, bundle: Bundle[Config], module: nn.Module) -> None:
        """Load the weights of `bundle` into `module`. Raise `ModelError` if corrupt or mismatched."""
        from erc_stream.models.weights import read_weights  # imports torch

        try:
            module.load_state_dict(read_weights(bundle.directory / self.weights_file))
        except ModelError as error:
            reason = f"{self.weights_file}: {get_first_line(error.__cause__ or error)}"
            raise self._create_error(bundle.directory, reason) from error
        except RuntimeError as error:
            reason = f"{self.weights_file} does not fit {self.config_file} and {LABELS_FILE}"
            raise self._create_error(bundle.directory, reason) from error

    def read_network_identity(self, bundle: Bundle[Config], settings: msgspec.Struct) -> list[bytes]:
        """Return what the network of `bundle` depends on: its `settings`, its label count and its weights."""
        try:
            weights = (bundle.directory / self.weights_file).read_bytes()
        except OSError as error:
            raise self._create_error(bundle.directory, f"{self.weights_file}: {error.strerror}") from error
        return [msgspec.json.encode([settings, len(bundle.labels)]), weights]

    def _read_json[Value](self, path: Path, value_type: type[Value]) -> Value:
        try:
            return msgspec.json.decode(path.read_bytes(), type=value_type)
        except (OSError, msgspec.DecodeError) as error:
            raise self._create_error(path.parent, f"{path.name}: {get_first_line(error)}") from error

    def _create_error(self, directory: Path, reason: str) -> ModelError:
        return ModelError(f"{directory}: not a {self.kind} bundle ({reason}); {self.remedy}")


TEXT_BUNDLE = BundleFormat(
    kind="text",
    config_type=ModelConfig,
    config_file=CONFIG_FILE,
    weights_file=GRAPH_FILE,
    remedy="restore its files, or name a directory that `erc-stream train` wrote",
    other_files=(ADAPTERS_FILE,),
)


def list_shipped_bundles() -> list[str]:
    """Return the names of the text bundles inside the package."""
    return sorted(path.parent.name for path in SHIPPED_BUNDLES_DIRECTORY.glob(f"*/{CONFIG_FILE}"))


def open_bundle(name_or_directory: str) -> Bundle:
    """Read the metadata of a text bundle: `name_or_directory` is a shipped bundle's name, or else a path."""
    shipped_names = list_shipped_bundles()
    is_shipped = name_or_directory in shipped_names
    directory = (
        SHIPPED_BUNDLES_DIRECTORY / name_or_directory if is_shipped else Path(name_or_directory).expanduser()
    )
    if not directory.is_dir():
        raise ModelError(
            f'no model "{name_or_directory}": name a shipped bundle ({", ".join(shipped_names)}) '
            "or a directory that `erc-stream train` wrote"
        )
    return TEXT_BUNDLE.read_metadata(directory)


def write_bundle_metadata(
    output_directory: Path,
    config: msgspec.Struct,
    labels: Sequence[str],
    bundle_format: BundleFormat[Any] = TEXT_BUNDLE,
) -> None:
    """Write `config` and `labels` into `output_directory`, under the file names of `bundle_format`."""
    documents = {LABELS_FILE: labels} if bundle_format.has_labels else {}
    for file_name, value in {bundle_format.config_file: config, **documents}.items():
        (output_directory / file_name).write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
