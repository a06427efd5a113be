"""Train and score the four published architectures, on `general`'s encoder.

    python -m benchmarks.papers --data DIRECTORY --work DIRECTORY [--seeds N]

--data holds meld/, ecf/ and mosi/. Bundles and their test scores are kept in --work,
so a second run only measures the speed again. Redaction is off, as it was for the published figures.
"""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from statistics import mean, stdev

import msgspec
import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from erc_stream.errors import ErcError
from erc_stream.models.bundle import open_bundle
from erc_stream.models.graph.architectures import load_graph
from erc_stream.models.predictor import load_predictor
from erc_stream.training.data.conversations import Conversation
from erc_stream.training.data.corpora import read_corpus
from erc_stream.training.data.splits import read_splits
from erc_stream.training.evaluation.metrics import Scores, predict_corpus
from erc_stream.training.text.recipes import resolve_recipe
from erc_stream.training.text.run import TrainingRun
from erc_stream.training.text.text_embeddings import load_cached_text_encoder
from erc_stream.training.text.train import load_cached_predictor, train_bundle

CORPORA = {
    "hcifn-sd": ("ecf", "meld"),
    "mer-hgraph": ("ecf", "meld"),
    "multicausenet": ("ecf", "meld"),
    "ter-ca-wgnn": ("mosi",),
}
EMOTION_METRICS = ("weighted_f1", "majority_rule_f1", "calibration_error")
CAUSE_METRICS = (
    "causes.pair_f1",
    "causes.itself_rule_f1",
    "causes.other_turn_f1",
    "causes.cause_f1",
    "causes.given_f1",
)


class SilentCallback:
    def on_step_end(self, *_: object) -> None: ...

    def on_epoch_end(self, *_: object) -> None: ...


def train_or_load_scores(
    name: str, seed: int, data_directory: Path, work_directory: Path
) -> dict[str, Scores]:
    output_directory, scores_path = work_directory / f"{name}-{seed}", work_directory / f"{name}-{seed}.json"
    if not scores_path.exists():
        paths = {corpus: data_directory / corpus for corpus in CORPORA[name]}
        recipe = resolve_recipe(name, seed=seed)
        run = TrainingRun(name, paths, output_directory, "cpu", redact=False)
        scores_path.write_bytes(msgspec.json.encode(train_bundle(run, recipe, SilentCallback()).scores))
    return msgspec.json.decode(scores_path.read_bytes(), type=dict[str, Scores])


def format_mean_and_deviation(values: Sequence[float]) -> str:
    digits = 1 if mean(values) > 1 else 3
    return f"{mean(values):.{digits}f}" + (f" ± {stdev(values):.{digits}f}" if len(values) > 1 else "")


def measure_throughput(run: Callable[[], object], conversations: Sequence[Conversation]) -> str:
    start_time = time.process_time()
    run()
    return f"{sum(map(len, conversations)) / (time.process_time() - start_time):,.0f}"


def describe_cost(directory: str, conversations: Sequence[Conversation]) -> str:
    """Return the throughput of the bundle in `directory`, with the encoder and with cached embeddings."""
    served, graph_only = load_predictor(directory, "cpu"), load_cached_predictor(directory, "cpu")
    predict_corpus(graph_only, conversations)
    whole, graph = (
        measure_throughput(lambda p=p: predict_corpus(p, conversations), conversations)
        for p in (served, graph_only)
    )
    parameter_count = sum(weight.numel() for weight in load_graph(open_bundle(directory)).parameters())
    return f"{whole} turns per CPU second, {graph} without the encoder; {parameter_count:,} weights"


def score_mosi_baselines(data_directory: Path) -> dict[str, float]:
    """On each turn's text vector, audio and video figures. Settings are chosen on the same dev split."""
    paths = {"mosi": data_directory / "mosi"}
    splits = read_splits(resolve_recipe("ter-ca-wgnn"), paths, "cpu", redact=False)["mosi"]
    encode = load_cached_text_encoder(open_bundle("general"), "cpu")
    x, y = {}, {}
    for split, conversations in splits.items():
        turns = [turn for conversation in conversations for turn in conversation]
        values = np.arcsinh(np.nan_to_num([turn.voice + turn.face for turn in turns]))
        x[split], y[split] = np.hstack([encode([t.text for t in turns]), values]), [t.emotion for t in turns]
    dev = PredefinedSplit([-1] * len(y["train"]) + [0] * len(y["dev"]))
    searches = {
        "SVM": (make_pipeline(StandardScaler(), SVC()), {"svc__C": [0.3, 1, 3]}),
        "gradient boosting": (
            HistGradientBoostingClassifier(max_bins=32, random_state=0),
            {"max_depth": [2, 4]},
        ),
    }
    scores = {}
    for name, (model, grid) in searches.items():
        search = GridSearchCV(model, grid, cv=dev, scoring="f1_weighted", refit=False)
        search.fit(np.vstack([x["train"], x["dev"]]), y["train"] + y["dev"])
        model.set_params(**search.best_params_).fit(x["train"], y["train"])
        scores[name] = 100 * f1_score(y["test"], model.predict(x["test"]), average="weighted")
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=1, help="the number of runs of each architecture")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    sample = [
        tuple(msgspec.structs.replace(turn, voice=None) for turn in conversation)
        for conversation in read_corpus("meld", arguments.data / "meld", "test")[:40]
    ]
    for name in CORPORA:
        runs = [
            train_or_load_scores(name, seed, arguments.data, arguments.work)
            for seed in range(arguments.seeds)
        ]
        print(f"{name}: {describe_cost(str(arguments.work / f'{name}-0'), sample)}")
        for column in (column for column in runs[0] if column.endswith(" test")):
            for metric in EMOTION_METRICS + (CAUSE_METRICS if runs[0][column].causes else ()):
                summary = format_mean_and_deviation([attrgetter(metric)(run[column]) for run in runs])
                print(f"  {column:12} {metric:24} {summary}", flush=True)
    for name, f1 in score_mosi_baselines(arguments.data).items():
        print(f"{name}: mosi test weighted_f1 {f1:.1f}")


if __name__ == "__main__":
    try:
        main()
    except ErcError as error:
        sys.exit(str(error))
