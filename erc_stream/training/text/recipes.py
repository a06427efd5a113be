"""Training hyperparameters, and the named recipes of `erc-stream train`."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from erc_stream.config import DEFAULT_MODEL
from erc_stream.errors import InputError
from erc_stream.models.config import Architecture, EncoderConfig, GraphConfig, ModelConfig
from erc_stream.training.data.corpora.parsing import EKMAN_LABELS

SENTIMENTS = ("neutral", "negative", "positive")


# Checkpoints store a digest of the encoded recipe, so the encoded names and their order must not change.
_STORED_RECIPE_FIELDS = {
    "base_bundle": "start",
    "reuse_graph": "continues_graph",
    "selection_corpora": "chosen_on",
    "augmentation_cycle_epochs": "draws",
    "text_augmentation_probability": "varied_share",
    "early_stopping_epochs": "patience",
    "ema_window_epochs": "averaged_epochs",
    "adapter_learning_rate": "adapter_rate",
    "graph_learning_rate": "graph_rate",
    "class_balance": "balance",
    "auxiliary_weight": "side_weight",
}


class Recipe(msgspec.Struct, frozen=True, kw_only=True, rename=_STORED_RECIPE_FIELDS):
    """A run's hyperparameters: `epochs` of adapters and graph, then `graph_epochs` of the graph alone."""

    model: ModelConfig
    labels: tuple[str, ...] = ()
    """If empty, the labels of the training data."""
    modalities: tuple[str, ...] = ()
    """Voice and face become model inputs if they are listed here and the data has them."""
    base_bundle: str | None = None
    """A bundle whose encoder and adapters replace those of `model`."""
    reuse_graph: bool = True
    """Whether the graph is also initialized from `base_bundle`."""

    turns_per_epoch: dict[str, int] = {}
    """The maximum turn count per epoch, by corpus. The first sets the label prior: see `TrainingSet`."""
    selection_corpora: tuple[str, ...] = ()
    """The corpora whose dev splits select the epoch, the thresholds and the temperature. If empty, all."""
    augmentation_cycle_epochs: int = 4
    """Samples and text variants repeat with this period: a new text costs a pass of the frozen layers."""
    text_augmentation_probability: float = 0.2
    modality_dropout: float = 0.2

    seed: int = 0
    epochs: int = 4
    graph_epochs: int = 0
    tuned_layers: int = 9
    early_stopping_epochs: int = 3
    """A stage ends after this many consecutive epochs that score below the best on dev."""
    ema_window_epochs: float = 0.5
    """The time constant of the exponential moving average of the weights, which is scored and saved."""
    turns_per_step: int = 64
    adapter_learning_rate: float = 4e-4
    graph_learning_rate: float = 6e-4
    weight_decay: float = 0.01

    class_balance: float = 0.0
    """The target label prior: from 0, that of the first corpus, to 1, uniform."""
    cause_weight: float = 0.5
    contrastive_weight: float = 0.0
    """The weight of the supervised contrastive loss on the live graph's context-free turn vectors."""
    auxiliary_weight: float = 1.0
    """The weight of the cross-entropy of a graph's auxiliary classifiers."""
    distillation_weight: float = 0.0
    """The weight of their KL divergence from the main classifier."""
    adjusts_logits: bool = True
    """Whether to correct for each corpus's label prior. Disable it if all corpora follow one label policy."""
    uses_excerpts: bool = False
    """Whether to train on each conversation's informative turns only: see `extract_excerpt`."""
    routine_prefix_probability: float = 0.0
    """The probability that a short conversation is preceded by routine turns of another one."""
    label_weights: tuple[tuple[str, float], ...] = ()
    """(label, weight in the emotion loss) for each label whose weight is not 1."""
    teacher: EncoderConfig | None = None
    """The encoder of a `Teacher`, which is trained first and gives soft labels to the first corpus."""
    unabridged_corpora: tuple[str, ...] = ()
    """The corpora that `uses_excerpts` does not apply to."""


_GENERAL_DESCRIPTION = "Everyday English conversation; research use only"

