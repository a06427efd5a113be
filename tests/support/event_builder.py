"""Building a conversation's events without a model, for tests of their consumers."""

from erc_stream.pipeline.analyse.emotion_history import EmotionHistory
from erc_stream.pipeline.analyse.valence import compute_valence, get_sentiment
from erc_stream.records.events import (
    AlertEvent,
    CauseEvent,
    EmotionEvent,
    StatusEvent,
    SummaryEvent,
    TurnEvent,
)
from erc_stream.records.outcome import assess_conversation
from erc_stream.records.status import GapTracker


class EventBuilder:
    """Each event is added to `events` and passed to `publish`. A turn lasts four seconds."""

    def __init__(self, name, publish=lambda event: None, *, tags=None, epoch=0):
        self.name, self.events, self.turns = name, [], []
        self._publish, self._tags, self._epoch = publish, tags, epoch

    def add_turn(self, text, emotion=None, causes=(), speaker="caller", role="customer"):
        start = 5.0 * len(self.turns)
        turn = {"turn": len(self.turns) + 1, "speaker": speaker, "role": role, "text": text}
        turn |= {"start": start, "end": start + 4}
        self.turns.append(self._add_event(TurnEvent, **turn))
        if emotion:
            scores = {emotion: 0.9}
            emotion_fields = {
                "sentiment": get_sentiment(emotion),
                "valence": compute_valence(scores),
                "scores": scores,
            }
            self._add_event(
                EmotionEvent,
                **turn,
                **emotion_fields,
                emotion=emotion,
                confidence=0.9,
                inputs=("text",),
                model="m",
            )
        for cause in causes:
            self._add_event(
                CauseEvent,
                turn=turn["turn"],
                emotion=emotion,
                confidence=0.8,
                **self._get_cause_fields(cause),
            )
        return self

    def add_agent_turn(self, text):
        return self.add_turn(text, speaker="desk", role="agent")

    def add_alert(
        self, state="raised", cause=None, severity="critical", rule="upset", message="it is going wrong"
    ):
        last_turn = self.turns[-1]
        fields = {"rule": rule, "state": state, "severity": severity, "message": message}
        cause_fields = self._get_cause_fields(cause) if cause else {}
        self._add_event(
            AlertEvent, **fields, **cause_fields, turn=last_turn.turn, text=last_turn.text, time=last_turn.end
        )
        return self

    def add_status(self, code, speaker=None, *, message=None, **fields):
        self._add_event(
            StatusEvent, code=code, message=message or code.replace("_", " "), speaker=speaker, **fields
        )
        return self

    def add_summary(self, **fields):
        roles = {turn.speaker: turn.role for turn in self.turns}
        summary = {"turns": len(self.turns), "duration": 5.0 * len(self.turns), "roles": roles}
        summary |= {"main_causes": (), "interruptions": {}} | self._summarize_events()
        summary |= {"talk_share": dict.fromkeys(roles, 0.5), "dead_air": 0.0, "longest_monologue": None}
        self._add_event(SummaryEvent, **summary | fields)
        return self

    def add_escalation(self):
        self.add_turn("I am calling about a fee.", "neutral").add_agent_turn("That is your problem.")
        return self.add_turn("How dare you!", "anger", causes=[3, 2]).add_alert(cause=2)

    def _summarize_events(self):
        history, gaps, open_alerts, alert_counts = EmotionHistory(), GapTracker(), {}, {}
        for event in self.events:
            match event:
                case EmotionEvent():
                    history.add_emotion(event)
                case StatusEvent():
                    gaps.apply_status(event)
                case AlertEvent(state="raised"):
                    open_alerts[event.rule] = event
                    alert_counts[event.rule] = alert_counts.get(event.rule, 0) + 1
                case AlertEvent():
                    open_alerts.pop(event.rule, None)
        alerts = tuple(open_alerts.values())
        assessment = assess_conversation(history.runs, alerts, alert_counts, input_lost=gaps.input_lost)
        fields = {"emotion_counts": history.counts, "emotion_course": tuple(history.runs)}
        return fields | {"alert_counts": alert_counts, "open_alerts": alerts} | assessment._asdict()

    def _get_cause_fields(self, number):
        source = self.turns[number - 1]
        return {"cause_turn": number, "cause_speaker": source.speaker, "cause_text": source.text}

    def _add_event(self, event_type, **fields):
        seq = len(self.events) + 1
        envelope = {"schema": 1, "id": f"{self.name}:{self._epoch}:{seq}", "conversation": self.name}
        event = event_type(**envelope, epoch=self._epoch, seq=seq, tags=self._tags, **fields)
        self.events.append(event)
        self._publish(event)
        return event
