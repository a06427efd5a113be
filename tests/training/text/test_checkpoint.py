import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from erc_stream.errors import InputError
from erc_stream.training.text.checkpoint import CHECKPOINT_FILE, load_checkpoint, read_run_state
from erc_stream.training.text.recipes import resolve_recipe
from erc_stream.training.text.run import TrainingRun
from erc_stream.training.text.train import train_bundle
from tests.training.recording_callback import RecordingCallback
from tests.training.sample_corpora import SMALL_ENCODER

RECIPE = resolve_recipe("custom", encoder=SMALL_ENCODER, epochs=2, tuned_layers=1)
CORPUS = "conversation,role,text,emotion,also,causes\n" + "".join(
    f"{index},agent,Your name please?,neutral,,\n{index},customer,Ada Okafor,joy,neutral,1\n"
    for index in range(4)
)
# The digest is the one that release 0.1.0, which did not redact, computes for RECIPE and CORPUS.
VERSION_1_STATE = {
    "identity": "ad7adc55a00ffe6b63ad5f822b28849a98e82b09d97203cd39d50699f2308d84",
    "epochs_done": 1,
    "best_epoch": 1,
    "best_merit": 150.0,
}


def write_checkpoint(path, tensors, state):
    save_file(tensors, path, metadata={"state": json.dumps(state)})
    return path


def test_a_version_1_checkpoint_resumes_although_its_data_is_now_redacted(tmp_path):
    paths, output_directory = {"calls": tmp_path / "calls.csv"}, tmp_path / "bundle"
    paths["calls"].write_text(CORPUS)

    def run_training(callback, resume):
        train_bundle(TrainingRun("custom", paths, output_directory, "cpu", resume), RECIPE, callback)

    with pytest.raises(KeyboardInterrupt):
        run_training(RecordingCallback(interrupt_epoch=2), resume=False)
    path = output_directory / CHECKPOINT_FILE
    write_checkpoint(
        path, {name: tensor.clone() for name, tensor in load_file(path).items()}, VERSION_1_STATE
    )

    run_training(callback := RecordingCallback(), resume=True)
    assert len(callback.losses) == 1


def test_only_a_version_1_checkpoint_may_match_the_unredacted_digest(tmp_path):
    digest = VERSION_1_STATE["identity"]
    path = write_checkpoint(tmp_path / CHECKPOINT_FILE, {}, VERSION_1_STATE)
    state = read_run_state(path, "redacted", lambda: digest)
    assert (state.run_digest, state.completed_epochs, state.best_selection_metric) == ("redacted", 1, 150)
    with pytest.raises(InputError, match="other data or settings"):
        read_run_state(path, "redacted", lambda: "another run")

    write_checkpoint(path, {}, VERSION_1_STATE | {"format_version": 2})
    with pytest.raises(InputError, match="other data or settings"):
        read_run_state(path, "redacted", lambda: digest)


def test_version_1_weight_names_are_migrated(tmp_path):
    stored = {
        "weight/slots.text.bias": torch.tensor([1.0]),
        "weight/average.slots.text.bias": torch.tensor([2.0]),
    }
    weights = {f"{prefix}input_projections.text.bias": torch.zeros(1) for prefix in ("", "average.")}
    path = write_checkpoint(tmp_path / CHECKPOINT_FILE, stored, VERSION_1_STATE)

    load_checkpoint(path, weights, torch.optim.AdamW(weights.values()))
    assert [weight.item() for weight in weights.values()] == [1, 2]
