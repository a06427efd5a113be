"""An analyse stage with no model, which starts quickly in a child process."""

import multiprocessing
import os

from erc_stream import ModelError, StatusEvent
from erc_stream.pipeline.analyse.features import FeatureExtractor
from erc_stream.pipeline.analyse.stage import AnalyseStage
from erc_stream.records.segments import StatusSegment, UtteranceSegment

UTTERANCE_CODE = "echo_detected"  # a status with no effect


class ScriptedStage(AnalyseStage):
    """Each utterance becomes a status, with the text or the span as its message and the process as speaker.

    The text "fail" raises `ModelError`, and "crash" another error.
    """

    def transcribe_speculatively(self, segment):
        return None

    def run_models(self, batch, speculative=(), *, is_whole_call=False):
        return super().run_models([(state, list(map(convert_segment, items))) for state, items in batch])


def convert_segment(segment):
    if not isinstance(segment, UtteranceSegment):
        return segment
    if segment.text in ("fail", "crash"):
        raise (ModelError if segment.text == "fail" else RuntimeError)("scripted failure")
    return StatusSegment(
        conversation=segment.conversation,
        epoch=segment.epoch,
        number=segment.number,
        code=UTTERANCE_CODE,
        message=segment.text or f"{segment.start:.2f} to {segment.end:.2f} s, {len(segment.audio)} bytes",
        speaker=multiprocessing.current_process().name,
    )


class ScriptedLoader:
    def load_stage(self):
        return ScriptedStage(None, FeatureExtractor())

    def load_stage_for_segments(self, segments):
        return self.load_stage()

    def prepare_multilingual_models(self):
        pass


class DyingLoader(ScriptedLoader):
    def load_stage(self):
        os._exit(1)


def summarize_events(events, conversation):
    """Return the utterances' messages, the other statuses' codes and the other types of `conversation`."""
    return [
        (event.message if event.code == UTTERANCE_CODE else event.code)
        if isinstance(event, StatusEvent)
        else event.__struct_config__.tag
        for event in events
        if event.conversation == conversation
    ]
