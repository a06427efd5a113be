import pytest
import torch
from msgspec.structs import replace

from erc_stream.errors import InputError
from erc_stream.models.bundle import GRAPH_FILE, open_bundle
from erc_stream.models.weights import read_weights
from erc_stream.training.data.corpora import read_corpus
from erc_stream.training.data.training_set import TrainingSet
from erc_stream.training.text.checkpoint import CHECKPOINT_FILE
from erc_stream.training.text.initialization import initialize_model
from erc_stream.training.text.recipes import resolve_recipe
from erc_stream.training.text.training_loop import Trainer
from tests.training.recording_callback import RecordingCallback
from tests.training.sample_corpora import SMALL_ENCODER, write_ecf, write_labeled_csv, write_meld

RECIPE = resolve_recipe("general", seed=3, epochs=2, graph_epochs=2, tuned_layers=2, encoder=SMALL_ENCODER)


def run_training(corpus, output_directory, callback, recipe=RECIPE, resume=False, **trainer_options):
    output_directory.mkdir(exist_ok=True)
    name = corpus.name
    training_set = TrainingSet(recipe, {name: read_corpus(name, corpus, "train")}, [])
    Trainer(recipe, training_set, {name: read_corpus(name, corpus, "dev")}, "cpu", **trainer_options).run(
        output_directory, callback, resume=resume
    )
    return callback.losses


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("whole")
    return directory / "out", run_training(
        write_ecf(directory / "ecf"), directory / "out", RecordingCallback()
    )


def test_a_run_interrupted_in_each_stage_resumes_to_the_same_weights_and_only_with_its_settings(
    uninterrupted_run, tmp_path
):
    ecf, interrupted_directory, (output_directory, losses) = (
        write_ecf(tmp_path / "ecf"),
        tmp_path / "killed",
        uninterrupted_run,
    )
    for epoch in (2, 4):
        with pytest.raises(KeyboardInterrupt):
            run_training(
                ecf, interrupted_directory, RecordingCallback(interrupt_epoch=epoch), resume=epoch > 2
            )
    with pytest.raises(InputError, match="other data or settings"):
        run_training(ecf, interrupted_directory, RecordingCallback(), replace(RECIPE, seed=4), resume=True)

    assert run_training(ecf, interrupted_directory, RecordingCallback(), resume=True) == losses[3:]
    assert (interrupted_directory / CHECKPOINT_FILE).read_bytes() == (
        output_directory / CHECKPOINT_FILE
    ).read_bytes()


def test_a_run_that_only_gets_worse_stops_early_and_without_cause_labels_gives_no_causes(tmp_path):
    metrics = iter(range(50, 0, -1))
    recipe = replace(RECIPE, epochs=0, graph_epochs=9, early_stopping_epochs=2)
    meld = write_meld(tmp_path / "meld")
    losses = run_training(
        meld, tmp_path / "out", RecordingCallback(), recipe, selection_metric=lambda _: next(metrics)
    )
    assert len(losses) == 3
    assert open_bundle(str(tmp_path / "out")).config.cause_threshold is None


def test_a_new_label_set_keeps_the_rows_of_the_labels_that_it_shares(uninterrupted_run, tmp_path):
    recipe = resolve_recipe("custom", start=str(uninterrupted_run[0]))
    calls = read_corpus("calls", write_labeled_csv(tmp_path / "calls.csv", "calm", "anger"), "train")
    new_weights = initialize_model(
        recipe, TrainingSet(recipe, {"calls": calls}, []), "cpu"
    ).graph.state_dict()
    old_weights = read_weights(uninterrupted_run[0] / GRAPH_FILE)
    assert torch.equal(
        new_weights["emotion_head.1.weight"][1],
        old_weights["emotion_head.1.weight"][RECIPE.labels.index("anger")],
    )
    assert torch.equal(new_weights["cause_head.0.weight"], old_weights["cause_head.0.weight"])


@pytest.mark.parametrize("field_name", ["predicts_reason", "multiplies_previous_turn"])
def test_a_recipe_adds_an_optional_head_to_its_base_bundle(uninterrupted_run, tmp_path, field_name):
    recipe = resolve_recipe("custom", start=str(uninterrupted_run[0]))
    graph_config = replace(recipe.model.graph, **{field_name: True})
    recipe = replace(recipe, model=replace(recipe.model, graph=graph_config))
    calls = read_corpus("calls", write_labeled_csv(tmp_path / "calls.csv", "calm", "anger"), "train")
    model = initialize_model(recipe, TrainingSet(recipe, {"calls": calls}, []), "cpu")
    assert getattr(model.config.graph, field_name)
    assert model.graph.state_dict().keys() > read_weights(uninterrupted_run[0] / GRAPH_FILE).keys()
