"""The training loop of the text model, with weight averaging, early stopping and checkpoints."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, cast

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from erc_stream.models.bundle import ADAPTERS_FILE, GRAPH_FILE, Bundle, write_bundle_metadata
from erc_stream.models.emotion_cause_model import EmotionCauseModel, TextEncoder
from erc_stream.models.graph.standardizer import Standardizer
from erc_stream.models.predictor import Predictor
from erc_stream.models.weights import read_weights, write_weights
from erc_stream.training.data.conversations import Conversation
from erc_stream.training.data.training_set import TrainingSet
from erc_stream.training.evaluation.metrics import CauseThresholds, Scores, compute_scores, predict_corpus
from erc_stream.training.lr_schedule import compute_lr_factor
from erc_stream.training.text.calibration import fit_cause_thresholds
from erc_stream.training.text.checkpoint import (
    CHECKPOINT_FILE,
    FORMAT_VERSION,
    RunState,
    compute_run_digest,
    load_checkpoint,
    read_run_state,
    save_checkpoint,
)
from erc_stream.training.text.initialization import initialize_model
from erc_stream.training.text.loss import compute_step_loss
from erc_stream.training.text.recipes import Recipe
from erc_stream.training.text.text_embeddings import load_cached_text_encoder

_WARMUP_FRACTION = 0.06
_STANDARDIZER_TURN_COUNT = 256


class WeightEma:
    """An exponential moving average of `weights`, whose dev scores vary less than those of the weights."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self._weights = weights
        self.values = {name: weight.detach().clone() for name, weight in weights.items()}

    @torch.no_grad()
    def update_average(self, rate: float) -> None:
        """Move the average toward the current weights by the fraction `rate`."""
        for name, value in self.values.items():
            value.lerp_(self._weights[name], rate)

    @contextmanager
    def apply_temporarily(self) -> Iterator[None]:
        """Swap the average into the model for the duration of the context."""
        self._swap_weights()
        try:
            yield
        finally:
            self._swap_weights()

    def _swap_weights(self) -> None:
        for name, value in self.values.items():
            weight = self._weights[name]
            weight.data, value.data = value.data, weight.data


class TrainerCallback(Protocol):
    """Receives training progress.

    Epochs and steps are 1-based, and epochs count through both stages. A teacher's steps have epoch 0.
    """

    def on_step_end(self, epoch: int, step: int, step_count: int, loss: float) -> None: ...

    def on_epoch_end(self, epoch: int, dev: Mapping[str, Scores]) -> None: ...


def compute_selection_metric(scores: Scores) -> float:
    """Return the metric that selects the best epoch: weighted F1, plus pair F1 if causes are scored."""
    return scores.weighted_f1 + (scores.causes.pair_f1 if scores.causes else 0.0)


