"""Running the predictor on a batch, so that a bad turn or a bad stored past affects one conversation only."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import isfinite
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from erc_stream.errors import check_model
from erc_stream.models.turns import Node, Prediction, TurnInput
from erc_stream.pipeline.analyse.batch import EpochBatch, SegmentItem, describe_failure
from erc_stream.pipeline.analyse.cause_quotes import select_cause_quotes
from erc_stream.pipeline.analyse.fillers import is_filler
from erc_stream.pipeline.analyse.isolation import run_with_item_fallback
from erc_stream.pipeline.analyse.past_turns import trim_past_turns
from erc_stream.pipeline.analyse.roles import has_emotion_events
from erc_stream.pipeline.analyse.state import AnalyseState
from erc_stream.records.segments import UtteranceSegment

if TYPE_CHECKING:
    from erc_stream.models.emotion_cause_model import ConversationBatch
    from erc_stream.models.predictor import Predictor

_PROBE_TURN = TurnInput("probe", "Hello, I have a question about my order.")

type _PendingTurn = tuple[SegmentItem, TurnInput]


def predict_turns(predictor: Predictor, epochs: Sequence[EpochBatch]) -> None:
    """Set `prediction` or `failure` on each item that has text and is not a filler.

    Raises:
        ModelError: `predictor` fails on a known-good input too.
    """
    conversations: list[tuple[list[Node], list[_PendingTurn]]] = []
    for epoch in epochs:
        if not (turns := _get_pending_turns(epoch)):
            continue
        try:
            _recompute_stale_nodes(predictor, epoch.state)
            conversations.append(([past.node for past in epoch.state.past_turns], turns))
        except Exception as error:
            _check_predictor(predictor, _PROBE_TURN)
            turns[0][0].past_turns_failure = describe_failure("reading the past turns", error)
            conversations.append(([], turns))
        epoch.state.model_fingerprint = predictor.fingerprint
    # Cause quotes read the same turns again. Retries and probes must run the encoder, so they do not use it.
    memoized_predictor = predictor.memoize_text_vectors()
    try:
        _predict_together(memoized_predictor, conversations)
    except Exception:
        for past_nodes, turns in conversations:
            _predict_individually(predictor, past_nodes, turns)
    _add_cause_quotes(memoized_predictor, epochs)


def _predict_together(
    predictor: Predictor, conversations: list[tuple[list[Node], list[_PendingTurn]]]
) -> None:
    if not conversations:
        return
    results = _run_predictor(
        predictor, [(past, [turn for _, turn in turns]) for past, turns in conversations]
    )
    for (_, turns), predictions in zip(conversations, results, strict=True):
        for (item, _), prediction in zip(turns, predictions, strict=True):
            item.prediction = prediction


def _add_cause_quotes(predictor: Predictor, epochs: Sequence[EpochBatch]) -> None:
    """Set the `cause_quotes` of each prediction that gets `cause` events. A failure costs only the quote."""
    causes = [cause for epoch in epochs for cause in _list_causes(epoch)]
    quotes = run_with_item_fallback(
        partial(select_cause_quotes, predictor), [pair for _, _, pair in causes], lambda _: None
    )
    for (item, distance, _), quote in zip(causes, quotes, strict=True):
        if item.prediction and isinstance(quote, str):
            all_quotes = item.prediction.cause_quotes | {distance: quote}
            item.prediction = replace(item.prediction, cause_quotes=all_quotes)


def _list_causes(epoch: EpochBatch) -> Iterator[tuple[SegmentItem, int, tuple[TurnInput, TurnInput]]]:
    """Yield each emotional turn's item, a cause's distance, and the cause turn and the emotional turn."""
    history = [TurnInput(past.node.speaker, past.quote) for past in epoch.state.past_turns]
    for item, turn in _get_pending_turns(epoch):
        if item.prediction is None:
            continue
        history.append(turn)
        for distance, _ in () if turn.is_agent else item.prediction.causes:
            yield item, distance, (history[-1 - distance], turn)


def _get_pending_turns(epoch: EpochBatch) -> list[_PendingTurn]:
    return [
        (
            item,
            TurnInput(
                item.segment.speaker,
                text,
                item.features.voice,
                item.features.face,
                is_agent=not has_emotion_events(item.segment.role),
            ),
        )
        for item in epoch.items
        if isinstance(item.segment, UtteranceSegment) and (text := item.features.text) and not is_filler(text)
    ]


def _recompute_stale_nodes(predictor: Predictor, state: AnalyseState) -> None:
    """Recompute the past turns' nodes from their quotes, if `model_fingerprint` has changed."""
    if state.model_fingerprint != predictor.fingerprint and state.past_turns:
        trim_past_turns(state, predictor.window)
        turns = [
            TurnInput(
                past.node.speaker,
                past.quote,
                is_agent=not has_emotion_events(state.roles.get(past.node.speaker, "unknown")),
            )
            for past in state.past_turns
        ]
        [predictions] = _run_predictor(predictor, [([], turns)])
        for past, prediction in zip(state.past_turns, predictions, strict=True):
            past.node = prediction.node


def _predict_individually(predictor: Predictor, past: list[Node], turns: list[_PendingTurn]) -> None:
    for item, turn in turns:
        try:
            [[item.prediction]] = _run_predictor(predictor, [(past, [turn])])
        except Exception as error:
            _check_predictor(predictor, turn)
            try:
                [[item.prediction]] = _run_predictor(predictor, [([], [turn])])
            except Exception:
                item.failure = describe_failure("the emotion model", error)
                continue
            if past:
                item.past_turns_failure, past = describe_failure("reading the past turns", error), []
        past = [*past, item.prediction.node]


def _run_predictor(predictor: Predictor, batch: ConversationBatch) -> list[list[Prediction]]:
    results = predictor.predict(batch)
    if not all(isfinite(sum(prediction.scores.values())) for row in results for prediction in row):
        raise FloatingPointError("the emotion scores are not finite")
    return results


def _check_predictor(predictor: Predictor, failed_turn: TurnInput) -> None:
    """The probe has the modalities of `failed_turn`, and two turns, so that it runs the same layers."""
    voice, face = (None if v is None else np.zeros_like(v) for v in (failed_turn.voice, failed_turn.face))
    probe = replace(_PROBE_TURN, voice=voice, face=face)
    check_model("emotion", lambda: _run_predictor(predictor, [([], [probe, probe])]))
