"""Simulated calls with given emotion scores, run through the real event builders and rules."""

import msgspec
import numpy as np

from erc_stream.models.turns import Node, Prediction
from erc_stream.pipeline.analyse.alerts.rule_file import load_rules
from erc_stream.pipeline.analyse.events import (
    build_emotion_events,
    build_status_event,
    build_summary_event,
    build_turn_event,
    create_alert_evaluator,
)
from erc_stream.pipeline.analyse.state import AnalyseState, PastTurn
from erc_stream.records.segments import UtteranceSegment


def write_rule_file(directory, text, name="rules.toml"):
    (directory / name).write_text("version = 1\n" + text)
    return directory / name


class AlertSimulator:
    """The state is encoded and decoded after every step, as on Kafka."""

    def __init__(self, rules="default"):
        self.rules, self.state = load_rules(rules), AnalyseState(1, "call", 0)
        self.events, self.time = [], 0.0

    def add_turn(
        self,
        upset=0.0,
        joy=0.0,
        sadness=0.0,
        *,
        speaker="caller",
        role="customer",
        causes=(),
        gap_seconds=1.0,
        tags=None,
        asr_confidence=None,
        text=None,
        label=None,
        duration_seconds=3,
    ):
        """Add a turn, and return its alerts. `causes` are (distance in turns, confidence)."""
        start, self.time = self.time + gap_seconds, self.time + gap_seconds + duration_seconds
        scores = {
            "neutral": max(1 - upset - joy - sadness, 0),
            "frustration": upset * 0.6,
            "anger": upset * 0.4,
            "joy": joy,
            "sadness": sadness,
        }
        node = Node(speaker, np.zeros(1).tobytes())
        quotes = {distance: f"quote {self.state.turn_count + 1 - distance}" for distance, _ in causes}
        label = label or max(scores, key=scores.get)
        prediction = Prediction(node, label, scores, list(causes), ("text",), cause_quotes=quotes)
        segment = UtteranceSegment(
            conversation="call", epoch=0, number=1, speaker=speaker, role=role, start=start, end=self.time
        )
        self.state.tags = tags
        text = text or f"turn {self.state.turn_count + 1}"
        turn = build_turn_event(self.state, segment, text, "en", (), asr_confidence)
        self.state.past_turns.append(PastTurn(turn.turn, turn.text, node))
        emotions = [] if role == "agent" else build_emotion_events(self.state, turn, prediction, "model")
        return self._add_events([turn, *emotions])

    def add_agent_turn(self, **options):
        return self.add_turn(speaker="desk", role="agent", **options)

    def add_status(self, code, speaker=None, gap_seconds=0.0, **fields):
        self.time += gap_seconds
        return self._add_events([build_status_event(self.state, code, "", speaker, time=self.time, **fields)])

    def add_silence(self, seconds):
        alerts = create_alert_evaluator(self.state, self.rules).evaluate_silence(
            self.time, self.time + seconds
        )
        self.events += alerts
        return alerts

    def add_summary(self):
        self.events += create_alert_evaluator(self.state, self.rules).evaluate_end(self.state.roles)
        self.events.append(build_summary_event(self.state))
        return self.events[-1]

    def _add_events(self, events):
        alerts = create_alert_evaluator(self.state, self.rules).evaluate_events(events)
        self.events += [*events, *alerts]
        self.state = msgspec.msgpack.decode(msgspec.msgpack.encode(self.state), type=AnalyseState)
        return alerts


def get_alert_states(alerts):
    return [(alert.rule, alert.state) for alert in alerts]


def add_turns(call, scores, **options):
    """Add a turn for each of `scores`. Return one character each: "!" raised, "c" cleared or "."."""
    return "".join(
        {"": ".", "raised": "!", "cleared": "c"}[
            "".join(alert.state for alert in call.add_turn(score, **options))
        ]
        for score in scores
    )