_FROZEN_ENCODER_RECIPE = Recipe(
    model=ModelConfig(),
    base_bundle="general",
    reuse_graph=False,
    turns_per_epoch={"ecf": 10_000, "meld": 10_000, "reccon": 4_000, "goemotions": 1_000},
    augmentation_cycle_epochs=2,
    epochs=0,
    graph_epochs=4,
    tuned_layers=4,
    turns_per_step=128,
    graph_learning_rate=1e-3,
)

_GENERAL_GRAPH_RECIPE = replace(
    _FROZEN_ENCODER_RECIPE,
    model=ModelConfig(description=_GENERAL_DESCRIPTION, graph=GraphConfig(dropout=0.5)),
    labels=tuple(EKMAN_LABELS),
    selection_corpora=("ecf", "meld", "reccon"),
    graph_epochs=6,
    weight_decay=0.1,
    class_balance=0.5,
    cause_weight=1.0,
)

_RARE_LABEL_WEIGHTS = (("confusion", 2.0), ("surprise", 1.5), ("disgust", 1.5))

_SUPPORT_RECIPE = Recipe(
    model=ModelConfig(
        description="Service calls and chats in five languages; its data allows commercial use",
        encoder=EncoderConfig(base="intfloat/multilingual-e5-base"),
        graph=GraphConfig(standardizes_text=True, predicts_reason=True),
        languages=("en", "es", "pt", "de", "fr"),
        upset_threshold=0.4,
    ),
    labels=(*EKMAN_LABELS, "frustration", "confusion"),
    turns_per_epoch={"wording": 5_000, "abcd": 4_500, "natcs": 600, "cfpb": 300, "service": 1_000},
    selection_corpora=("wording",),
    epochs=1,
    tuned_layers=8,
    text_augmentation_probability=0.12,
    ema_window_epochs=0.1,
    turns_per_step=20,
    adapter_learning_rate=5e-4,
    graph_learning_rate=4e-4,
    adjusts_logits=False,
    uses_excerpts=True,
)


def _build_paper_recipe(
    architecture: Architecture, title: str, *, width: int, layers: int, dropout: float
) -> Recipe:
    graph = GraphConfig(architecture=architecture, width=width, layers=layers, dropout=dropout)
    model = ModelConfig(description=f"{title}, made past-only", graph=graph)
    return replace(
        _FROZEN_ENCODER_RECIPE, model=model, modalities=("voice", "face"), selection_corpora=("meld",)
    )


