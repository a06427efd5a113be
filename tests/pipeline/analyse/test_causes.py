"""The reason turn as a cause beyond the window, and `cause_quote`, with a scripted graph."""

import pytest
import torch
from torch import nn

from erc_stream import CauseEvent
from erc_stream.models.config import GraphConfig
from erc_stream.models.emotion_cause_model import EmotionCauseModel
from erc_stream.models.graph.base import ConversationGnn, GraphOutput
from erc_stream.models.predictor import Predictor
from erc_stream.pipeline.analyse.features import FeatureExtractor
from erc_stream.pipeline.analyse.stage import AnalyseStage
from erc_stream.records.events import Reason
from tests.pipeline.analyse.test_isolation import END, FakeRecognizer, create_segments, run_stage
from tests.support.output_filters import filter_by_type

WINDOW = 4
PROBLEM, OUTBURST = "My new kettle is broken.", "This is outrageous!"
AGENT = {"speaker": "desk", "role": "agent"}


class KeywordGraph(ConversationGnn):
    """A turn with "broken" is the reason and a cause, and one with "outrageous" is angry."""

    def __init__(self):
        super().__init__(GraphConfig(text_size=2), (1, 2))
        self.unused = nn.Parameter(torch.zeros(1))

    def forward(self, inputs, past, edges):
        logits = inputs["text"].vectors
        emotions = torch.stack([-logits[:, 1], logits[:, 1] + logits[:, 0] / 10], dim=1)
        causes = torch.cat([past[:, 0], logits])[edges.source, 0]
        return GraphOutput(logits[:, None], emotions, causes, reasons=logits[:, 0])

    def score_distant_causes(self, sources, targets, same_speaker):
        return sources[:, 0, 0]


@pytest.fixture
def encoded_texts():
    return []


@pytest.fixture
def stage(encoded_texts):
    def encode(texts):
        encoded_texts.extend(texts)
        return torch.tensor(
            [[5.0 if word in text else -5.0 for word in ("broken", "outrageous")] for text in texts]
        )

    model = EmotionCauseModel(encode, KeywordGraph(), WINDOW)
    return AnalyseStage(
        Predictor("m", "m", ("neutral", "anger"), model, 0.5), FeatureExtractor(FakeRecognizer())
    )


@pytest.mark.parametrize("gap_turn_count", [WINDOW - 1, WINDOW, WINDOW + 1, 5 * WINDOW])
def test_the_reason_is_a_cause_at_any_distance_in_one_batch_or_turn_by_turn(stage, gap_turn_count):
    contents = ["Hello there.", PROBLEM, *["Yes, that is right."] * gap_turn_count, OUTBURST, END]
    _, events = run_stage(stage, *contents)
    state, stepped_events = stage.create_state("call", 1), []
    for segment in create_segments(*contents):
        [(state, outputs)] = stage([(state, [segment])])
        stepped_events += outputs
        assert len(state.past_turns) <= WINDOW + 1

    assert stepped_events == events
    assert [(cause.cause_turn, cause.cause_quote) for cause in filter_by_type(CauseEvent, events)] == [
        (2, PROBLEM)
    ]
    assert events[-1].reason == Reason(2, "caller", PROBLEM)


def test_the_reason_is_the_first_statement_and_never_an_agents_turn(stage):
    _, events = run_stage(
        stage, AGENT | {"text": "Is anything broken?"}, PROBLEM, "It is broken, I said.", END
    )
    assert events[-1].reason.turn == 2
    assert run_stage(stage, "Hello there.", END)[1][-1].reason is None


def test_a_batch_encodes_each_text_once_and_keeps_no_vector(stage, encoded_texts):
    sentences = ["I have looked into it.", "The unit is broken."]
    for _ in range(2):
        run_stage(stage, AGENT | {"text": " ".join(sentences)}, OUTBURST, OUTBURST)
    assert encoded_texts == [" ".join(sentences), OUTBURST, *sentences] * 2


@pytest.mark.parametrize("sentence_count", [1, 30, 300])
def test_the_quote_is_the_bad_news_at_the_end_of_a_long_turn(stage, sentence_count):
    bad_news = "It seems that the 3.5 kg unit is broken."
    text = (
        "Thank you for waiting while I looked into the order that you placed with us. " * sentence_count
        + bad_news
    )
    [cause] = filter_by_type(CauseEvent, run_stage(stage, AGENT | {"text": text}, OUTBURST)[1])
    assert cause.cause_quote == bad_news
    assert text.startswith(cause.cause_text.removesuffix("…"))