class Trainer:
    """Trains adapters and graph, then the graph alone, and saves the best epoch on dev as a bundle.

    Args:
        recipe: The hyperparameters.
        training_set: The training data.
        dev: The dev conversations, by corpus name.
        device: The torch device.
        selection_metric: Maps an epoch's pooled dev scores to the value to maximize.
    """

    def __init__(
        self,
        recipe: Recipe,
        training_set: TrainingSet,
        dev: Mapping[str, list[Conversation]],
        device: str,
        selection_metric: Callable[[Scores], float] = compute_selection_metric,
    ) -> None:
        self._recipe, self._training_set, self._dev, self._device = recipe, training_set, dev, device
        self._selection_metric = selection_metric
        self._config, self._text_encoder, self._graph = initialize_model(recipe, training_set, device)
        self._learns_causes = self._graph.predicts_causes and any(
            turn.causes and turn.is_emotional for turn in training_set.iter_turns()
        )

    def run(
        self,
        output_directory: Path,
        callback: TrainerCallback,
        *,
        resume: bool,
        compute_unredacted_digest: Callable[[], str] | None = None,
    ) -> int:
        """Train into `output_directory`, report progress to `callback`, and return the selected epoch.

        With `resume`, continue from the directory's checkpoint. Each epoch is seeded separately and ends
        with a checkpoint, so a resumed run produces the same weights. `compute_unredacted_digest` is passed
        to `read_run_state`.
        """
        recipe = self._recipe
        run_digest = compute_run_digest(recipe, self._training_set)
        state = (
            read_run_state(output_directory / CHECKPOINT_FILE, run_digest, compute_unredacted_digest)
            if resume
            else RunState(run_digest, format_version=FORMAT_VERSION)
        )
        joint_epochs = range(1, recipe.epochs + 1)
        graph_epochs = range(joint_epochs.stop, joint_epochs.stop + recipe.graph_epochs)
        if joint_epochs:
            self._run_stage(
                joint_epochs,
                self._text_encoder,
                self._text_encoder.trainable_weights,
                state,
                output_directory,
                callback,
            )
            self._graph.load_state_dict(read_weights(output_directory / GRAPH_FILE))
        else:
            write_weights(output_directory / ADAPTERS_FILE, self._text_encoder.encoder.get_adapter_weights())
        if graph_epochs:
            encode = load_cached_text_encoder(
                Bundle(output_directory, self._config, self._training_set.labels), self._device
            )
            self._run_stage(graph_epochs, encode, {}, state, output_directory, callback)
        return state.best_epoch

    def _run_stage(
        self,
        epochs: range,
        encode: TextEncoder,
        adapters: dict[str, Tensor],
        state: RunState,
        output_directory: Path,
        callback: TrainerCallback,
    ) -> None:
        recipe = self._recipe
        model = EmotionCauseModel(
            encode, self._graph, self._config.graph.window, context_turns=self._config.encoder.context_turns
        )
        self._fit_text_standardizer(model)
        weights = adapters | dict(self._graph.named_parameters())
        parameter_groups = [
            {"params": list(adapters.values()), "peak_lr": recipe.adapter_learning_rate},
            {"params": list(self._graph.parameters()), "peak_lr": recipe.graph_learning_rate},
        ]
        optimizer = torch.optim.AdamW(parameter_groups, weight_decay=recipe.weight_decay, fused=True)
        ema = WeightEma(weights)
        checkpoint_weights = weights | {f"average.{name}": value for name, value in ema.values.items()}
        if state.completed_epochs in epochs[:-1]:
            load_checkpoint(output_directory / CHECKPOINT_FILE, checkpoint_weights, optimizer)

        while (epoch := state.completed_epochs + 1) in epochs:
            torch.manual_seed(recipe.seed * epochs.stop + epoch)
            self._graph.train()
            steps = self._training_set.build_steps(epoch)
            for step_number, step in enumerate(steps, 1):
                stage_step = (epoch - epochs.start) * len(steps) + step_number
                progress = (stage_step - 0.5) / len(steps) / len(epochs)
                for group in optimizer.param_groups:
                    group["lr"] = group["peak_lr"] * compute_lr_factor(progress, _WARMUP_FRACTION)
                loss = compute_step_loss(model, step, self._training_set.labels, recipe)
                optimizer.zero_grad()
                torch.autograd.backward(loss)
                nn.utils.clip_grad_norm_(weights.values(), 1.0)
                optimizer.step()
                # The window starts short, so that the initial weights decay quickly.
                ema.update_average(1 / max(1.0, min(stage_step / 4, recipe.ema_window_epochs * len(steps))))
                callback.on_step_end(epoch, step_number, len(steps), loss.item())

            with ema.apply_temporarily():
                dev_scores, metric, thresholds = self._evaluate_dev(model)
                if metric >= state.best_selection_metric:
                    state.best_epoch, state.best_selection_metric = epoch, metric
                    if adapters:
                        write_weights(
                            output_directory / ADAPTERS_FILE, self._text_encoder.encoder.get_adapter_weights()
                        )
                    self._write_graph(output_directory, thresholds)
            epochs_since_best = epoch - max(state.best_epoch, epochs.start - 1)
            state.completed_epochs = (
                epochs[-1] if epochs_since_best >= recipe.early_stopping_epochs else epoch
            )
            save_checkpoint(output_directory / CHECKPOINT_FILE, state, checkpoint_weights, optimizer)
            callback.on_epoch_end(epoch, dev_scores)

    @torch.no_grad()
    def _fit_text_standardizer(self, model: EmotionCauseModel) -> None:
        """Fit the graph's text standardizer on the first epoch's first turns, if it has an unfitted one."""
        if not self._config.graph.standardizes_text:
            return
        standardizer = cast(Standardizer, self._graph.standardizers["text"])
        if not standardizer.mean.any():
            batch = [((), example.inputs) for step in self._training_set.build_steps(1) for example in step]
            vectors = model.encode(model.build_encoder_inputs(batch)[:_STANDARDIZER_TURN_COUNT])
            standardizer.fit(torch.as_tensor(vectors))

    def _evaluate_dev(self, model: EmotionCauseModel) -> tuple[dict[str, Scores], float, CauseThresholds]:
        """Return the scores per corpus, the pooled selection metric and the fitted thresholds."""
        if not self._dev:
            return {}, 0.0, CauseThresholds(self._config.cause_threshold, self._config.given_threshold)
        self._graph.eval()
        predictor = Predictor(
            "",
            "",
            self._training_set.labels,
            model,
            cause_threshold=0.0,
            upset_threshold=self._config.upset_threshold,
        )
        predictions = {name: predict_corpus(predictor, dev) for name, dev in self._dev.items()}
        turns = [turn for corpus in predictions.values() for turn in corpus]
        thresholds = fit_cause_thresholds(turns) if self._learns_causes else CauseThresholds(None)
        metric = self._selection_metric(compute_scores(turns, thresholds))
        return (
            {name: compute_scores(corpus, thresholds) for name, corpus in predictions.items()},
            metric,
            thresholds,
        )

    def _write_graph(self, output_directory: Path, thresholds: CauseThresholds) -> None:
        write_weights(output_directory / GRAPH_FILE, self._graph.state_dict())
        config = replace(self._config, cause_threshold=thresholds.cause, given_threshold=thresholds.given)
        write_bundle_metadata(output_directory, config, self._training_set.labels)
