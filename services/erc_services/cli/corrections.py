"""Conversion of the history's corrected calls to training conversations."""

from erc_services.history.actions import CorrectedCall
from erc_stream.models.turns import NEUTRAL
from erc_stream.training.data.conversations import Conversation, LabeledTurn


def convert_corrected_call(call: CorrectedCall) -> Conversation:
    """Return the turns of `call`, of which only the corrected ones have labels.

    A turn whose cause alone was corrected keeps the emotion that the supervisor saw. The model's own causes
    are not labels.
    """
    indices = {line.turn: index for index, line in enumerate(call.turns)}
    turns = []
    for index, line in enumerate(call.turns):
        emotion, causes = call.emotions.get(line.turn, "").strip().lower() or None, None
        if line.turn in call.causes:
            emotion = emotion or (line.result.emotion if line.result else NEUTRAL)
            cause_turn = call.causes[line.turn]
            has_cause = cause_turn is not None and emotion != NEUTRAL
            causes = frozenset([index - indices[cause_turn or 0]] if has_cause else [])
        turns.append(LabeledTurn(line.speaker, line.text, emotion, causes))
    return tuple(turns)
