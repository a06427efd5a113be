"""A bounded history of a conversation's emotions and causes, for the summary."""

from msgspec import Struct
from msgspec.structs import replace

from erc_stream.records.events import CauseEvent, EmotionEvent, EmotionRun, MainCause

_MAX_RUN_COUNT = 200
_MAX_CANDIDATE_COUNT = 24
_MAIN_CAUSE_COUNT = 3


class EmotionHistory(Struct, omit_defaults=True):
    """The summary's emotion fields.

    Attributes:
        counts: The number of turns, by speaker and emotion.
        runs: Each speaker's sequences of consecutive turns with one emotion.
        causes: The candidates for the main causes. A weight is a sum of confidences.
    """

    counts: dict[str, dict[str, int]] = {}
    runs: list[EmotionRun] = []
    causes: list[MainCause] = []

    def add_emotion(self, event: EmotionEvent) -> None:
        """Count `event`, and extend or start its speaker's run."""
        counts = self.counts.setdefault(event.speaker, {})
        counts[event.emotion] = counts.get(event.emotion, 0) + 1

        if event.is_doubtful:  # the runs determine the outcome, which low-confidence text must not
            return
        runs = self.runs
        last_index = next((i for i in reversed(range(len(runs))) if runs[i].speaker == event.speaker), None)
        if last_index is not None and runs[last_index].emotion == event.emotion:
            run = runs[last_index]
            min_valence = None if run.min_valence is None else min(run.min_valence, event.valence)
            runs[last_index] = replace(
                run, last_turn=event.turn, turns=run.turns + 1, min_valence=min_valence
            )
            return
        if len(runs) >= _MAX_RUN_COUNT:
            # The newest runs may still grow, so the shortest of the others is evicted.
            runs.remove(
                min(runs[: -_MAX_RUN_COUNT // 10], key=lambda run: (run.emotion != "neutral", run.turns))
            )
        runs.append(EmotionRun(event.speaker, event.emotion, event.turn, event.turn, 1, event.valence))

    def add_cause(self, event: CauseEvent) -> None:
        """Add the confidence of `event` to the weight of its cause turn and emotion."""
        for index, cause in enumerate(self.causes):
            if (cause.cause_turn, cause.emotion) == (event.cause_turn, event.emotion):
                self.causes[index] = replace(cause, weight=round(cause.weight + event.confidence, 4))
                return
        if len(self.causes) >= _MAX_CANDIDATE_COUNT:
            self.causes.remove(min(self.causes[: _MAX_CANDIDATE_COUNT // 2], key=lambda cause: cause.weight))
        self.causes.append(
            MainCause(
                event.cause_turn, event.cause_speaker, event.cause_text, event.emotion, event.confidence
            )
        )

    def get_main_causes(self) -> tuple[MainCause, ...]:
        """Return the causes with the highest weights, in descending order."""
        return tuple(sorted(self.causes, key=lambda cause: -cause.weight)[:_MAIN_CAUSE_COUNT])
