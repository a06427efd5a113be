"""`erc-stream fuse`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from erc_services.cli.options.engine import DeviceOption, ModelOption
from erc_services.cli.options.groups import option_group
from erc_services.cli.options.redaction import RedactionOptions
from erc_services.cli.options.training import HeldOutCallsOption, NeutralCallsOption, OutputDirectoryOption
from erc_services.cli.output.training import print_bundle_usage, print_fixed_width_rows
from erc_stream.config import DEFAULT_DEVICE, DEFAULT_MODEL
from erc_stream.errors import InputError


@option_group
class _ModalityDataOptions:
    crema_d: Annotated[Path | None, Option(metavar="DIR", help="CREMA-D, for the voice.")] = None
    librispeech: Annotated[Path | None, Option(metavar="DIR", help="Neutral speech, for the voice.")] = None
    neutral_calls: NeutralCallsOption = None
    held_out_calls: HeldOutCallsOption = None
    ferplus: Annotated[Path | None, Option(metavar="DIR", help="FER+, for the face.")] = None

    def __post_init__(self) -> None:
        if bool(self.crema_d) != bool(self.librispeech) or not (self.crema_d or self.ferplus):
            raise InputError(
                "give --crema-d with --librispeech for the voice, --ferplus for the face, or all three"
            )


def run_fuse(
    *,
    corpus: Annotated[str, Option(metavar="[NAME=]DIR", help="Labelled conversations, as for train.")],
    output_directory: OutputDirectoryOption,
    model: ModelOption = DEFAULT_MODEL,
    data_options: _ModalityDataOptions,
    test: Annotated[
        bool, Option(help="Evaluate on the test splits for the model card, and otherwise on dev.")
    ] = True,
    device: DeviceOption = DEFAULT_DEVICE,
    redaction_options: RedactionOptions,
) -> None:
    """Fit a bundle's late fusion of voice and face, on its text paired with audio clips and images."""
    from erc_stream.inference.devices import pick_device
    from erc_stream.models.bundle import open_bundle
    from erc_stream.training.data.conversations import Split
    from erc_stream.training.data.corpora import parse_corpus_paths, read_corpus
    from erc_stream.training.fusion.train import check_fusable, extract_modality_samples, fuse_bundle
    from erc_stream.training.output_directory import prepare_output_directory
    from erc_stream.training.voice.train import VoiceDataPaths

    bundle, device = open_bundle(model), pick_device(device)
    check_fusable(bundle)
    redaction = redaction_options.build_config()
    [(corpus_name, corpus_directory)] = parse_corpus_paths([corpus]).items()
    evaluation_split: Split = "test" if test else "dev"
    splits: tuple[Split, ...] = ("train", evaluation_split)
    conversations = {split: read_corpus(corpus_name, corpus_directory, split) for split in splits}
    prepare_output_directory(output_directory)
    voice_paths = None
    if data_options.crema_d and data_options.librispeech:
        voice_paths = VoiceDataPaths(
            data_options.crema_d,
            data_options.librispeech,
            data_options.neutral_calls or (),
            data_options.held_out_calls or (),
        )
    samples = extract_modality_samples(voice_paths, data_options.ferplus, evaluation_split, device)
    rows = fuse_bundle(
        bundle,
        corpus_name,
        conversations,
        samples,
        output_directory,
        evaluation_split=evaluation_split,
        device=device,
        redact=redaction,
    )
    print_fixed_width_rows(rows, name_width=20, cell_width=20)
    print_bundle_usage(output_directory, "--model ")