RECIPES = {
    "custom": Recipe(
        model=ModelConfig(description="Fine-tuned on its owner's conversations"),
        modalities=("voice", "face"),
        base_bundle=DEFAULT_MODEL,
        epochs=8,
        tuned_layers=4,
        turns_per_step=32,
    ),
    "general": Recipe(
        model=ModelConfig(description=_GENERAL_DESCRIPTION, graph=GraphConfig(dropout=0.2)),
        labels=tuple(EKMAN_LABELS),
        turns_per_epoch={"ecf": 10_000, "meld": 10_000, "reccon": 1_500, "goemotions": 1_500},
        selection_corpora=("ecf", "meld", "reccon"),
        graph_learning_rate=3e-4,
        contrastive_weight=0.3,
    ),
    "general-graph": _GENERAL_GRAPH_RECIPE,
    "general-distilled": replace(
        _GENERAL_GRAPH_RECIPE,
        teacher=EncoderConfig(base="FacebookAI/roberta-large", adapted_layers=8),
        reuse_graph=True,
        turns_per_epoch={"ecf": 10_000, "meld": 10_000, "reccon": 1_000, "goemotions": 300},
        text_augmentation_probability=0.6,
        epochs=1,
        graph_epochs=4,
        tuned_layers=9,
        turns_per_step=48,
        adapter_learning_rate=3e-4,
        graph_learning_rate=3e-4,
    ),
    "hcifn-sd": replace(
        _build_paper_recipe("hcifn-sd", "HCIFN-SD", width=64, layers=1, dropout=0.1),
        modalities=("voice",),
        graph_epochs=3,
        class_balance=0.2,
        auxiliary_weight=0.3,
        distillation_weight=0.3,
    ),
    "mer-hgraph": _build_paper_recipe("mer-hgraph", "MER-HGraph", width=128, layers=2, dropout=0.3),
    "ter-ca-wgnn": replace(
        _build_paper_recipe("ter-ca-wgnn", "TER-CA-WGNN", width=64, layers=2, dropout=0.3),
        labels=SENTIMENTS,
        graph_epochs=8,
        turns_per_step=32,
    ),
    "multicausenet": replace(
        _build_paper_recipe("multicausenet", "MultiCauseNet", width=128, layers=2, dropout=0.2),
        selection_corpora=("ecf",),
        auxiliary_weight=0.5,
        cause_weight=1.0,
        turns_per_step=64,
    ),
    "support-turns": replace(
        _SUPPORT_RECIPE,
        turns_per_epoch={"sampled-turns": 6_000, "service": 1_500, "brighter": 500, "goemotions-9": 500},
        selection_corpora=("sampled-turns",),
    ),
    "support": _SUPPORT_RECIPE,
    "support-chats": replace(
        _SUPPORT_RECIPE,
        model=replace(_SUPPORT_RECIPE.model, graph=GraphConfig(multiplies_previous_turn=True)),
        base_bundle="support",
        turns_per_epoch={
            "chats": 5_500,
            "wording": 6_500,
            "sampled-turns": 1_800,
            "abcd": 2_200,
            "natcs": 600,
            "cfpb": 150,
        },
        selection_corpora=("chats", "wording"),
        unabridged_corpora=("chats",),
        epochs=2,
        turns_per_step=32,
        adapter_learning_rate=6e-4,
        label_weights=_RARE_LABEL_WEIGHTS,
    ),
    "support-graph": replace(
        _SUPPORT_RECIPE,
        base_bundle="support",
        turns_per_epoch={"abcd": 7_000, "natcs": 1_200, "cfpb": 200, "chats": 6_000, "wording": 6_000},
        selection_corpora=("abcd", "natcs", "chats"),
        epochs=0,
        graph_epochs=2,
        label_weights=_RARE_LABEL_WEIGHTS,
        augmentation_cycle_epochs=1,
        ema_window_epochs=0.5,
        turns_per_step=128,
        graph_learning_rate=6e-4,
        weight_decay=0.1,
        cause_weight=1.0,
        uses_excerpts=False,
        routine_prefix_probability=0.5,
    ),
}


def resolve_recipe(
    name: str, *, start: str | None = None, encoder: str | None = None, **overrides: int | None
) -> Recipe:
    """Return the recipe `name` with a user's overrides.

    Args:
        name: A key of `RECIPES`.
        start: A bundle to fine-tune instead of the recipe's `base_bundle`.
        encoder: A pretrained encoder to start from, as a hub name or a directory. Excludes `start`.
        **overrides: Values of `Recipe` fields; None keeps the recipe's value.
    """
    if name not in RECIPES:
        raise InputError(f'no recipe "{name}": choose from {", ".join(RECIPES)}')
    recipe = replace(RECIPES[name], **{key: value for key, value in overrides.items() if value is not None})
    if not recipe.epochs + recipe.graph_epochs:
        raise InputError("nothing to train: give --epochs or --graph-epochs above 0")
    if encoder is None:
        return replace(recipe, base_bundle=start or recipe.base_bundle)
    if start is not None:
        raise InputError("a bundle includes its encoder: give --from or --encoder, not both")
    # The bundle records its encoder, and may be served from another working directory.
    directory = Path(encoder).expanduser()
    base = str(directory.resolve()) if directory.is_dir() else encoder
    # Another encoder's languages are unknown.
    languages = recipe.model.languages if base == recipe.model.encoder.base else ("en",)
    model = replace(recipe.model, encoder=replace(recipe.model.encoder, base=base), languages=languages)
    return replace(recipe, base_bundle=None, model=model)
